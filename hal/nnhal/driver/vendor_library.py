"""For a driver that wraps a vendor's Python package."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from nnhal.errors import DeviceUnavailableError, Error

# As C++, ONNX Runtime, CUDA, OpenVINO, OpenCL and Level Zero put it.
_OUT_OF_MEMORY = re.compile(
    "bad.alloc|failed to allocate|out.of.(host.|device.)?memory|alloc(ation)?_fail"
    "|smaller than requested bytes|exceeded max size of memory",
    re.IGNORECASE,
)


@contextmanager
def importing(name: str, oldest: str, requirement: str) -> Iterator[None]:
    """Around the import of `name`, which must be no older than `oldest`."""
    way_out = f"install it with `pip install '{requirement}'`"
    try:
        yield
    except ImportError as error:
        raise DeviceUnavailableError(f"{name} cannot be imported ({error}); {way_out}") from error
    version = sys.modules[name].__version__
    found, least = ([*map(int, re.findall(r"\d+", text))] for text in (version, oldest))
    if found < least:
        raise DeviceUnavailableError(
            f"{name} {version} is too old, the driver needs {oldest} or later; {way_out}"
        )


@contextmanager
def memory_errors() -> Iterator[None]:
    """Raises `MemoryError` for a library's error that tells of one only in its text."""
    try:
        yield
    except Exception as error:
        if isinstance(error, Error | MemoryError) or not _OUT_OF_MEMORY.search(str(error)):
            raise
        raise MemoryError(str(error).strip()) from error
