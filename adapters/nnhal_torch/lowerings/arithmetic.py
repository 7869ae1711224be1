"""Elementwise arithmetic, comparison and logic, under PyTorch's type promotion."""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from nnhal import Value
from nnhal.adapter import HALVES, DType, Expr, Operand, is_float
from nnhal_torch.internals import aten, prims
from nnhal_torch.lowerings.registry import Site, lowers
from nnhal_torch.tensors import NUMPY_DTYPES, TORCH_DTYPES

_SAME_NAME = [
    *("neg", "abs", "sign", "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "erf", "sigmoid"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh"),
    *("atanh", "atan2", "hypot", "mul", "maximum", "minimum"),
]
_NUMERIC = {
    **{getattr(aten, name): name for name in _SAME_NAME},
    aten.true_divide: "div",
    aten.floor_divide: "floor_div",
    aten.fmod: "rem",
    aten.remainder: "mod",
    aten.silu: "silu",
    aten.hardswish: "hard_swish",
    aten.hardsigmoid: "hard_sigmoid",
    aten.bitwise_left_shift: "shift_left",
    aten.bitwise_right_shift: "shift_right",
    aten.__lshift__: "shift_left",
    aten.__rshift__: "shift_right",
    prims.div: "div",
}
_BITWISE = ["bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"]
# Each comparison as the builder's method, and whether its operands change places.
_COMPARISONS = {
    aten.eq: ("equal", False),
    aten.ne: ("not_equal", False),
    aten.lt: ("less", False),
    aten.le: ("less_equal", False),
    aten.gt: ("less", True),
    aten.ge: ("less_equal", True),
}


def numeric(dtype: DType) -> DType:
    """The type to compute in. Casting back to bool turns a sum into `or`, a product into `and`."""
    return np.dtype(np.int32) if dtype.kind == "b" else dtype


def promoted(x: Operand, y: Operand) -> DType:
    def example(operand: Operand) -> Any:
        if not isinstance(operand, Value):
            return 0 if isinstance(operand, Expr) else operand
        shape = [1] * min(operand.rank, 1)
        return torch.empty(shape, dtype=TORCH_DTYPES[operand.dtype], device="meta")

    if isinstance(x, Value) and isinstance(y, Value) and x.dtype == y.dtype:
        return x.dtype
    return NUMPY_DTYPES[torch.result_type(example(x), example(y))]


def _compute(method: str, b: Site, *operands: Operand) -> Value:
    dtype = numeric(b.dtype)
    if dtype in HALVES and any(getattr(x, "dtype", None) != dtype for x in operands):
        # A number beside half floats keeps single precision, and may be beyond their range.
        dtype = np.dtype(np.float32)
    result: Value = getattr(b, method)(*(b.typed(x, dtype) for x in operands))
    return result


def _bitwise(method: str, b: Site, *operands: Operand) -> Value:
    result: Value = getattr(b, method)(*map(b.typed, operands))
    return result


def _rounding(method: str, b: Site, x: Value) -> Value:
    return _compute(method, b, x) if is_float(x.dtype) else x


def _compare(method: str, swapped: bool, b: Site, x: Operand, y: Operand) -> Value:
    dtype = promoted(x, y)
    left, right = (b.typed(operand, dtype) for operand in ((y, x) if swapped else (x, y)))
    result: Value = getattr(b, method)(left, right)
    return result


for _op, _method in _NUMERIC.items():
    lowers(_op)(partial(_compute, _method))
for _method in _BITWISE:
    lowers(getattr(aten, _method), getattr(aten, _method.replace("bitwise", "logical")))(
        partial(_bitwise, _method)
    )
for _method in ("floor", "ceil", "trunc"):
    lowers(getattr(aten, _method))(partial(_rounding, _method))
for _op, _relation in _COMPARISONS.items():
    lowers(_op)(partial(_compare, *_relation))
lowers(aten.round.default)(partial(_rounding, "round"))


@lowers(aten.sign)
def sign(b: Site, x: Value) -> Value:
    result = _compute("sign", b, x)
    return b.select(is_nan(b, x), 0, result) if is_float(x.dtype) else result


def scaled(b: Site, x: Operand, factor: Operand) -> Operand:
    return x if isinstance(factor, int | float) and factor == 1 else _compute("mul", b, x, factor)


@lowers(aten.add)
def add(b: Site, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return _compute("add", b, x, scaled(b, y, alpha))


@lowers(aten.sub)
def sub(b: Site, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return _compute("sub", b, x, scaled(b, y, alpha))


@lowers(aten.rsub)
def rsub(b: Site, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return sub(b, y, x, alpha)


@lowers(aten.div)
def div(b: Site, x: Operand, y: Operand, rounding_mode: str | None = None) -> Value:
    quotient = _compute("floor_div" if rounding_mode == "floor" else "div", b, x, y)
    return b.trunc(quotient) if rounding_mode == "trunc" and is_float(b.dtype) else quotient


@lowers(aten.reciprocal)
def reciprocal(b: Site, x: Value) -> Value:
    return b.div(1, b.typed(x))


@lowers(aten.pow)
def power(b: Site, x: Operand, y: Operand) -> Value:
    # PyTorch takes these roots directly, which differs from `pow` at -0 and at -inf.
    if isinstance(y, float) and abs(y) == 0.5:
        return _compute("sqrt" if y > 0 else "rsqrt", b, x)
    return _compute("pow", b, x, y)


@lowers(aten.log2)
def log2(b: Site, x: Value) -> Value:
    return _logarithm(b, x, 2)


@lowers(aten.log10)
def log10(b: Site, x: Value) -> Value:
    return _logarithm(b, x, 10)


def _logarithm(b: Site, x: Value, base: int) -> Value:
    """In float64, so that a power of the base gives a whole number, ready to be rounded down."""
    return b.div(b.log(b.typed(x, np.float64)), math.log(base))


@lowers(aten.exp2)
def exp2(b: Site, x: Value) -> Value:
    return b.pow(2, b.typed(x))


@lowers(aten.isnan)
def is_nan(b: Site, x: Value) -> Value:
    return b.not_equal(x, x)


@lowers(aten.signbit)
def signbit(b: Site, x: Value) -> Value:
    if not is_float(x.dtype):
        return b.less(b.typed(x, numeric(x.dtype)), 0)
    return b.bitwise_or(b.less(x, 0), b.less(b.div(1, x), 0))


@lowers(aten.where.self)
def where(b: Site, condition: Value, x: Operand, y: Operand) -> Value:
    return b.select(b.typed(condition, bool), b.typed(x), b.typed(y))


@lowers(aten.masked_fill)
def masked_fill(b: Site, x: Value, mask: Value, value: Operand) -> Value:
    return where(b, mask, value, x)


@lowers(aten.clamp, aten.hardtanh)
def clamp(b: Site, x: Value, low: Operand | None, high: Operand | None) -> Value:
    least, most = -math.inf if low is None else low, math.inf if high is None else high
    numbers = isinstance(least, int | float) and isinstance(most, int | float)
    if numbers and is_float(b.dtype) and least <= most:  # type: ignore[operator]
        return b.clamp(b.typed(x), low=float(least), high=float(most))  # type: ignore[arg-type]
    limits = [(m, y) for m, y in (("maximum", low), ("minimum", high)) if y is not None]
    return reduce(lambda x, limit: _compute(limit[0], b, x, limit[1]), limits, x)


@lowers(aten.clamp_min)
def clamp_min(b: Site, x: Value, low: Operand) -> Value:
    return clamp(b, x, low, None)


@lowers(aten.clamp_max)
def clamp_max(b: Site, x: Value, high: Operand) -> Value:
    return clamp(b, x, None, high)


@lowers(aten.relu)
def relu(b: Site, x: Value) -> Value:
    return clamp(b, x, 0, None)


@lowers(aten._assert_async)
def assert_async(b: Site, x: Value, message: str = "an assertion failed") -> None:
    b.check(b.typed(x, bool), message=message)
