"""The quantize and dequantize operators of PyTorch 2's export-based quantization."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnhal import Quantization, Value
from nnhal.adapter import Operand
from nnhal_torch.internals import quantized_decomposed
from nnhal_torch.lowerings.registry import Site, axis_of, lowers

_ops = quantized_decomposed
# These take a tensor with its quantization. All other operators see the stored integers.
READERS = {_ops.dequantize_per_tensor, _ops.dequantize_per_channel}


def stored(b: Site, x: Value) -> Value:
    return b.reinterpret(x, None) if x.quantization else x


def _quantization(
    b: Site, scale: Operand, zero_point: Operand, axis: int | None
) -> Quantization | None:
    """None if the parameters are computed from the data."""
    scales, points = b.known(b.typed(scale, np.float64)), b.known(b.typed(zero_point, np.int64))
    if scales is None or points is None:
        return None
    return Quantization(tuple(scales.flat), tuple(np.broadcast_to(points, scales.shape).flat), axis)


def _along(b: Site, parameter: Operand, x: Value, axis: int | None) -> Value:
    value = b.typed(parameter, np.float32)
    return b.shaped(value, () if axis is None else (-1, *[1] * (x.rank - axis - 1)))


@lowers(_ops.quantize_per_channel)
def quantize(
    b: Site, x: Value, scale: Operand, zero_point: Operand, axis: int | None, low: Any, high: Any
) -> Value:
    axis = axis and axis_of(x, axis)
    x, limits = b.typed(x, np.float32), np.iinfo(b.dtype)
    scales, points = _along(b, scale, x, axis), _along(b, zero_point, x, axis)
    low, high = (b.typed(n, np.float32) if isinstance(n, Value) else n for n in (low, high))
    quantization = _quantization(b, scale, zero_point, axis)
    if quantization is None:
        steps = b.round(b.mul(x, b.div(1.0, scales)))
        return b.minimum(b.maximum(b.add(steps, points), low), high)
    if low != limits.min:
        x = b.maximum(x, b.mul(b.sub(low, points), scales))
    if high != limits.max:
        x = b.minimum(x, b.mul(b.sub(high, points), scales))
    return b.quantize(x, b.dtype, quantization)


@lowers(_ops.quantize_per_tensor)
def quantize_per_tensor(
    b: Site, x: Value, scale: Operand, zero_point: Operand, low: Any, high: Any
) -> Value:
    return quantize(b, x, scale, zero_point, None, low, high)


def _range_of(b: Site, x: Value) -> tuple[Value, Value]:
    """Widened to hold 0, as vectors of one element."""
    x, axes = b.typed(x, np.float32), range(x.rank)
    low = b.clamp(b.reduce_min(x, axes=axes), high=0)
    return b.shaped(low, [1]), b.shaped(b.clamp(b.reduce_max(x, axes=axes), low=0), [1])


@lowers(_ops.choose_qparams)
def choose(b: Site, x: Value, least: int, most: int, eps: float) -> list[Value]:
    low, high = _range_of(b, x)
    scale = b.maximum(b.div(b.sub(high, low), most - least), eps)
    return [scale, b.clamp(b.sub(least, b.round(b.div(low, scale))), low=least, high=most)]


@lowers(_ops.choose_qparams_symmetric)
def choose_symmetric(b: Site, x: Value, least: int, most: int, eps: float) -> list[Value]:
    low, high = _range_of(b, x)
    scale = b.maximum(b.div(b.maximum(b.neg(low), high), (most - least) / 2), eps)
    return [scale, b.constant([128 * (least >= 0)])]


@lowers(_ops.dequantize_per_channel)
def dequantize(
    b: Site, x: Value, scale: Operand, zero_point: Operand | None, axis: int | None, *limits: Any
) -> Value:
    axis, zero_point = axis and axis_of(x, axis), 0 if zero_point is None else zero_point
    quantization = _quantization(b, scale, zero_point, axis)
    if quantization is None:
        centred = b.sub(b.typed(stored(b, x), np.float32), _along(b, zero_point, x, axis))
        return b.mul(centred, _along(b, scale, x, axis))
    return b.dequantize(x if x.quantization == quantization else b.reinterpret(x, quantization))


@lowers(_ops.dequantize_per_tensor)
def dequantize_per_tensor(
    b: Site, x: Value, scale: Operand, zero_point: Operand, *limits: Any
) -> Value:
    return dequantize(b, x, scale, zero_point, None)
