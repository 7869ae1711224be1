"""Fused operators in `com.microsoft`, which ONNX Runtime's optimiser leaves in saved models."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nnhal import UnsupportedError, Value
from nnhal_onnx.builder import Builder, choose
from nnhal_onnx.lowerings.convolution import conv
from nnhal_onnx.lowerings.elementwise import swish
from nnhal_onnx.lowerings.matrices import gemm, mat_mul, scaled
from nnhal_onnx.registry import MICROSOFT, function_of, lowers

_lowers = partial(lowers, domain=MICROSOFT)

_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "": lambda b, x: x,
    "Clip": lambda b, x, low, high: b.clamp(x, low=low, high=high),
    "HardSigmoid": lambda b, x, alpha, beta: b.hard_sigmoid(x, alpha=alpha, beta=beta),
    "HardSwish": lambda b, x, *_: b.hard_swish(x),
    "LeakyRelu": lambda b, x, alpha: b.leaky_relu(x, alpha=alpha),
    "Relu": lambda b, x: b.clamp(x, low=0),
    "Sigmoid": Builder.sigmoid,
    "Tanh": Builder.tanh,
}
# `FusedGemm` names an operator, and has that one's attributes with a prefix.
_AFTER_GEMM = {
    *("Elu", "HardSigmoid", "LeakyRelu", "ParametricSoftplus", "Relu", "ScaledTanh", "Selu"),
    *("Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"),
}


@_lowers("Gelu", "BiasGelu")
def gelu(b: Builder, x: Value, bias: Value | None = None) -> Value:
    return b.gelu(x if bias is None else b.add(x, bias))


@_lowers("FastGelu")
def fast_gelu(b: Builder, x: Value, bias: Value | None = None) -> Value:
    return b.gelu(x if bias is None else b.add(x, bias), approximate=True)


@_lowers("QuickGelu")
def quick_gelu(b: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return swish(b, x, alpha=alpha)


@_lowers("FusedConv", forwards=conv)
def fused_conv(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Value:
    y = conv(b, x, weights, bias, **attributes)
    y = y if residual is None else b.add(y, residual)
    return choose("activation", activation, _ACTIVATIONS)(b, y, *activation_params)


@_lowers("FusedGemm", forwards=gemm)
def fused_gemm(
    b: Builder,
    x: Value,
    y: Value,
    bias: Value | None = None,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Value:
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    parameters = {name: number for name, number in given.items() if number is not None}
    choose("activation", activation, dict.fromkeys(sorted(_AFTER_GEMM)))
    activate = function_of(activation)
    result: Value = activate(b, gemm(b, x, y, bias, **attributes), **parameters)
    return result


@_lowers("GemmFastGelu")
def gemm_fast_gelu(b: Builder, x: Value, weights: Value, bias: Value | None = None) -> Value:
    return fast_gelu(b, mat_mul(b, x, weights), bias)


@_lowers("FusedMatMul", "TransposeMatMul")
def fused_mat_mul(
    b: Builder,
    x: Value,
    y: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def oriented(z: Value, batch: int, matrix: int) -> Value:
        z = b.move_axis(z, 0, -2) if batch else z
        return b.move_axis(z, -1, -2) if matrix and z.rank > 1 else z

    result = mat_mul(b, oriented(x, transBatchA, transA), oriented(y, transBatchB, transB))
    return scaled(b, result, alpha)


def _skipped(b: Builder, x: Value, skip: Value, bias: Value | None) -> Value:
    if b.site.wants(1) or b.site.wants(2):
        raise UnsupportedError("it gives training statistics")
    return b.add(x if bias is None else b.add(x, bias), skip)


@_lowers("SkipLayerNormalization")
def skip_layer_norm(
    b: Builder,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value | None]:
    total, shift = _skipped(b, x, skip, bias), shift or b.full(scale.shape, 0, scale.dtype)
    return [b.layer_norm(total, scale, shift, epsilon=epsilon), None, None, total]


@_lowers("SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    b: Builder,
    x: Value,
    skip: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value | None]:
    total = _skipped(b, x, skip, bias)
    return [b.rms_norm(total, scale, epsilon=epsilon), None, None, total]
