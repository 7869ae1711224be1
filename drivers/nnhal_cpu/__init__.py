"""The native `cpu` driver: a C library, loaded through the public driver ABI like any other."""

from importlib.resources import files
from pathlib import Path

from nnhal.driver import Driver, NativeDriver

__all__ = ["driver"]


def driver() -> Driver:
    return NativeDriver(Path(str(files(__name__) / "libnnhal_cpu.so")))
