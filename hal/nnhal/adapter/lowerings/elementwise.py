"""Element-wise operators that take several of nnhal's, or one that depends on the element type."""

import math
from collections.abc import Sequence

import numpy as np

from nnhal.graph.nodes import Value
from nnhal.graph.types import FLOAT32, INT32, DType, is_float
from nnhal.model.builder import Builder


def limited(b: Builder, x: Value, low: float, high: float = math.inf) -> Value:
    """`x` within a range, for integers too."""
    if is_float(x.dtype):
        return b.clamp(x, low=low, high=high)
    x = b.maximum(x, max(low, np.iinfo(x.dtype).min))
    return x if math.isinf(high) else b.minimum(x, high)


def square(b: Builder, x: Value) -> Value:
    return b.mul(x, x)


def squared_difference(b: Builder, x: Value, y: Value) -> Value:
    return square(b, b.sub(x, y))


def floor_div(b: Builder, x: Value, y: Value) -> Value:
    """Of floats it is the floor of the rounded quotient, unlike Python's."""
    return b.floor(b.div(x, y)) if is_float(x.dtype) else b.floor_div(x, y)


def round_half_away(b: Builder, x: Value) -> Value:
    """C's `round` of float32 values. Adding a full half would round up what is just below one."""
    nearly_half = float(np.nextafter(np.float32(0.5), 0, dtype=np.float32))
    return b.mul(b.sign(x), b.floor(b.add(b.abs(x), nearly_half)))


def shift_count(b: Builder, count: Value) -> Value:
    return b.between(count, 0, count.dtype.itemsize * 8 - 1)


def row_condition(b: Builder, condition: Value, rank: int) -> Value:
    """TensorFlow's first `Select` picks whole rows by a vector of conditions."""
    return b.along(condition, 0, rank) if condition.rank == 1 and rank > 1 else condition


def bucketize(b: Builder, x: Value, *, boundaries: Sequence[float]) -> Value:
    """How many of the float32 `boundaries` are not above each element."""
    x = x if x.dtype == "float64" else b.to(x, FLOAT32)
    below = b.less(b.unsqueeze(x, -1), b.constant(boundaries, x.dtype))
    return b.sub(len(boundaries), b.reduce_sum(b.to(below, INT32), axes=[-1]))


def bitcast(b: Builder, x: Value, dtype: DType) -> Value:
    """A narrower type adds a last axis for the parts of each element, and a wider one takes it."""
    if x.dtype.itemsize > dtype.itemsize:
        return b.bit_cast(b.unsqueeze(x, -1), dtype=dtype)
    if x.dtype.itemsize < dtype.itemsize:
        return b.squeeze(b.bit_cast(x, dtype=dtype), -1)
    # Devices can do what only wraps an integer around.
    alike = x.dtype == dtype or {x.dtype.kind, dtype.kind} <= {"i", "u"}
    return b.to(x, dtype) if alike else b.bit_cast(x, dtype=dtype)
