"""Operators in 8 bits, each between DequantizeLinear and QuantizeLinear.

That is the form which providers turn into their integer kernels.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnhal import Quantization, UnsupportedError, ops
from nnhal.driver import Graph, Node, TensorType, Value, averages_natively, can_saturate, decompose
from nnhal_onnxruntime.emitter import Emitter, Operand, lowers

_INT32 = np.iinfo(np.int32)
# So many products of two bytes fit an int32.
_LONGEST_SUM = _INT32.max // 255**2
_LONGEST_MEAN = _INT32.max // 255
# How far fitting a bias to the accumulator may move a result, in the result's steps.
_BIAS_ERROR = 0.1


def _real(emit: Emitter, stored: Operand, tensor: TensorType) -> Value:
    emit.bind(real := Value(tensor.real), emit.dequantize(stored, tensor))
    emit.floored.add(real)
    return real


def _computed(emit: Emitter, op: ops.Operator, node: Node, *operands: Value) -> Operand:
    """`operands` take the place of the node's last inputs."""
    given = node.inputs[: len(node.inputs) - len(operands)]
    reals = (_real(emit, x, emit.held(x)) if x.quantization else x for x in given)
    real = Node(op, (*reals, *operands), (Value(node.output.type.real),))
    return emit.quantize(lowers[type(op)](emit, op, real), emit.held(node.output))


@lowers.quantized(ops.Reshape, ops.Transpose, ops.Slice, ops.Concat, ops.Gather, ops.Resize)
@lowers.quantized(ops.Add, ops.Mul, ops.Clamp, ops.Sigmoid, ops.LeakyRelu, ops.MaxPool)
def plain(emit: Emitter, op: ops.Operator, node: Node) -> Operand:
    return _computed(emit, op, node)


def _require_mean_in_range(node: Node, window: Sequence[Any]) -> None:
    """The kernel for whole images throws if its factor is outside 2⁻³² to 256."""
    x, y = node.inputs[0].quantization, node.output.quantization
    assert x and y
    count = math.prod(window)
    fewest, most = (count, count) if isinstance(count, int) else (1, _LONGEST_MEAN)
    ratio = x.scales[0] / y.scales[0]
    if most > _LONGEST_MEAN or not 2.0**-31 * most <= ratio <= 255 * fewest:
        raise UnsupportedError("the scales or the window are beyond the integer mean's range")


@lowers.quantized(ops.AveragePool)
def average_pool(emit: Emitter, op: ops.AveragePool, node: Node) -> Operand:
    if not averages_natively(op):
        raise UnsupportedError("only dense windows with plain padding are averaged as integers")
    _require_mean_in_range(node, op.window)
    return _computed(emit, op, node)


@lowers.quantized(ops.ReduceMean)
def mean(emit: Emitter, op: ops.ReduceMean, node: Node) -> Operand:
    (x,), y = node.inputs, node.output
    if x.rank != 4 or op.axes != (1, 2):
        raise UnsupportedError("only the mean over an image's rows and columns runs as integers")
    _require_mean_in_range(node, x.shape[1:3])
    image = emit.transpose(_real(emit, x, emit.held(x)), (0, 3, 1, 2))
    pooled = emit.transpose(emit("GlobalAveragePool", image), (0, 2, 3, 1))
    return emit.quantize(emit.reshape(pooled, y.shape), emit.held(y))


@lowers.quantized(ops.Conv, ops.Linear, ops.MatMul)
def layer(emit: Emitter, op: ops.Operator, node: Node) -> Operand | Graph:
    x, weights, *bias = node.inputs
    depth = x.shape[-1] if isinstance(op, ops.MatMul) else weights.type.size // weights.shape[0]
    if isinstance(depth, int) and depth > _LONGEST_SUM:
        return decompose(node)
    if weights.data is None:
        return _computed(emit, op, node)
    assert weights.quantization is not None
    if len(set(weights.quantization.zero_points)) > 1:
        raise UnsupportedError("the channels of the weights differ in their zero points")
    if emit.saturates and can_saturate(node, weights.data):
        # Products of two uint8 are exact, and slower.
        weights = emit.held_constant(weights)
    stored = replace(weights, type=replace(weights.type, quantization=None))
    biases = (_integer_bias(emit, node, value) for value in bias)
    return _computed(emit, op, node, _real(emit, stored, weights.type), *biases)


def _integer_bias(emit: Emitter, node: Node, bias: Value) -> Value:
    """In the steps of the accumulator, as the kernels want it."""
    x, weights, y = (value.quantization for value in (*node.inputs[:2], node.output))
    assert x and weights and y and bias.data is not None
    scales = np.float32(x.scales[0]) * np.array(weights.scales, np.float32)
    real = bias.quantization.dequantize(bias.data) if bias.quantization else bias.data
    stored = np.asarray(node.inputs[1].data, np.int16).reshape(len(real), -1)
    # Quantizers give a channel with tiny weights a bias that leaves no room for their sum.
    room = _INT32.max - 255 * np.abs(stored - weights.zero_points[0]).sum(1)
    with np.errstate(all="ignore"):
        steps = np.clip(np.rint(real.astype(np.float64) / scales), -room, room)
    if not (np.abs(steps * scales - real) <= _BIAS_ERROR * y.scales[0]).all():
        raise UnsupportedError("the bias does not fit the steps of an int32 accumulator")
    quantization = Quantization(tuple(scales), (0,) * len(scales), weights.axis)
    tensor = TensorType(np.dtype(np.int32), bias.shape, quantization)
    return _real(emit, emit.constant(steps, np.int32), tensor)
