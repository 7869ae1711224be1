"""Operators in 8 bits: the float operator on real numbers, and a FakeQuantize after it."""

import math
from dataclasses import replace

import numpy as np

from nnhal import UnsupportedError, ops
from nnhal.driver import (
    Node,
    Value,
    can_saturate,
    decompose,
    windows_meet_input,
)
from nnhal_openvino.emitter import ChannelsFirst, Emitter, Tensor, lowers
from nnhal_openvino.lowerings.windows import has_blind_windows

_INT8 = np.iinfo(np.int8)
# So many products of two bytes fit an int32.
_LONGEST_SUM = 2**31 // 255**2


def _computed(emit: Emitter, op: ops.Operator, node: Node, *parameters: Value) -> Tensor:
    """`parameters` take the place of the node's last inputs."""
    if _is_padded_apart(op, node):
        return decompose(node)
    y, given = node.output, node.inputs[: len(node.inputs) - len(parameters)]
    inputs = (emit.real_view(x) if x.quantization else x for x in given)
    result = lowers[type(op)](emit, op, Node(op, (*inputs, *parameters), (Value(y.type.real),)))
    same = {(x.dtype, x.quantization) for x in (*node.inputs, y) if x.quantization}
    if len(same) == 1 and (op.moves_data or isinstance(op, ops.MaxPool)):
        return result
    if isinstance(result, ChannelsFirst):
        return ChannelsFirst(emit.rounded(result.tensor, y))
    return emit.rounded(result, y)


def _is_padded_apart(op: ops.Operator, node: Node) -> bool:
    """Whether it needs padding of its own, which OpenVINO's passes for integers crash on."""
    if isinstance(op, ops.Conv):
        return has_blind_windows(op, node.inputs[1])
    return isinstance(op, ops.MaxPool) and not windows_meet_input(op)


@lowers.quantized(ops.Reshape, ops.Transpose, ops.Slice, ops.Concat, ops.MaxPool)
@lowers.quantized(ops.Sigmoid, ops.LeakyRelu, ops.HardSwish)
def plain(emit: Emitter, op: ops.Operator, node: Node) -> Tensor:
    """In integers, OpenVINO gets averages and clamps wrong, and crashes on gathers and padding."""
    return _computed(emit, op, node)


@lowers.quantized(ops.Add, ops.Mul)
def binary(emit: Emitter, op: ops.Operator, node: Node) -> Tensor:
    """OpenVINO folds a constant into the FakeQuantize after it, which may then go wrong."""
    if any(x.data is not None and x.data.size > 1 for x in node.inputs):
        raise UnsupportedError("a constant operand runs as integers only if it is a scalar")
    constant = any(x.data is not None for x in node.inputs)
    if (
        constant
        and isinstance(op, ops.Mul)
        and all(map(_has_binary_scale, (*node.inputs, node.output)))
    ):
        raise UnsupportedError("the folded factor would round results between two steps one way")
    return _computed(emit, op, node)


def _has_binary_scale(x: Value) -> bool:
    return x.quantization is not None and math.frexp(x.quantization.scales[0])[0] == 0.5


@lowers.quantized(ops.Conv, ops.Linear, ops.MatMul)
def layer(emit: Emitter, op: ops.Operator, node: Node) -> Tensor:
    """In float32 where the integer kernels would saturate, or cannot take the weights."""
    x, weights, *bias = node.inputs
    depth = x.shape[-1] if isinstance(op, ops.MatMul) else weights.type.size // weights.shape[0]
    if (isinstance(depth, int) and depth > _LONGEST_SUM) or (
        weights.data is None and emit.saturates
    ):
        return decompose(node)
    if weights.data is None:
        return _computed(emit, op, node)
    # OpenVINO merges two layers that differ only in their bias, and then gets both wrong.
    if (twin := (op, x.type, weights.type, hash(weights.data.tobytes()))) in emit.layers:
        return decompose(node)
    emit.layers.add(twin)
    assert weights.quantization is not None
    steps = weights.data - weights.quantization.aligned(weights.rank)[1].astype(np.int16)
    fits = _INT8.min <= steps.min() and steps.max() <= _INT8.max
    if not fits or (emit.saturates and can_saturate(node, steps)):
        return _computed(emit, op, node, *map(_in_float32, node.inputs[1:]))
    plain_type = replace(weights.type, dtype=np.dtype(np.int8), quantization=None)
    integers = replace(weights, type=plain_type, data=steps.astype(np.int8))
    emit.scales[integers] = np.array(weights.quantization.scales)
    return _computed(emit, op, node, integers, *map(_in_float32, bias))


def _in_float32(x: Value) -> Value:
    if not x.quantization or x.data is None:
        return x
    return replace(x, type=x.type.real, data=x.quantization.dequantize(x.data).astype(np.float32))
