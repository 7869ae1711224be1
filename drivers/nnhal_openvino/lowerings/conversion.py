"""Casts and quantization."""

import numpy as np

from nnhal import UnsupportedError, ops
from nnhal.driver import Node, Value, is_8_bit
from nnhal_openvino.emitter import Emitter, Tensor, lowers
from nnhal_openvino.lowerings.elementwise import elementwise
from nnhal_openvino.lowerings.movement import Layout


@elementwise(ops.Cast)
def cast(emit: Emitter, op: ops.Cast, node: Node, x: Tensor) -> Tensor:
    source, target = node.inputs[0].dtype, op.dtype
    if target.kind == "b":
        return emit.op.not_equal(emit.cast(x, np.float32), emit.real(0))
    if target == np.float32 or np.can_cast(source, target):
        return emit.cast(x, target)
    if source == np.int64 and target == np.int32:
        return emit.cast(x, target)
    if source.kind == "f" and target in (np.int32, np.int64):
        return emit.cast(_wrapped(emit, emit.cast(x, np.float32)), target)
    if target == np.float16:
        # Only an output comes here, and is rounded as it is copied out.
        return x
    raise UnsupportedError(
        f"OpenVINO saturates where a cast from {source} to {target} must wrap around"
    )


def _wrapped(emit: Emitter, x: Tensor) -> Tensor:
    """In the range of int32, as a cast through int64 leaves it."""
    op, real = emit.op, emit.real
    turns = op.round(op.multiply(x, real(2.0**-32)))
    rest = op.subtract(x, op.multiply(turns, real(2.0**32)))
    rest = op.select(op.less(rest, real(2.0**31)), rest, real(-(2.0**31)))
    saturated = op.select(op.greater(x, real(0)), real(-1), real(0))
    inside = op.logical_and(op.less(op.absolute(x), real(2.0**63)), op.logical_not(op.is_nan(x)))
    return op.select(inside, rest, op.select(op.is_nan(x), real(0), saturated))


@lowers(ops.Quantize, ops.Dequantize)
def retype(emit: Emitter, op: ops.Operator, node: Node) -> Tensor:
    (x,), y = node.inputs, node.output
    if np.int32 in (x.dtype, y.dtype):
        raise UnsupportedError("the steps of quantized int32 are too fine for float32")
    if all(is_8_bit(value) or not value.quantization for value in (x, y)):
        layout = Layout(emit, [x])
        real = layout.of(x) if x.quantization else _without_nan(emit, layout.of(x))
        if y.quantization:
            return layout.result(emit.rounded(real, y))
        if x.quantization and x.data is None and x not in emit.inputs:
            return layout.result(_on_steps(emit, real, x))
    result = _dequantized(emit, x) if x.quantization else emit.plain(x)
    if is_8_bit(y):
        return emit.rounded(result, y)
    if y.quantization:
        scales, zero_points = map(emit.real, y.quantization.aligned(y.rank))
        steps = emit.op.round(emit.op.divide(_without_nan(emit, result), scales))
        limits = np.iinfo(y.dtype)
        result = emit.op.clamp(emit.op.add(steps, zero_points), limits.min, limits.max)
    return emit.cast(result, y.dtype)


def _without_nan(emit: Emitter, x: Tensor) -> Tensor:
    return emit.op.select(emit.op.is_nan(x), emit.real(0), x)


def _on_steps(emit: Emitter, real: Tensor, x: Value) -> Tensor:
    """Exact, and in a form that OpenVINO does not take for an operand of its integer kernels."""
    assert x.quantization is not None
    scale = emit.real(x.quantization.scales[0])
    return emit.op.multiply(emit.op.round(emit.op.divide(real, scale)), scale)


def _dequantized(emit: Emitter, x: Value) -> Tensor:
    """In floats, OpenVINO would scale both terms first, and lose their difference."""
    assert x.quantization is not None
    scales, zero_points = x.quantization.aligned(x.rank)
    stored = emit.cast(emit.stored(x), np.int32)
    steps = emit.cast(emit.op.subtract(stored, emit.constant(zero_points, np.int32)), np.float32)
    return emit.op.multiply(steps, emit.real(scales))
