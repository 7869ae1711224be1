"""Quantizing and dequantizing.

An ONNX tensor is raw integers whose scale each operator states anew. Where that is a constant, the
tensor gets a quantized type, and the host folds the conversions around an operator into it.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from nnhal import Quantization, UnsupportedError, Value
from nnhal.adapter import DType, is_float, normalize_axis, product
from nnhal_onnx.builder import Builder, require
from nnhal_onnx.lowerings.narrow_types import narrowed, widened
from nnhal_onnx.registry import MICROSOFT, lowers
from nnhal_onnx.tensors import DTYPES, Foreign, dtype_of

# The quantization whose real values are the integers themselves.
UNIT = Quantization((1.0,), (0,))


def static(
    b: Builder, x: Value, scale: Value, zero_point: Value | None, axis: int
) -> Quantization | None:
    """The parameters as part of a type, if they can be."""
    scales = b.numbers(scale)
    points = np.zeros(1, np.int64) if zero_point is None else b.numbers(zero_point)
    if scales is None or points is None or not (np.isfinite(scales) & (scales > 0)).all():
        return None
    scales, points = np.broadcast_arrays(scales.ravel(), points.ravel())
    if scales.size == 1:
        return Quantization(tuple(scales), tuple(points))
    axis = normalize_axis(axis, x.rank)
    fits = scale.rank <= 1 and x.shape[axis] == scales.size
    return Quantization(tuple(scales), tuple(points), axis) if fits else None


def _aligned(b: Builder, parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or zero point, shaped to broadcast with `x`."""
    if product(parameter.shape) == 1:
        return b.single(parameter)
    if block_size:
        blocks = b.div(b.arange(x.shape[axis]), block_size)
        return b.gather(parameter, blocks, axis=axis)
    return b.along(parameter, axis, x.rank) if parameter.rank == 1 else parameter


def _in_blocks(
    b: Builder, x: Value, scale: Value, zero_point: Value | None, axis: int, block_size: int
) -> Value | None:
    """The real values of a stored matrix of integers, in a form that stays packed."""
    if x.rank != 2 or x.dtype not in (np.int8, np.uint8) or scale.rank != 2 or block_size <= 0:
        return None
    codes, scales = b.numbers(x), b.numbers(scale)
    points = np.array(0) if zero_point is None else b.numbers(zero_point)
    if codes is None or scales is None or points is None or scales.size <= 1:
        return None
    if normalize_axis(axis, 2):
        return b.unpacked(b.packed(codes, scales, points, block_size))
    return b.move_axis(b.unpacked(b.packed(codes.T, scales.T, points.T, block_size)), 0, 1)


def dequantized(
    b: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    axis: int = 1,
    block_size: int = 0,
) -> Value:
    """The real values, as float32."""
    plain = x.dtype.kind in "iu" and not block_size
    if plain and (quantization := static(b, x, scale, zero_point, axis)):
        return b.dequantize(b.reinterpret(x, quantization))
    if matrix := _in_blocks(b, x, scale, zero_point, axis, block_size):
        return matrix
    real = b.to(x, np.float32)
    if zero_point is not None:
        real = b.sub(real, _aligned(b, b.to(zero_point, np.float32), x, axis, block_size))
    return b.mul(real, _aligned(b, b.to(scale, np.float32), x, axis, block_size))


def quantized(
    b: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    dtype: DType,
    axis: int = 1,
    block_size: int = 0,
) -> Value:
    """The raw integers. The division by `scale` is in the element type of `x`."""
    require(dtype.kind in "iu", f"it cannot quantize to {dtype}")
    plain = x.dtype == np.float32 and not block_size
    if plain and (quantization := static(b, x, scale, zero_point, axis)):
        return b.raw(b.quantize(x, dtype, quantization))
    steps = b.round(b.div(x, _aligned(b, b.to(scale, x.dtype), x, axis, block_size)))
    steps = b.to(steps, np.float32)
    if zero_point is not None:
        steps = b.add(steps, _aligned(b, b.to(zero_point, np.float32), x, axis, block_size))
    return b.raw(b.quantize(steps, dtype, UNIT))


def keeps_scale(lowering: Callable[..., Any]) -> Callable[..., Any]:
    """For operators that only pick among the elements of their first input.

    Between two quantized operators they meet raw integers. Working on the quantized tensor instead
    gives the same ones, and spares two conversions.
    """

    @wraps(lowering)
    def lower(b: Builder, x: Value, *others: Any, **attributes: Any) -> Any:
        origin = b.origins.get(x)
        if origin is None or origin.quantization is None or origin.quantization.axis is not None:
            return lowering(b, x, *others, **attributes)
        results = lowering(b, b.dequantize(origin), *others, **attributes)
        first, *rest = results if isinstance(results, list) else [results]
        return [b.raw(b.quantize(first, x.dtype, origin.quantization)), *rest]

    return lower


@lowers("DequantizeLinear", any_input=True)
@lowers("DequantizeLinear", domain=MICROSOFT, any_input=True)
def dequantize_linear(
    b: Builder,
    x: Value | Foreign,
    scale: Value | Foreign,
    zero_point: Value | Foreign | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    if isinstance(scale, Foreign):
        output_dtype = output_dtype or scale.code
    stored, scales, points = (widened(b, tensor) for tensor in (x, scale, zero_point))
    real = dequantized(b, stored, scales, points, axis, block_size)
    return b.to(real, dtype_of(output_dtype) if output_dtype else scales.dtype)


@lowers("QuantizeLinear", any_input=True)
@lowers("QuantizeLinear", domain=MICROSOFT, any_input=True)
def quantize_linear(
    b: Builder,
    x: Value,
    scale: Value | Foreign,
    zero_point: Value | Foreign | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value | Foreign:
    scales = widened(b, scale)
    if not is_float(scales.dtype) and not precision:
        raise UnsupportedError(f"a scale of type {scales.dtype} is not supported")
    # ONNX Runtime divides in float32 whatever the scale's type, unless it is told otherwise.
    x = b.to(x, dtype_of(precision) if precision else np.float32)
    code = zero_point.code if isinstance(zero_point, Foreign) else output_dtype
    points = widened(b, zero_point)
    if code and code not in DTYPES:
        steps = b.to(b.div(x, _aligned(b, b.to(scales, x.dtype), x, axis, block_size)), np.float32)
        offsets = points and _aligned(b, b.to(points, np.float32), x, axis, block_size)
        return narrowed(b, steps, offsets, code, bool(saturate))
    dtype = points.dtype if points else dtype_of(code) if code else np.dtype(np.uint8)
    return quantized(b, x, scales, points, dtype, axis, block_size)


@lowers("DynamicQuantizeLinear")
def dynamic_quantize(b: Builder, x: Value) -> tuple[Value, Value, Value]:
    low = b.minimum(b.reduce_min(x, axes=range(x.rank)), 0)
    high = b.maximum(b.reduce_max(x, axes=range(x.rank)), 0)
    scale = b.select(b.equal(high, low), 1, b.div(b.sub(high, low), 255))
    zero_point = b.to(b.clamp(b.round(b.div(b.neg(low), scale)), low=0, high=255), np.uint8)
    return quantized(b, x, scale, zero_point, zero_point.dtype), scale, zero_point
