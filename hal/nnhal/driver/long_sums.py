"""Splits long sums into short ones, for a library that keeps one running total for each.

The error of such a total grows with its length: the sum of two million tenths is off by 1% or more.
"""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from nnhal import ops
from nnhal.graph import dims
from nnhal.graph.dims import Dim
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.types import Array
from nnhal.model.passes.decomposition import decompose
from nnhal.model.passes.rewriter import Rebuilder

# So many float32 terms add up to within 1e-4, even if all are equal and their errors conspire.
LONGEST_SUM = 4096
# Products and rows are summed in blocks or vector lanes already, and splitting them costs more.
_LANES = 4
# A library may copy all of a constant for each slice of it. Longer pieces are split again.
_MOST_PIECES = 16


def split_long_sum(node: Node) -> Graph | None:
    """What computes the node with shorter sums, or None if its own are short or symbolic."""
    op: Any = node.op
    length = sum_length(node)
    if not isinstance(length, int) or length <= LONGEST_SUM or node.inputs[0].dtype != np.float32:
        return None
    b, x = Rebuilder(), node.inputs[0]
    if isinstance(op, ops.ReduceSum):
        y = _sum(b, op, x)
    elif isinstance(op, ops.Cumulative):
        y = _running_sum(b, x, op.axis)
    elif isinstance(op, ops.LogSoftmax):
        shifted = b.sub(x, b.reduce_max(x, axes=[op.axis], keep_dims=True))
        y = b.sub(shifted, b.log(b.reduce_sum(b.exp(shifted), axes=[op.axis], keep_dims=True)))
    elif isinstance(op, ops.MatMul):
        pieces = _pieces(*dims.static([x.shape[-1]] * 2))
        factors = ((b.slice_axis(x, -1, *p), b.slice_axis(node.inputs[1], -2, *p)) for p in pieces)
        y = reduce(b.add, (b.mat_mul(*pair) for pair in factors))
    elif isinstance(op, ops.Conv | ops.AveragePool):
        y = reduce(b.add, _window_terms(b, op, node))
    else:
        return decompose(node)
    return Graph((), b.take(), (y,))


def sum_length(node: Node) -> Dim:
    """How many terms one running total of the node may have."""
    op, shapes = node.op, [x.shape for x in node.inputs]
    if isinstance(op, ops.ReduceSum | ops.ReduceMean):
        return dims.product(shapes[0][axis] for axis in op.axes)
    if isinstance(op, ops.Cumulative) and op.combine == "add":
        return shapes[0][op.axis]
    if isinstance(op, ops.Softmax | ops.LogSoftmax):
        return shapes[0][op.axis] // (_LANES if dims.product(shapes[0][op.axis + 1 :]) == 1 else 1)
    if isinstance(op, ops.AveragePool):
        return dims.product(op.window)
    if isinstance(op, ops.Conv | ops.ConvTranspose):
        return dims.product(shapes[1][1:]) // _LANES
    if isinstance(op, ops.Attention):
        return dims.maximum(*shapes[1][2:]) // _LANES
    return shapes[0][-1] // _LANES if isinstance(op, ops.MatMul | ops.Linear | ops.LayerNorm) else 0


def _pieces(size: int, terms: int) -> Iterator[tuple[int, int]]:
    """Ranges of an axis of `size`, each with a block of the `terms` if they are few enough."""
    step = max(size * LONGEST_SUM // terms, -(-size // _MOST_PIECES))
    return ((start, min(start + step, size)) for start in range(0, size, step))


def _blocks(b: Rebuilder, x: Value, axis: int) -> Value:
    """`x` as `[outer, blocks, block, inner]`, filled up with zeros."""
    outer, inner = dims.product(x.shape[:axis]), dims.product(x.shape[axis + 1 :])
    (size,) = dims.static([x.shape[axis]])
    count = -(-size // (LONGEST_SUM // 4))
    x = b.reshape(x, shape=(outer, size, inner))
    x = b.pad(x, before=(0, 0, 0), after=(0, -size % count, 0)) if size % count else x
    return b.reshape(x, shape=(outer, count, -(-size // count), inner))


def _sum(b: Rebuilder, op: ops.ReduceSum, x: Value) -> Value:
    axis = max(op.axes, key=lambda axis: dims.static([x.shape[axis]]))
    first = b.reduce_sum(_blocks(b, x, axis), axes=[2], keep_dims=True)
    first = b.reshape(first, shape=(*x.shape[:axis], first.shape[1], *x.shape[axis + 1 :]))
    # The negations are exact, and keep a library from merging the two steps again.
    return b.neg(*b.apply(op, b.neg(first)))


def _running_sum(b: Rebuilder, x: Value, axis: int) -> Value:
    within = b.cumulative(_blocks(b, x, axis), axis=2)
    totals = b.slice_axis(b.slice_axis(within, 2, -1), 1, 0, -1)
    earlier = b.pad(b.cumulative(totals, axis=1), before=(0, 1, 0, 0), after=(0, 0, 0, 0))
    lines = b.reshape(b.add(within, earlier), shape=(within.shape[0], -1, within.shape[3]))
    return b.reshape(b.slice_axis(lines, 1, 0, x.shape[axis]), shape=x.shape)


def _window_terms(b: Rebuilder, op: Any, node: Node) -> Iterator[Value]:
    """The results for the pieces of the window's longest axis, which may be that of channels."""
    x, *parameters = node.inputs
    sizes = parameters[0].type.static_shape[1:] if parameters else op.window
    axis, none = int(np.argmax(sizes)), (0,) * len(op.strides)
    if any(op.before + op.after):
        x = b.pad(x, before=(0, *op.before, 0), after=(0, *op.after, 0))
    for start, stop in _pieces(sizes[axis], math.prod(sizes)):
        if axis < len(none):
            gap = op.dilations[axis]
            part = b.slice_axis(x, axis + 1, start * gap, (stop - sizes[axis]) * gap or None)
        else:
            groups = b.slice_axis(b.reshape(x, shape=(-1, sizes[axis])), 1, start, stop)
            part = b.reshape(groups, shape=(*x.shape[:-1], -1))
        if parameters:
            weights = b.slice_axis(parameters[0], axis + 1, start, stop)
            yield from b.apply(op.replace(before=none, after=none), part, weights)
        else:
            window = (*sizes[:axis], stop - start, *sizes[axis + 1 :])
            mean = b.average_pool(part, window=window, strides=op.strides, dilations=op.dilations)
            shares = counted_shares(op, node)[..., None] * sizes[axis] / (stop - start)
            yield b.div(mean, b.constant(shares.astype(np.float32)))
    yield from parameters[1:]


def counted_shares(op: ops.AveragePool, node: Node) -> Array:
    """For each output position, the share of the window's taps that are counted."""
    sizes, places = (dims.static(x.shape[1:-1]) for x in (node.inputs[0], node.output))
    axes = sizes, places, op.window, op.strides, op.dilations, op.before
    shares = []
    for size, count, window, stride, gap, pad, before, after in np.array(
        [*axes, op.counted_before, op.counted_after]
    ).T:
        met = np.arange(count)[:, None] * stride + np.arange(window) * gap - pad
        shares.append(((met >= -before) & (met < size + after)).mean(1))
    return np.asarray(reduce(np.multiply.outer, shares))
