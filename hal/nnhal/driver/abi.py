"""The C header, as cffi sees it."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import cffi


def get_include() -> str:
    """The folder to put on the include path for `#include <nnhal/driver.h>`."""
    return str(Path(__file__).parent.parent / "include")


@cache
def ffi() -> Any:
    folder = Path(get_include(), "nnhal")
    text = "".join((folder / name).read_text() for name in ("operators.h", "driver.h"))
    # cffi has no preprocessor, and the header uses it only for guards and macros.
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", text, flags=re.DOTALL)
    text = re.sub(r"^#(.*\\\n)*.*$|^NNHAL_EXPORT", "", text, flags=re.MULTILINE)
    parsed = cffi.FFI()
    parsed.cdef(text)
    return parsed


def new_struct(name: str, /, **fields: Any) -> Any:
    """A zeroed struct of the header with its size and `fields` set. It does not keep them alive."""
    return ffi().new(f"{name} *", {"struct_size": ffi().sizeof(name), **fields})
