"""The programs in `kernels/`, and the macros that they are built with."""

from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files

import numpy as np
import xxhash

from nnhal import ops
from nnhal.driver import DType

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_NEEDS = {"windows": ("geometry",), "product": ("geometry",)}


@dataclass(frozen=True)
class Program:
    """One build of the file `kernels/<file>.cl`, or of a custom operator's `text`.

    For the latter, `file` holds the operator's name and the digest of the text.
    """

    file: str
    macros: tuple[str, ...]
    text: str | None = field(default=None, compare=False)

    @property
    def key(self) -> str:
        return " ".join((self.file, *self.macros))

    @property
    def source(self) -> str:
        if self.text is not None:
            return f"{_texts()['custom']}\n#line 1\n{self.text}"
        numbers = (f"#define OP_{name} {op.number}" for name, op in ops.OPERATORS.items())
        parts = ("prelude", *_NEEDS.get(self.file, ()), self.file)
        return "\n".join([*numbers, *(f'#line 1 "{part}.cl"\n{_texts()[part]}' for part in parts)])


@cache
def _texts() -> dict[str, str]:
    found = (files("nnhal_opencl") / "kernels").iterdir()
    return {f.name[:-3]: f.read_text("utf-8") for f in found if f.name.endswith(".cl")}


@cache
def digest() -> str:
    """Changes with any kernel."""
    return xxhash.xxh3_64_hexdigest(repr(sorted(_texts().items())).encode())


def computed_as(dtype: DType) -> DType:
    """The type of `T` in a program for `dtype`."""
    return np.dtype({"float16": "float32", "bool": "uint8"}.get(dtype.name, dtype))


@cache
def macros(dtype: DType) -> tuple[str, ...]:
    """What `prelude.cl` expects."""
    if dtype.kind == "f":
        own = {2: ("T=float", "HALF"), 4: ("T=float",), 8: ("T=double", "DOUBLE")}[dtype.itemsize]
        return (*own, "REAL", "LEAST=-INFINITY", "GREATEST=INFINITY")
    if dtype.kind == "b":
        return "T=uchar", "BITS=8", "BOOLEAN", "LEAST=0", "GREATEST=1"
    name, bits = _INTEGERS[dtype.itemsize], f"BITS={8 * dtype.itemsize}"
    limit = name.upper().replace("SHORT", "SHRT")
    if dtype.kind == "u":
        return f"T=u{name}", bits, "LEAST=0", f"GREATEST=U{limit}_MAX"
    return f"T={name}", bits, "SIGNED", f"LEAST={limit}_MIN", f"GREATEST={limit}_MAX"
