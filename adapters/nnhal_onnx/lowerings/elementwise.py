"""Arithmetic, logic, casts and activations. Those that are missing here use their schema's body."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from nnhal import Value
from nnhal.adapter import is_float
from nnhal_onnx.builder import Builder, choose, require
from nnhal_onnx.registry import lowers
from nnhal_onnx.tensors import dtype_of

_UNARY: dict[str, Callable[[Builder, Value], Value]] = {
    "Abs": Builder.abs,
    "Acos": Builder.acos,
    "Acosh": Builder.acosh,
    "Asin": Builder.asin,
    "Asinh": Builder.asinh,
    "Atan": Builder.atan,
    "Atanh": Builder.atanh,
    "BitwiseNot": Builder.bitwise_not,
    "Ceil": Builder.ceil,
    "Cos": Builder.cos,
    "Cosh": Builder.cosh,
    "Erf": lambda b, x: b.erf(x) if _real(x) else b.to(b.erf(b.to(x, np.float64)), x.dtype),
    "Exp": Builder.exp,
    "Expm1": Builder.expm1,
    "Floor": Builder.floor,
    "HardSwish": Builder.hard_swish,
    "IsNaN": lambda b, x: b.not_equal(x, x),
    "Log": Builder.log,
    "Log1p": Builder.log1p,
    "Mish": lambda b, x: b.mul(x, b.tanh(b.softplus(x))),
    "Neg": Builder.neg,
    "Not": Builder.bitwise_not,
    "Reciprocal": lambda b, x: b.div(1, x),
    "Relu": lambda b, x: b.clamp(x, low=0) if _real(x) else b.maximum(x, 0),
    "Round": Builder.round,
    "Sigmoid": Builder.sigmoid,
    "Sign": Builder.sign,
    "Sin": Builder.sin,
    "Sinh": Builder.sinh,
    "Softplus": Builder.softplus,
    "Softsign": lambda b, x: b.div(x, b.add(b.abs(x), 1)),
    "Sqrt": Builder.sqrt,
    "Tan": Builder.tan,
    "Tanh": Builder.tanh,
}
_BINARY: dict[str, Callable[[Builder, Value, Value], Value]] = {
    "Add": Builder.add,
    "And": Builder.bitwise_and,
    "BitwiseAnd": Builder.bitwise_and,
    "BitwiseOr": Builder.bitwise_or,
    "BitwiseXor": Builder.bitwise_xor,
    "Div": Builder.div,
    "Equal": Builder.equal,
    "Greater": lambda b, x, y: b.less(y, x),
    "GreaterOrEqual": lambda b, x, y: b.less_equal(y, x),
    "Less": Builder.less,
    "LessOrEqual": Builder.less_equal,
    "Mul": Builder.mul,
    "Or": Builder.bitwise_or,
    "PRelu": lambda b, x, y: b.prelu(x, y) if _real(x) else b.select(b.less(x, 0), b.mul(x, y), x),
    "Sub": Builder.sub,
    "Xor": Builder.bitwise_xor,
}
_VARIADIC = {"Max": Builder.maximum, "Min": Builder.minimum, "Sum": Builder.add}


def _real(x: Value) -> bool:
    return is_float(x.dtype)


def _fold(combine: Callable[..., Value], b: Builder, first: Value, *others: Value) -> Value:
    return reduce(partial(combine, b), others, first)


for _name, _unary in _UNARY.items():
    lowers(_name)(_unary)
for _name, _binary in _BINARY.items():
    lowers(_name)(_binary)
for _name, _combine in _VARIADIC.items():
    lowers(_name)(partial(_fold, _combine))


@lowers("Mean")
def mean(b: Builder, *parts: Value) -> Value:
    return b.div(reduce(b.add, parts), len(parts))


@lowers("Pow")
def power(b: Builder, x: Value, y: Value) -> Value:
    shared = np.result_type(x.dtype, y.dtype)
    if _real(x) and (b.numbers(y) is not None or not _real(y)):
        # An integer exponent above 2,048 would lose its parity in float16.
        shared = x.dtype if _real(y) else np.result_type(x.dtype, np.float32)
    return b.to(b.pow(b.to(x, shared), b.to(y, shared)), x.dtype)


@lowers("Mod")
def modulo(b: Builder, x: Value, y: Value, *, fmod: int = 0) -> Value:
    return choose("fmod", fmod, {0: b.mod, 1: b.rem})(x, y)


@lowers("BitShift")
def shift(b: Builder, x: Value, y: Value, *, direction: str) -> Value:
    return choose("direction", direction, {"LEFT": b.shift_left, "RIGHT": b.shift_right})(x, y)


@lowers("Where")
def where(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return b.select(condition, x, y)


@lowers("IsInf")
def is_inf(b: Builder, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative and detect_positive:
        return b.equal(b.abs(x), math.inf)
    if detect_negative or detect_positive:
        return b.equal(x, math.inf if detect_positive else -math.inf)
    return b.full(x.shape, False, bool)


@lowers("Clip")
def clip(b: Builder, x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    given = [None if end is None else b.to(b.single(end), x.dtype) for end in (min, max)]
    low, high = (
        np.array(default) if end is None else b.numbers(end)
        for end, default in zip(given, (-math.inf, math.inf), strict=True)
    )
    if _real(x) and low is not None and high is not None and low <= high:
        return b.clamp(x, low=float(low), high=float(high))
    for limit, end in zip((b.maximum, b.minimum), given, strict=True):
        x = x if end is None else limit(x, end)
    return x


@lowers("BitCast")
def bit_cast(b: Builder, x: Value, *, to: int) -> Value:
    dtype = dtype_of(to)
    require(dtype.itemsize == x.dtype.itemsize, f"{x.dtype} and {dtype} differ in width")
    # Among integers a cast keeps the bits, and stays on the device.
    same = dtype == x.dtype or not (is_float(dtype) or _real(x))
    return b.to(x, dtype) if same else b.bit_cast(x, dtype=dtype)


@lowers("Elu")
def elu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.elu(x, alpha=alpha)


@lowers("Selu")
def selu(b: Builder, x: Value, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Value:
    return b.mul(b.elu(x, alpha=alpha), gamma)


@lowers("Celu")
def celu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.select(b.less(x, 0), b.mul(b.expm1(b.div(x, alpha)), alpha), x)


@lowers("LeakyRelu")
def leaky_relu(b: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return b.leaky_relu(x, alpha=alpha)


@lowers("ThresholdedRelu", early=True)
def thresholded_relu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.select(b.less(alpha, x), x, 0)


@lowers("HardSigmoid")
def hard_sigmoid(b: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return b.hard_sigmoid(x, alpha=alpha, beta=beta)


@lowers("Gelu")
def gelu(b: Builder, x: Value, *, approximate: str = "none") -> Value:
    return b.gelu(x, approximate=choose("approximate", approximate, {"none": False, "tanh": True}))


@lowers("Swish")
def swish(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.silu(x) if alpha == 1 else b.mul(x, b.sigmoid(b.mul(x, alpha)))


@lowers("Shrink")
def shrink(b: Builder, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    real = x if _real(x) else b.to(x, np.float64)
    above = b.select(b.less(lambd, real), b.sub(real, bias), 0)
    return b.to(b.select(b.less(real, -lambd), b.add(real, bias), above), x.dtype)
