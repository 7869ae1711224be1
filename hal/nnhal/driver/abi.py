"""The C header, for compilers and for cffi."""

from pathlib import Path
from typing import Any

from nnhal.driver.declarations import ffi


def get_include() -> str:
    """The folder to put on the include path for `#include <nnhal/driver.h>`."""
    return str(Path(__file__).parent.parent / "include")


def new_struct(name: str, /, **fields: Any) -> Any:
    """A zeroed struct of the header with its size and `fields` set. It does not keep them alive."""
    return ffi.new(f"{name} *", {"struct_size": ffi.sizeof(name), **fields})
