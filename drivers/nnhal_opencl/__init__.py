"""The `opencl` driver: a C library with nnhal's own kernels for any OpenCL 1.2 device."""

from importlib.resources import files

from nnhal.driver import Driver, NativeDriver

__all__ = ["driver"]


def driver() -> Driver:
    return NativeDriver(str(files(__name__) / "libnnhal_opencl.so"))
