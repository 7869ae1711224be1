"""Convolution and matrix products of integers."""

import math
from typing import Any

import numpy as np

from nnhal import Quantization, Value, ops
from nnhal.adapter import limits, product
from nnhal_onnx.builder import Builder, fixed
from nnhal_onnx.lowerings.convolution import conv, geometry, kernel_of
from nnhal_onnx.lowerings.matrices import mat_mul
from nnhal_onnx.lowerings.quantization import UNIT, dequantized, dynamic_quantize, quantized, static
from nnhal_onnx.registry import INTERNAL, lowers

# A quantized tensor's real values are float32, which holds the integers below this.
_MOST_EXACT = 2**24


def _centred(b: Builder, x: Value, zero_point: Value | None, axis: int) -> Value:
    """`x - zero_point` as int32. A vector of zero points lies along `axis`."""
    x = b.to(x, np.int32)
    if zero_point is None:
        return x
    if product(zero_point.shape) == 1:
        zero_point = b.single(zero_point)
    elif zero_point.rank == 1:
        zero_point = b.along(zero_point, axis, x.rank)
    return b.sub(x, b.to(zero_point, np.int32))


def _stored_weights(b: Builder, weights: Value, zero_point: Value | None) -> Value | None:
    """Weights `[O, ...]` as a quantized constant of scale 1, if that keeps the sums exact."""
    data = b.numbers(weights)
    points = [0] if zero_point is None else b.integers(zero_point)
    if data is None or points is None:
        return None
    rows = data.reshape(len(data), -1).astype(np.int16) - np.array(points, np.int16)[:, None]
    if 255 * int(np.abs(rows).sum(1, np.int64).max(initial=0)) >= _MOST_EXACT:
        return None
    points = points[:1] if len(set(points)) == 1 else points
    unit = Quantization((1.0,) * len(points), tuple(points), 0 if len(points) > 1 else None)
    return b.constant(np.ascontiguousarray(data), quantization=unit, copy=False)


def _accumulate(b: Builder, op: ops.Operator, x: Value, weights: Value) -> Value:
    """The sums of products of the raw integers, by an integer kernel, as float32."""
    total = b.constant(0, np.int32, UNIT).type
    (sums,) = b.apply(op, b.reinterpret(x, UNIT), weights, quantized=total)
    return b.dequantize(sums)


def _without_zero_point(b: Builder, sums: Value, zero_point: Value | None, weights: Value) -> Value:
    """Takes the input's zero point out afterwards, since a type cannot hold one that changes."""
    if zero_point is None:
        return b.to(sums, np.int32)
    assert weights.data is not None and weights.quantization is not None
    rows = weights.data.reshape(len(weights.data), -1)
    totals = rows.sum(1, np.int64) - np.multiply(weights.quantization.zero_points, rows.shape[1])
    surplus = b.mul(b.to(b.single(zero_point), np.float32), totals.astype(np.float32))
    return b.to(b.sub(sums, surplus), np.int32)


@lowers("MatMulInteger")
def mat_mul_integer(
    b: Builder, x: Value, y: Value, x_zero: Value | None = None, y_zero: Value | None = None
) -> Value:
    simple = y.rank == 2 and (x_zero is None or product(x_zero.shape) == 1)
    weights = _stored_weights(b, b.move_axis(y, 1, 0), y_zero) if simple else None
    if weights is None:
        return mat_mul(b, _centred(b, x, x_zero, -2), _centred(b, y, y_zero, -1))
    return _without_zero_point(b, _accumulate(b, ops.Linear(), x, weights), x_zero, weights)


def _int32_conv(b: Builder, op: ops.Conv, x: Value, w: Value) -> Value:
    """A matrix product of the windows, since `Conv` takes no plain integers."""
    shape = b.apply(op, b.to(x, np.float32), b.to(w, np.float32))[0].shape
    window = [fixed(size, "its window") for size in w.shape[1:-1]]
    limits.ENTRIES.check(math.prod(window), "its window")
    x = b.pad(x, before=(0, *op.before, 0), after=(0, *op.after, 0))
    rows, depth, taps = product(shape[:-1]), w.shape[-1], []
    for tap in np.ndindex(*window):
        starts = [0, *np.multiply(tap, op.dilations), 0]
        met = b.slice(x, starts=starts, steps=(1, *op.strides, 1), shape=(*shape[:-1], x.shape[-1]))
        taps.append(b.shaped(met, rows, op.groups, depth))
    windows = b.move_axis(b.concat(*taps, axis=2), 1, 0)
    filters = b.shaped(w, op.groups, w.shape[0] // op.groups, len(taps) * depth)
    return b.shaped(b.move_axis(b.mat_mul(windows, b.move_axis(filters, 1, 2)), 0, 1), *shape)


@lowers("ConvInteger")
def conv_integer(
    b: Builder,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    moves = geometry(x, kernel_of(w, kernel_shape), auto_pad, pads, strides, dilations)
    x, w = b.move_axis(x, 1, -1), b.move_axis(w, 1, -1)
    op, weights = ops.Conv(groups=group, **vars(moves)), _stored_weights(b, w, w_zero)
    if weights is None:
        x, w = _centred(b, x, x_zero, 0), _centred(b, w, w_zero, 0)
        return b.move_axis(_int32_conv(b, op, x, w), -1, 1)
    if x_zero is not None and any(amount != 0 for amount in (*moves.before, *moves.after)):
        # The padding must hold the zero point. The integers wrap around there and back.
        shifted = b.sub(x, b.single(x_zero))
        padded = b.pad(shifted, before=(0, *moves.before, 0), after=(0, *moves.after, 0))
        x, op = b.add(padded, b.single(x_zero)), op.replace(before=(), after=())
    sums = _without_zero_point(b, _accumulate(b, op, x, weights), x_zero, weights)
    return b.move_axis(sums, -1, 1)


def dynamic_weights(
    b: Builder, x: Value, w: Value, scale: Value, zero_point: Value | None, axis: int
) -> Value | None:
    """`w` for a dynamic product of `x`, if it is a constant: with its outputs, which lie along
    `axis`, first, and its inputs last."""
    data = b.numbers(w)
    if data is None or x.dtype != np.float32 or w.dtype not in (np.int8, np.uint8):
        return None
    data = np.ascontiguousarray(np.moveaxis(data, 1 - axis, -1))
    stored = b.constant(data, copy=False)
    zero_fits = zero_point is None or (
        zero_point.dtype == w.dtype and zero_point.shape in ((), (1,), stored.shape[:1])
    )
    if not zero_fits or scale.shape not in ((), (1,), stored.shape[:1]):
        return None
    quantization = static(b, stored, scale, zero_point, 0)
    return b.constant(data, quantization=quantization, copy=False) if quantization else None


@lowers("DynamicQuantizeConv", domain=INTERNAL, forwards=conv_integer)
def dynamic_conv(
    b: Builder, x: Value, w: Value, scale: Value, w_zero: Value | None = None, **attributes: Any
) -> Value:
    """`scale` broadcasts with the result."""
    channels = (w.shape[0], *[1] * (x.rank - 2))
    fits = scale.shape in (channels, (1, *channels), (), (1,)) and w.rank == x.rank > 2
    weights = dynamic_weights(b, x, w, b.shaped(scale, -1), w_zero, 0) if fits else None
    if weights is None:
        stored, x_scale, x_zero = dynamic_quantize(b, x)
        sums = conv_integer(b, stored, w, x_zero, w_zero, **attributes)
        return b.mul(b.to(sums, np.float32), b.mul(x_scale, scale))
    window = kernel_of(w, attributes.get("kernel_shape"))
    lists = (attributes.get(name) for name in ("pads", "strides", "dilations"))
    moves = geometry(x, window, attributes.get("auto_pad", "NOTSET"), *lists)
    op = ops.DynamicConv(per_tensor=True, groups=attributes.get("group", 1), **vars(moves))
    return b.move_axis(b.apply(op, b.move_axis(x, 1, -1), weights)[0], -1, 1)


@lowers("QLinearMatMul")
def linear_mat_mul(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y: Value,
    y_scale: Value,
    y_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    x, y = dequantized(b, x, x_scale, x_zero, -2), dequantized(b, y, y_scale, y_zero, -1)
    return quantized(b, mat_mul(b, x, y), scale, zero, zero.dtype, -2)


def real_bias(b: Builder, bias: Value, x_scale: Value, w_scale: Value) -> Value:
    return dequantized(b, bias, b.mul(b.single(x_scale), w_scale), None, -1)


@lowers("QLinearConv", forwards=conv)
def linear_conv(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    **attributes: Any,
) -> Value:
    x, w = dequantized(b, x, x_scale, x_zero), dequantized(b, w, w_scale, w_zero, 0)
    result = conv(b, x, w, bias and real_bias(b, bias, x_scale, w_scale), **attributes)
    return quantized(b, result, scale, zero, zero.dtype)
