"""The `sample` driver: the worked example of a C driver, for a simulated accelerator."""

from importlib.resources import files

from nnhal.driver import Driver, NativeDriver

__all__ = ["driver"]


def driver() -> Driver:
    return NativeDriver(str(files(__name__) / "libnnhal_sample.so"))
