"""Folds Dequantize and Quantize around an operator into the types of its tensors."""

from dataclasses import replace

import numpy as np

from nnhal import ops
from nnhal.graph import dims
from nnhal.graph.nodes import Node, Value, constant
from nnhal.graph.types import FLOAT32, Quantization, TensorType
from nnhal.model.passes.affine import zero_padding
from nnhal.model.passes.rewriter import Rewriter, rule


def _stored(b: Rewriter, value: Value) -> Value | None:
    """The quantized tensor that `value` is the real form of."""
    node = b.producer(value, ops.Dequantize, quantized=True)
    return node.inputs[0] if node and node.inputs[0].quantization else None


def _moved(node: Node, given: Quantization) -> Quantization | None:
    """The quantization after a Transpose or a Reshape, if its axis is still there."""
    if given.axis is None:
        return given
    if isinstance(node.op, ops.Transpose):
        return replace(given, axis=node.op.perm.index(given.axis))
    before, after = node.inputs[0].shape, node.output.shape
    place = (dims.product(before[: given.axis]), before[given.axis])
    for axis, size in enumerate(after):
        if (dims.product(after[:axis]), size) == place:
            return replace(given, axis=axis)
    return None


@rule(ops.Transpose, ops.Reshape)
def dequantize_later(b: Rewriter, node: Node, op: ops.Operator) -> Value | None:
    x = _stored(b, node.inputs[0])
    quantization = _moved(node, x.quantization) if x and x.quantization else None
    if not x or not quantization:
        return None
    if x.data is not None and not node.symbols:
        moved = constant(np.asarray(op.reference(x.data)), quantization)
    else:
        (moved,) = b.apply(op, x, quantized=TensorType(x.dtype, node.output.shape, quantization))
    with b.with_origins_of(b.producer(node.inputs[0], ops.Dequantize, quantized=True)):
        return b.dequantize(moved)


@rule(ops.ArgMax, ops.ArgMin)
def order_of_stored(b: Rewriter, node: Node, op: ops.Operator) -> Value | None:
    x = _stored(b, node.inputs[0])
    return b.apply(op, x)[0] if x and x.dtype.itemsize == 1 else None


def has_room(clamp: ops.Clamp, target: TensorType) -> bool:
    """Whether saturating to `target` does all that `clamp` does."""
    assert target.quantization is not None
    ends = target.quantization.quantize(np.array([clamp.low, clamp.high]), target.dtype)
    return np.array_equal(ends, [np.iinfo(target.dtype).min, np.iinfo(target.dtype).max])


def _quantized(b: Rewriter, x: Value, target: TensorType, depth: int = 4) -> Value | None:
    """`x` in the type `target`, computed from quantized tensors with no float one in between."""
    node = b.sole_producer(x, ops.Operator)
    if not node or isinstance(node.op, ops.HostOperator) or len(node.outputs) > 1:
        return None
    real = [value for value in node.inputs if value.dtype == FLOAT32]
    inputs = [_stored(b, value) or value for value in node.inputs]
    if not any(value.quantization for value in inputs):
        # Rounding keeps order, so it may come before a clamp as well as before a move.
        passes = isinstance(node.op, ops.Clamp | ops.Reshape | ops.Transpose) and depth
        earlier = _quantized(b, real[0], target, depth - 1) if passes else None
        if earlier is None or (isinstance(node.op, ops.Clamp) and has_room(node.op, target)):
            return earlier
        inputs = [earlier]
    elif any(value.data is None and not _stored(b, value) for value in real):
        return None
    with b.with_origins_of(node):
        return b.apply(node.op, *inputs, quantized=target)[0]


@rule(ops.Quantize, quantized=True)
def quantize_earlier(b: Rewriter, node: Node, op: ops.Quantize) -> Value | None:
    (x,), target = node.inputs, node.output.type
    if (x.dtype, x.quantization) == (target.dtype, target.quantization):
        return x
    if stored := _stored(b, x):
        return b.apply(op, stored, quantized=target)[0]
    per_tensor = target.quantization and target.quantization.axis is None
    return _quantized(b, x, target) if per_tensor else None


RULES = (dequantize_later, order_of_stored, quantize_earlier, zero_padding)
