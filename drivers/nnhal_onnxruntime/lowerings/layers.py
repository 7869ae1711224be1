"""Matrix products, attention and normalisation."""

import math

import numpy as np

from nnhal import ops
from nnhal.driver import Node, Value
from nnhal_onnxruntime.emitter import Emitter, Operand, lowers


@lowers(ops.MatMul)
def mat_mul(emit: Emitter, op: ops.MatMul, node: Node) -> str:
    return emit("MatMul", *node.inputs)


@lowers(ops.Linear)
def linear(emit: Emitter, op: ops.Linear, node: Node) -> str:
    x, *parameters = node.inputs
    rows = emit.reshape(x, (-1, x.shape[-1]))
    return emit.reshape(emit("Gemm", rows, *parameters, transB=1), node.output.shape)


@lowers(ops.Softmax, ops.LogSoftmax)
def softmax(emit: Emitter, op: ops.Softmax | ops.LogSoftmax, node: Node) -> str:
    return emit(op.name, *node.inputs, axis=op.axis)


@lowers(ops.LayerNorm)
def layer_norm(emit: Emitter, op: ops.LayerNorm, node: Node) -> str:
    return emit("LayerNormalization", *node.inputs, axis=-1, epsilon=op.epsilon)


def _per_head(emit: Emitter, x: Value, heads: int) -> Operand:
    groups = x.type.static_shape[1]
    if groups in (1, heads):
        return x
    return emit("Gather", x, emit.ints(np.arange(heads) // (heads // groups)), axis=1)


def _score_offsets(emit: Emitter, op: ops.Attention, node: Node) -> Operand | None:
    query, key, _, *masks = node.inputs
    offsets: Operand | None = None
    zero, never = emit.constant(0, query.dtype), emit.constant(-math.inf, query.dtype)
    for mask in masks:
        offsets = emit("Where", mask, zero, never) if mask.dtype == bool else mask
    if op.causal:
        rows, columns = (np.arange(x.type.static_shape[2]) for x in (query, key))
        visible = emit("LessOrEqual", emit.ints(columns), emit.ints(rows[:, None]))
        offsets = emit("Where", visible, offsets or zero, never)
    return offsets


@lowers(ops.Attention)
def attention(emit: Emitter, op: ops.Attention, node: Node) -> str:
    """Finds masked rows in the mask, which is far smaller than the scores."""
    query, key, value, *masks = node.inputs
    heads = query.type.static_shape[1]
    keys = emit.transpose(_per_head(emit, key, heads), (0, 1, 3, 2))
    scores = emit("Mul", emit("MatMul", query, keys), emit.constant(op.scale, query.dtype))
    offsets = _score_offsets(emit, op, node)
    if offsets:
        scores = emit("Add", scores, offsets)
    result = emit("MatMul", emit("Softmax", scores, axis=3), _per_head(emit, value, heads))
    if not (offsets and masks and op.zero_masked_rows):
        return result
    hidden = emit.cast(emit("Equal", offsets, emit.constant(-math.inf, query.dtype)), np.int32)
    masked = emit.cast(emit("ReduceMin", hidden, emit.ints([3])), bool)
    return emit("Where", masked, emit.constant(0, query.dtype), result)
