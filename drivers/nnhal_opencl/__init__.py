"""The `opencl` driver: nnhal's own kernels on any OpenCL 1.2 device, through pyopencl."""

from nnhal_opencl.driver import OpenCLDriver

__all__ = ["OpenCLDriver"]
