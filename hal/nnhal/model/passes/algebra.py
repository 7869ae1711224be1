"""Reads a small piece of a graph as a formula, whichever way an exporter ordered it."""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial import polynomial as poly

from nnhal import ops
from nnhal.graph.nodes import Node, Value
from nnhal.graph.types import Array
from nnhal.model.passes.rewriter import Rewriter

# No formula that we look for is deeper, and the bound keeps matching linear in a graph's size.
_DEPTH = 6


def _scalar(b: Rewriter, value: Value, beside: Value) -> float | None:
    """The number in `value`, if broadcasting it leaves the shape of `beside` alone."""
    return b.number(value) if value.rank <= beside.rank else None


def factors(b: Rewriter, node: Node, depth: int = 2) -> tuple[float, list[Value]]:
    """The result of a Mul, or of a Div by a number, as a number times other values."""
    x, y = node.inputs
    if isinstance(node.op, ops.Div):
        divisor = _scalar(b, y, x)
        if not divisor:
            return 1.0, [node.output]
        coefficient, pairs = 1 / divisor, [(x, y)]
    else:
        coefficient, pairs = 1.0, [(x, y), (y, x)]
    values = []
    for value, other in pairs:
        number = _scalar(b, value, other)
        inner = b.sole_producer(value, ops.Mul, ops.Div) if depth else None
        if number is not None:
            coefficient *= number
        elif inner:
            number, more = factors(b, inner, depth - 1)
            coefficient *= number
            values += more
        else:
            values.append(value)
    return coefficient, values


def scaled(b: Rewriter, value: Value) -> tuple[float, Value]:
    """`value` as a number times another value."""
    if node := b.sole_producer(value, ops.Mul, ops.Div):
        coefficient, values = factors(b, node)
        if len(values) == 1 and np.isfinite(coefficient):
            return coefficient, values[0]
    return 1.0, value


def shifted(b: Rewriter, value: Value) -> tuple[float, Value, float]:
    """`(a, x, c)` such that `value` is `a * x + c`, through one Add or Sub."""
    if node := b.producer(value, ops.Add, ops.Sub):
        x, y = node.inputs
        sign = 1.0 if isinstance(node.op, ops.Add) else -1.0
        if (number := _scalar(b, y, x)) is not None:
            return 1.0, x, sign * number
        if (number := _scalar(b, x, y)) is not None:
            return sign, y, number
    return 1.0, value, 0.0


def polynomial(b: Rewriter, value: Value, x: Value, depth: int = _DEPTH) -> Array | None:
    """The coefficients of `value` as a polynomial in `x`, lowest first."""
    if value is x:
        return np.array([0.0, 1.0])
    if (number := _scalar(b, value, x)) is not None:
        return np.array([number])
    node = b.producer(value, ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Neg) if depth else None
    parts = [polynomial(b, operand, x, depth - 1) for operand in node.inputs] if node else []
    found = [part for part in parts if part is not None]
    if not node or len(found) < len(parts):
        return None
    if isinstance(node.op, ops.Neg):
        return -found[0]
    if isinstance(node.op, ops.Div):
        return found[0] / found[1] if found[1].size == 1 and found[1].all() else None
    combine = {ops.Add: poly.polyadd, ops.Sub: poly.polysub, ops.Mul: poly.polymul}
    return np.asarray(combine[type(node.op)](*found))


def close(found: Sequence[float] | Array | None, wanted: Sequence[float]) -> bool:
    """Equal, but for the rounding of constants to float32."""
    if found is None or len(found) != len(wanted):
        return False
    return bool(np.allclose(found, wanted, rtol=1e-6, atol=0))
