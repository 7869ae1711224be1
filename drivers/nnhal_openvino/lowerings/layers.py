"""Matrix products, attention and normalisation."""

import math

import numpy as np

from nnhal import UnsupportedError, ops
from nnhal.driver import Node, Value
from nnhal_openvino.emitter import Emitter, Tensor, lowers


@lowers(ops.MatMul)
def mat_mul(emit: Emitter, op: ops.MatMul, node: Node) -> Tensor:
    if node.output.dtype.kind != "f":
        raise UnsupportedError("OpenVINO multiplies matrices of integers in floating point")
    x, y = node.inputs
    if y.data is None:
        return emit.op.matmul(emit.plain(x), emit.plain(y), False, False)
    # The CPU keeps packed weights by their address, and would take those of a Linear for these.
    weights = emit.shared(y, y.data.swapaxes(-1, -2), "swapped")
    return emit.op.matmul(emit.plain(x), weights, False, True)


@lowers(ops.Linear)
def linear(emit: Emitter, op: ops.Linear, node: Node) -> Tensor:
    x, weights, *bias = map(emit.plain, node.inputs)
    result = emit.op.matmul(x, weights, False, True)
    return emit.op.add(result, *bias) if bias else result


@lowers(ops.Softmax, ops.LogSoftmax)
def softmax(emit: Emitter, op: ops.Softmax | ops.LogSoftmax, node: Node) -> Tensor:
    return getattr(emit.op, op.method)(emit.plain(node.inputs[0]), op.axis)


@lowers(ops.LayerNorm)
def layer_norm(emit: Emitter, op: ops.LayerNorm, node: Node) -> Tensor:
    x, scale, bias = map(emit.plain, node.inputs)
    normal = emit.op.mvn(x, emit.ints([node.output.rank - 1]), True, op.epsilon, "inside_sqrt")
    return emit.op.add(emit.op.multiply(normal, scale), bias)


def _per_head(emit: Emitter, x: Value, heads: int) -> Tensor:
    groups = x.type.static_shape[1]
    if groups == heads:
        return emit.plain(x)
    return emit.gather(emit.plain(x), np.arange(heads) // (heads // groups), 1)


def _score_offsets(emit: Emitter, op: ops.Attention, node: Node) -> Tensor | None:
    query, key, _, *masks = node.inputs
    offsets, zero, never = None, emit.real(0), emit.real(-math.inf)
    for mask in masks:
        offsets = emit.plain(mask)
        if mask.dtype == bool:
            offsets = emit.op.select(offsets, zero, never)
    if op.causal:
        rows, columns = (np.arange(x.type.static_shape[2]) for x in (query, key))
        visible = emit.op.less_equal(emit.real(columns), emit.real(rows.reshape(1, 1, -1, 1)))
        offsets = emit.op.select(visible, zero if offsets is None else offsets, never)
    return offsets


@lowers(ops.Attention)
def attention(emit: Emitter, op: ops.Attention, node: Node) -> Tensor:
    """Finds masked rows in the mask, which is far smaller than the scores."""
    query, key, value, *masks = node.inputs
    heads = query.type.static_shape[1]
    scores = emit.op.matmul(emit.plain(query), _per_head(emit, key, heads), False, True)
    scores = emit.op.multiply(scores, emit.real(op.scale))
    offsets = _score_offsets(emit, op, node)
    if offsets is not None:
        scores = emit.op.add(scores, offsets)
    weights = emit.op.softmax(scores, 3)
    result = emit.op.matmul(weights, _per_head(emit, value, heads), False, False)
    if not (masks and op.zero_masked_rows):
        return result
    hidden = emit.op.equal(offsets, emit.real(-math.inf))
    masked = emit.op.reduce_logical_and(hidden, emit.ints([3]), True)
    return emit.op.select(masked, emit.real(0), result)
