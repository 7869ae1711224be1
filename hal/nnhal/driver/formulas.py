"""Operators in terms of simpler ones, for a library that lacks them or gets them wrong."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from nnhal import ops
from nnhal.driver.long_sums import counted_shares
from nnhal.errors import UnsupportedError
from nnhal.graph import dims
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.types import FLOAT32, INT64
from nnhal.model.passes.rewriter import Rebuilder

_COMBINATIONS = {"add": "add", "mul": "mul", "max": "maximum", "min": "minimum"}
_REDUCTIONS = {ops.ReduceProd: "mul", ops.ReduceMax: "maximum", ops.ReduceMin: "minimum"}


def formula(node: Node) -> Graph:
    """What a lowering can give for Attention, GatherNd, ScatterNd, Expm1, Log1p, Atan2, Cumulative,
    AveragePool, or a reduction of integers.
    """
    b = Rebuilder()
    y = _FORMULAS[type(node.op)](b, node, node.op, *node.inputs)
    return Graph((), b.take(), (y,))


def _series(b: Rebuilder, x: Value, factors: Sequence[float]) -> Value:
    """Starts with the constant term. It is long enough for float32 only."""
    _require_float32(x)
    highest = b.scalar(factors[-1], x.dtype)
    return reduce(lambda total, factor: b.add(b.mul(x, total), factor), factors[-2::-1], highest)


def _require_float32(x: Value) -> None:
    if x.dtype != FLOAT32:
        raise UnsupportedError(f"the library has no such function for {x.dtype}")


def _expm1(b: Rebuilder, node: Node, op: Any, x: Value) -> Value:
    near = b.mul(x, _series(b, x, [1 / math.factorial(n) for n in range(1, 10)]))
    return b.select(b.less(b.abs(x), 0.5), near, b.sub(b.exp(x), 1))


def _log1p(b: Rebuilder, node: Node, op: Any, x: Value) -> Value:
    """Near 0, as twice the inverse hyperbolic tangent of `x / (2 + x)`."""
    ratio = b.div(x, b.add(x, 2))
    near = b.mul(ratio, _series(b, b.mul(ratio, ratio), [2 / n for n in range(1, 16, 2)]))
    return b.select(b.less(b.abs(x), 0.5), near, b.log(b.add(x, 1)))


def _atan2(b: Rebuilder, node: Node, op: Any, y: Value, x: Value) -> Value:
    def negative(z: Value) -> Value:
        """For -0 too."""
        return b.bitwise_or(b.less(z, 0), b.less(b.div(1, z), 0))

    _require_float32(y)
    rise, run = b.abs(y), b.abs(x)
    least, most = b.minimum(rise, run), b.maximum(rise, run)
    slope = b.select(b.equal(least, 0), 0.0, b.select(b.equal(least, most), 1, b.div(least, most)))
    angle = b.atan(slope)
    angle = b.select(b.less(run, rise), b.sub(math.pi / 2, angle), angle)
    angle = b.select(negative(x), b.sub(math.pi, angle), angle)
    angle = b.select(negative(y), b.neg(angle), angle)
    return b.select(b.less_equal(0, b.add(rise, run)), angle, math.nan)


def _scan(b: Rebuilder, node: Node, op: ops.Cumulative, x: Value) -> Value:
    """Each round doubles the run of elements that a result stands for."""
    combine, (size,) = getattr(b, _COMBINATIONS[op.combine]), dims.static([x.shape[op.axis]])
    for span in (1 << n for n in range((size - 1).bit_length())):
        earlier, later = (b.narrow(x, op.axis, start, size - span) for start in (0, span))
        x = b.concat(b.narrow(x, op.axis, 0, span), combine(earlier, later), axis=op.axis)
    return x


def _reduction(b: Rebuilder, node: Node, op: ops.ReduceProd, x: Value) -> Value:
    """Each round combines the two halves of an axis."""
    combine = getattr(b, _REDUCTIONS[type(op)])
    for axis in op.axes:
        while (size := dims.static([x.shape[axis]])[0]) > 1:
            pairs = combine(*(b.narrow(x, axis, start, size // 2) for start in (0, size // 2)))
            x = b.concat(pairs, b.narrow(x, axis, size - 1, 1), axis=axis) if size % 2 else pairs
    return x


def _sum(b: Rebuilder, node: Node, op: ops.ReduceSum, x: Value) -> Value:
    """Libraries reduce integers in floating point, but their running sums are exact."""
    for axis in op.axes:
        x = b.narrow(b.cumulative(x, axis=axis), axis, x.shape[axis] - 1, 1)
    return x


def _average_pool(b: Rebuilder, node: Node, op: ops.AveragePool, x: Value) -> Value:
    (channels,), window = dims.static(x.shape[-1:]), dims.static(op.window)
    geometry = {name: getattr(op, name) for name in ("strides", "dilations", "before", "after")}
    means = np.full((channels, *window, 1), 1 / math.prod(window), x.dtype)
    shares = counted_shares(op, node)[..., None].astype(x.dtype)
    return b.div(b.conv(x, means, groups=channels, **geometry), shares)


def _as_rows(b: Rebuilder, x: Value, indices: Value) -> tuple[Value, Value]:
    """`x` as a matrix with a row for each slice that `indices` can name, and their row numbers.

    A bad index gives any number: lowerings force those into range, and guards report them.
    """
    *leading, last = indices.shape
    (depth,), count = dims.static([last]), dims.product(leading)
    coordinates = b.reshape(b.cast(indices, dtype=INT64), shape=(count, depth))
    rows = b.constant(np.zeros((1, 1), INT64))
    for axis, size in enumerate(x.shape[:depth]):
        index = b.narrow(coordinates, 1, axis, 1)
        # -1 for a negative index, else 0.
        negative = b.maximum(b.minimum(index, 0), -1)
        rows = b.add(b.mul(b.sub(rows, negative), size), index)
    return b.reshape(x, shape=(*map(dims.product, (x.shape[:depth], x.shape[depth:])),)), rows


def _gather_nd(b: Rebuilder, node: Node, op: Any, x: Value, indices: Value) -> Value:
    return b.gather(*_as_rows(b, x, indices), axis=0)


def _scatter_nd(
    b: Rebuilder, node: Node, op: ops.ScatterNd, x: Value, indices: Value, updates: Value
) -> Value:
    """The libraries' own race where positions repeat."""
    matrix, rows = _as_rows(b, x, indices)
    shape = rows.shape[0], matrix.shape[1]
    operands = matrix, b.broadcast(rows, shape=shape), b.reshape(updates, shape=shape)
    return b.scatter_elements(*operands, axis=0, combine=op.combine)


def _attention(
    b: Rebuilder,
    node: Node,
    op: ops.Attention,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
) -> Value:
    """Finds masked rows in the mask, which is far smaller than the scores."""
    if key.shape[1] != query.shape[1]:
        heads, groups = dims.static([query.shape[1], key.shape[1]])
        sources = np.arange(heads) // (heads // groups)
        key, value = (b.gather(x, sources, axis=1) for x in (key, value))
    scores = b.mul(b.mat_mul(query, b.transpose(key, perm=(0, 1, 3, 2))), op.scale)
    zero, never = (b.scalar(number, query.dtype) for number in (0, -math.inf))
    offsets = b.select(mask, zero, never) if mask and mask.dtype == bool else mask
    if op.causal:
        rows, columns = (_positions(b, x.shape[2]) for x in (query, key))
        visible = b.less_equal(columns, b.reshape(rows, shape=(1, 1, query.shape[2], 1)))
        offsets = b.select(visible, offsets or zero, never)
    result = b.mat_mul(b.softmax(b.add(scores, offsets) if offsets else scores, axis=3), value)
    if not (offsets and mask and op.zero_masked_rows):
        return result
    return b.select(b.reduce_min(b.equal(offsets, never), axes=[3], keep_dims=True), zero, result)


def _positions(b: Rebuilder, count: dims.Dim) -> Value:
    ones = b.broadcast(b.constant(np.ones(1, np.int32)), shape=(count,))
    return b.cumulative(ones, axis=0)


_FORMULAS: dict[type[ops.Operator], Callable[..., Value]] = {
    ops.Attention: _attention,
    ops.GatherNd: _gather_nd,
    ops.ScatterNd: _scatter_nd,
    ops.Expm1: _expm1,
    ops.Log1p: _log1p,
    ops.Atan2: _atan2,
    ops.Cumulative: _scan,
    ops.AveragePool: _average_pool,
    ops.ReduceSum: _sum,
    **dict.fromkeys(_REDUCTIONS, _reduction),
}
