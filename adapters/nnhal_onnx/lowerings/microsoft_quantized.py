"""The operators in `com.microsoft` that ONNX Runtime's quantizer writes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nnhal import Value
from nnhal_onnx.builder import Builder, require
from nnhal_onnx.lowerings import elementwise, pooling, recurrent
from nnhal_onnx.lowerings.convolution import conv
from nnhal_onnx.lowerings.integer_products import (
    dynamic_weights,
    linear_conv,
    mat_mul_integer,
    real_bias,
)
from nnhal_onnx.lowerings.matrices import gemm
from nnhal_onnx.lowerings.normalization import from_axis
from nnhal_onnx.lowerings.quantization import dequantized, dynamic_quantize, keeps_scale, quantized
from nnhal_onnx.registry import MICROSOFT, lowers

_lowers = partial(lowers, domain=MICROSOFT)


def _softmax(b: Builder, x: Value, *, opset: int, axis: int = -1) -> Value:
    return b.softmax(x, axis=axis) if opset >= 13 else from_axis(Builder.softmax, b, x, axis=axis)


def _unary(
    function: Callable[..., Value],
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    channels_last: int = 0,
    **attributes: Any,
) -> Value:

    real = dequantized(b, x, x_scale, x_zero)
    if channels_last:
        result = b.move_axis(function(b, b.move_axis(real, -1, 1), **attributes), 1, -1)
    else:
        result = function(b, real, **attributes)
    return quantized(b, result, scale, zero, x.dtype)


def _binary(
    function: Callable[..., Value],
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y: Value,
    y_scale: Value,
    y_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
) -> Value:
    result = function(b, dequantized(b, x, x_scale, x_zero), dequantized(b, y, y_scale, y_zero))
    return quantized(b, result, scale, zero, x.dtype)


_UNARY: dict[str, Callable[..., Value]] = {
    "QLinearAveragePool": pooling.average_pool,
    "QLinearGlobalAveragePool": pooling.global_average_pool,
    "QLinearLeakyRelu": elementwise.leaky_relu,
    "QLinearSigmoid": Builder.sigmoid,
    "QLinearSoftmax": _softmax,
}
for _name, _function in _UNARY.items():
    _lowers(_name, forwards=_function)(partial(_unary, _function))
_lowers("QLinearAdd")(partial(_binary, Builder.add))
_lowers("QLinearMul")(partial(_binary, Builder.mul))


@_lowers("QLinearConv", forwards=conv)
def quantized_conv(
    b: Builder, x: Value, *others: Any, channels_last: int = 0, **attributes: Any
) -> Value:
    if not channels_last:
        return linear_conv(b, x, *others, **attributes)
    x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias, *_ = *others, None
    real = b.move_axis(dequantized(b, x, x_scale, x_zero), -1, 1)
    bias = bias and real_bias(b, bias, x_scale, w_scale)
    result = conv(b, real, dequantized(b, w, w_scale, w_zero, 0), bias, **attributes)
    return quantized(b, b.move_axis(result, 1, -1), scale, zero, zero.dtype)


@_lowers("NhwcMaxPool", forwards=pooling.max_pool)
@keeps_scale
def channels_last_max_pool(b: Builder, x: Value, **attributes: Any) -> Value:
    return b.move_axis(pooling.max_pool(b, b.move_axis(x, -1, 1), **attributes)[0], 1, -1)


def _triples(b: Builder, values: tuple[Value, ...]) -> list[Value]:
    require(len(values) % 3 == 0, "each input needs a scale and a zero point")
    return [dequantized(b, x, s, z) for x, s, z in zip(*[iter(values)] * 3, strict=True)]


@_lowers("QLinearConcat")
def concat(b: Builder, scale: Value, zero: Value, *parts: Value, axis: int) -> Value:
    return quantized(b, b.concat(*_triples(b, parts), axis=axis), scale, zero, zero.dtype)


@_lowers("QLinearWhere")
def where(b: Builder, condition: Value, *operands: Value) -> Value:
    (x, y), (scale, zero) = _triples(b, operands[:-2]), operands[-2:]
    return quantized(b, b.select(condition, x, y), scale, zero, zero.dtype)


@_lowers("QGemm")
def quantized_gemm(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    rows, weights = (
        dequantized(b, x, x_scale, x_zero),
        dequantized(b, w, w_scale, w_zero, 0 if transB else 1),
    )
    bias = bias and real_bias(b, bias, x_scale, w_scale)
    result = gemm(b, rows, weights, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return result if scale is None else quantized(b, result, scale, zero, (zero or x).dtype)


@_lowers("MatMulIntegerToFloat")
def mat_mul_to_float(
    b: Builder,
    x: Value,
    w: Value,
    x_scale: Value,
    w_scale: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = b.to(mat_mul_integer(b, x, w, x_zero, w_zero), np.float32)
    scales = b.mul(b.to(x_scale, np.float32), b.to(w_scale, np.float32))
    result = b.to(b.mul(sums, scales), x_scale.dtype)
    return result if bias is None else b.add(result, bias)


@_lowers("DynamicQuantizeMatMul")
def dynamic_mat_mul(
    b: Builder,
    x: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    if w.rank == 2 and (weights := dynamic_weights(b, x, w, w_scale, w_zero, 1)):
        result = b.dynamic_linear(x, weights, per_tensor=True)
        return result if bias is None else b.add(result, bias)
    stored, scale, zero = dynamic_quantize(b, x)
    return mat_mul_to_float(b, stored, w, scale, w_scale, zero, w_zero, bias)


@_lowers("DynamicQuantizeLSTM", forwards=recurrent.run_layer)
def dynamic_lstm(
    b: Builder, x: Value, *inputs: Value, input_forget: int = 0, **shared: Any
) -> list[Value]:
    weights, recurrence, *others, w_scale, w_zero, r_scale, r_zero = inputs

    def real(stored: Value, scale: Value, zero: Value) -> Value:
        scale, zero = (
            b.shaped(p, p.shape[0], 1, p.shape[1] if p.rank > 1 else 1) for p in (scale, zero)
        )
        centred = b.sub(b.to(stored, np.float32), b.to(zero, np.float32))
        return b.move_axis(b.mul(centred, scale), 1, 2)

    weights, recurrence = real(weights, w_scale, w_zero), real(recurrence, r_scale, r_zero)
    return recurrent.lstm(
        True, b, x, weights, recurrence, *others, input_forget=input_forget, **shared
    )
