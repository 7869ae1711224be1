"""Casts, and conversions to and from quantized types."""

import numpy as np

from nnhal import UnsupportedError, ops
from nnhal.driver import DType, Node, TensorType, is_8_bit
from nnhal_onnxruntime.emitter import Emitter, Operand, lowers


@lowers(ops.Cast)
def cast(emit: Emitter, op: ops.Cast, node: Node) -> str:
    (x,) = node.inputs
    if x.dtype == np.float64 and op.dtype == np.float16:
        raise UnsupportedError("ONNX Runtime rounds twice from float64 to float16")
    if x.dtype.kind != "f" or op.dtype.kind not in "iu":
        return emit.cast(x, op.dtype)
    if op.dtype == np.uint64:
        raise UnsupportedError("ONNX leaves casts of floats outside uint64 undefined")
    # ONNX leaves the cast of NaN and of values out of range undefined.
    real = np.promote_types(x.dtype, np.float32)
    wide, limit = emit.cast(x, real), real.type(2**63)
    low, high = emit.constant(-limit), emit.constant(np.nextafter(limit, 0, dtype=real))
    inside = emit("Clip", _without_nan(emit, wide, real), low, high)
    largest = emit.ints(np.iinfo(np.int64).max)
    whole = emit("Where", emit("Greater", wide, high), largest, emit.cast(inside, np.int64))
    return emit.cast(whole, op.dtype)


def _without_nan(emit: Emitter, x: Operand, dtype: DType) -> str:
    return emit("Where", emit("IsNaN", x), emit.constant(0, dtype), x)


@lowers(ops.Quantize, ops.Dequantize)
def retype(emit: Emitter, op: ops.Operator, node: Node) -> Operand:
    """ONNX's own operators serve for 8 bits with one scale, and arithmetic for the rest.

    The test for NaN also keeps ONNX Runtime from quantizing a float operator between the two.
    """
    (x,), y = node.inputs, node.output
    source, target = emit.held(x), emit.held(y)
    if (
        x.data is None
        and node.quantized
        and all(is_8_bit(value) or not value.quantization for value in (x, y))
    ):
        real = emit.dequantize(x, source) if x.quantization else _without_nan(emit, x, x.dtype)
        return emit.quantize(real, target) if y.quantization else real
    return _by_arithmetic(emit, x, source, target)


def _by_arithmetic(emit: Emitter, operand: Operand, x: TensorType, y: TensorType) -> str:
    # The steps of int32 are too fine for float32.
    real = np.dtype(np.float64 if np.int32 in (x.dtype, y.dtype) else np.float32)
    result = emit.cast(operand, real)
    if x.quantization:
        scales, zero_points = (emit.constant(a, real) for a in x.quantization.aligned(x.rank))
        result = emit("Mul", emit("Sub", result, zero_points), scales)
    if y.quantization:
        scales, zero_points = (emit.constant(a, real) for a in y.quantization.aligned(y.rank))
        steps = emit("Round", emit("Div", _without_nan(emit, result, real), scales))
        limits = np.iinfo(y.dtype)
        low, high = emit.constant(limits.min, real), emit.constant(limits.max, real)
        result = emit("Clip", emit("Add", steps, zero_points), low, high)
    return emit.cast(result, y.dtype)
