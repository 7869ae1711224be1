"""Reading the operands that become attributes."""

from typing import Any

from nnhal.errors import UnsupportedError
from nnhal.graph import dims, limits
from nnhal.graph.dims import Dim, Shape, Symbol
from nnhal.graph.nodes import Value
from nnhal.model.builder import Builder
from nnhal.ops.checks import require


def numbers(b: Builder, x: Value, role: str) -> list[Any]:
    """The elements of an operand that must not depend on the run."""
    known = b.known(x)
    if known is None or known.dtype == object:
        raise UnsupportedError(f"its {role} must be constant")
    limits.ENTRIES.check(known.size, f"its {role}")
    return list(known.ravel().tolist())


def number(b: Builder, x: Value, role: str) -> Any:
    found = numbers(b, x, role)
    require(len(found) == 1, f"its {role} must be one number, not {len(found)}")
    return found[0]


def sides(b: Builder, amounts: Value) -> tuple[Shape, Shape]:
    """The two columns of `amounts[rank, 2]`: what comes before each axis, and after it."""
    listed = b.dims(amounts, min=0)
    return listed[::2], listed[1::2]


def may_be_rest(size: Dim) -> bool:
    """Whether one of `b.dims(x, min=-1)` is -1, or is data that may turn out so."""
    return size == -1 or (isinstance(size, Symbol) and size.min == -1)


def with_rest(sizes: Shape, rest: Dim) -> Shape:
    return tuple(dims.if_negative(n, rest, n) if may_be_rest(n) else n for n in sizes)
