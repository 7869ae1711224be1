"""Elementwise arithmetic, comparisons and logic, on tensors and on Python's numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from nnhal import Value
from nnhal.adapter import DType, Expr, Operand, differ, float_info, is_float, lowerings
from nnhal_mindspore.lowerings.registry import lowers
from nnhal_mindspore.lowerings.site import Site, named, only


def _unary(function: Callable[..., Value], b: Site, x: Operand) -> Value:
    return function(b, b.typed(x))


def _binary(function: Callable[..., Value], b: Site, x: Operand, y: Operand) -> Value:
    return function(b, b.typed(x), b.typed(y))


def _whole(function: Callable[..., Value], b: Site, x: Value) -> Value:
    return function(b, x) if is_float(x.dtype) else x


def _truncated(b: Site, x: Value, y: Value) -> Value:
    return _whole(Site.trunc, b, b.div(x, y))


def _log_add_exp(b: Site, x: Value, y: Value) -> Value:
    gap = b.select(b.equal(x, y), 0, b.neg(b.abs(b.sub(x, y))))
    return b.add(b.maximum(x, y), b.softplus(gap))


def _sum(b: Site, x: Value, y: Value) -> Value:
    return b.bitwise_or(x, y) if x.dtype == bool else b.add(x, y)


def _product(b: Site, x: Value, y: Value) -> Value:
    return b.bitwise_and(x, y) if x.dtype == bool else b.mul(x, y)


UNARY: dict[str, Callable[..., Value]] = {
    "Abs": Site.abs,
    "Neg ScalarUsub": Site.neg,
    "Sign": Site.sign,
    "Exp": Site.exp,
    "Expm1": Site.expm1,
    "Exp2": lambda b, x: b.pow(2, x),
    "ScalarLog": Site.log,
    "Log1p": Site.log1p,
    "Log2": lambda b, x: b.div(b.log(x), math.log(2)),
    "Log10": lambda b, x: b.div(b.log(x), math.log(10)),
    "Sqrt": Site.sqrt,
    "Rsqrt": Site.rsqrt,
    "Square": lowerings.square,
    "Reciprocal Inv": lambda b, x: b.div(1, x),
    "Sin": Site.sin,
    "Cos": Site.cos,
    "Tan": Site.tan,
    "Sinh": Site.sinh,
    "Cosh": Site.cosh,
    "Asin AsinExt": Site.asin,
    "ACos AcosExt": Site.acos,
    "Atan AtanExt": Site.atan,
    "Asinh AsinhExt": Site.asinh,
    "Acosh AcoshExt": Site.acosh,
    "Atanh": Site.atanh,
    "Erf": Site.erf,
    "Erfc": lambda b, x: b.sub(1, b.erf(b.to(x, np.float64))),
    "Floor": partial(_whole, Site.floor),
    "Ceil": partial(_whole, Site.ceil),
    "Trunc": partial(_whole, Site.trunc),
    "Rint": partial(_whole, Site.round),
    "Frac": lambda b, x: b.sub(x, b.trunc(x)),
    "LogicalNot BoolNot bool_not BitwiseNot Invert": Site.bitwise_not,
    "Identity identity StopGradient Contiguous ScalarUadd ScalarBool": lambda b, x: x,
}
_BINARY: dict[str, Callable[..., Value]] = {
    "Add AddV2 TensorAdd ScalarAdd": _sum,
    "Sub ScalarSub": Site.sub,
    "Mul Muls ScalarMul": _product,
    "Div Divs RealDiv ScalarDiv": Site.div,
    "FloorDiv FloorDivScalar ScalarFloorDiv": Site.floor_div,
    "TruncateDiv": _truncated,
    "FloorMod ScalarMod": Site.mod,
    "RemainderTensorTensor RemainderTensorScalar RemainderScalarTensor": Site.mod,
    "Mod TruncateMod FmodTensor FmodScalar": Site.rem,
    "Pow PowTensorScalar PowScalarTensor ScalarPow": Site.pow,
    "Maximum ScalarMax": Site.maximum,
    "Minimum ScalarMin": Site.minimum,
    "Atan2 Atan2Ext": Site.atan2,
    "LogAddExp": _log_add_exp,
    "SquaredDifference": lowerings.squared_difference,
    "DivNoNan": lambda b, x, y: b.select(b.equal(y, 0), 0, b.div(x, y)),
    "LogicalAnd bool_and BitwiseAnd BitwiseAndTensor BitwiseAndScalar": Site.bitwise_and,
    "LogicalOr bool_or BitwiseOr BitwiseOrTensor BitwiseOrScalar": Site.bitwise_or,
    "LogicalXor BitwiseXor BitwiseXorTensor BitwiseXorScalar": Site.bitwise_xor,
}
for _names, _function in UNARY.items():
    lowers(_names)(partial(_unary, _function))
for _names, _function in _BINARY.items():
    lowers(_names)(partial(_binary, _function))
for _names, _function in {
    "AssignAdd": _sum,
    "AssignSub": Site.sub,
    "InplaceMul InplaceMuls": _product,
    "InplaceDiv InplaceDivs": Site.div,
    "Assign InplaceFillScalar InplaceFillTensor": lambda b, x, y: y,
}.items():
    lowers("", in_place=_names)(partial(_binary, _function))


@lowers("Log")
def log(b: Site, x: Value, *, base: float = -1, scale: float = 1, shift: float = 0) -> Value:
    only("base, scale and shift", (base, scale, shift), (-1, 1, 0))
    return b.log(b.typed(x))


@lowers("", in_place="InplaceCopy")
def copy(b: Site, x: Value, source: Operand, non_blocking: bool = False) -> Value:
    return b.typed(source)


def _scaled(b: Site, x: Operand, factor: Operand) -> Value:
    return b.typed(x) if factor == 1 else b.mul(b.typed(x), b.typed(factor))


@lowers("AddExt AddScalar", in_place="InplaceAddExt InplaceAddsExt")
def add(b: Site, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return _sum(b, b.typed(x), _scaled(b, y, alpha))


@lowers("SubExt SubScalar", in_place="InplaceSubExt InplaceSubScalar")
def subtract(b: Site, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return b.sub(b.typed(x), _scaled(b, y, alpha))


@lowers("DivMod DivMods", in_place="InplaceDivMod InplaceDivMods")
def divide(b: Site, x: Operand, y: Operand, rounding_mode: Any = None) -> Value:
    if rounding_mode is None:
        return _binary(Site.div, b, x, y)
    floored = named(rounding_mode, "", "trunc", "floor") == "floor"
    return _binary(Site.floor_div if floored else _truncated, b, x, y)


@lowers("AddN", implied="n")
def add_all(b: Site, terms: Sequence[Value]) -> Value:
    return reduce(b.add, terms)


@lowers("Addcmul AddcmulExt")
def add_product(b: Site, x: Value, y: Value, z: Value, value: Operand = 1) -> Value:
    return add(b, x, _binary(Site.mul, b, y, z), value)


@lowers("Addcdiv AddcdivExt")
def add_quotient(b: Site, x: Value, y: Value, z: Value, value: Operand = 1) -> Value:
    return add(b, x, _binary(Site.div, b, y, z), value)


@lowers("Lerp LerpScalar")
def interpolate(b: Site, start: Value, end: Value, weight: Operand) -> Value:
    return add(b, start, b.sub(end, start), weight)


@lowers("Round")
def round_(b: Site, x: Value, decimals: int = 0) -> Value:
    if not decimals:
        return _whole(Site.round, b, x)
    x, scale = x if is_float(x.dtype) else b.to(x, np.float64), 10.0 ** abs(decimals)
    there, back = (b.mul, b.div) if decimals > 0 else (b.div, b.mul)
    return back(b.round(there(x, scale)), scale)


@lowers("ClampScalar ClampTensor", in_place="InplaceClampScalar InplaceClampTensor")
def clamp(b: Site, x: Value, low: Operand | None = None, high: Operand | None = None) -> Value:
    x = b.typed(x)
    x = x if low is None else b.maximum(x, b.typed(low))
    return x if high is None else b.minimum(x, b.typed(high))


@lowers("Cast ScalarCast ScalarToTensor TupleToTensor ListToTensor", implied="DstT SrcT dst_type")
def cast(b: Site, x: Any, dtype: Any = None) -> Value:
    if not isinstance(x, tuple | list):
        return b.typed(b.operand(x))
    return b.stack([cast(b, item) for item in x], 0) if x else b.constant([], b.dtype)


@lowers("TypeAs ToOther ToDtype")
def convert(b: Site, x: Value, like: Any, non_blocking: bool = False, copy: bool = False) -> Value:
    return b.typed(x)


@lowers("Select SelectV2")
def select(b: Site, condition: Value, x: Operand, y: Operand) -> Value:
    return b.select(b.to(condition, bool), b.typed(x), b.typed(y))


@lowers("MaskedFill MaskedFillScalar", in_place="InplaceMaskedFillScalar InplaceMaskedFillTensor")
def masked_fill(b: Site, x: Value, mask: Value, value: Operand) -> Value:
    return select(b, mask, value, x)


@lowers("NanToNum")
def finite(
    b: Site,
    x: Value,
    nan: float | None = None,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Value:
    if not is_float(x.dtype):
        return x
    most = float(float_info(x.dtype).max)
    y = b.select(b.equal(x, math.inf), most if posinf is None else posinf, x)
    y = b.select(b.equal(x, -math.inf), -most if neginf is None else neginf, y)
    return b.select(b.equal(x, x), y, nan or 0)


def _common(b: Site, *operands: Operand) -> DType:
    """A Python number decides only if it is of a higher kind than the tensors, or does not fit."""
    tensors = [x.dtype for x in operands if isinstance(x, Value)]
    if floats := [dtype for dtype in tensors if is_float(dtype)]:
        return floats[0] if len(set(floats)) == 1 else np.result_type(*floats, np.float32)
    if any(isinstance(x, float) for x in operands):
        return np.dtype(np.float32)
    numbers = [x for x in operands if not isinstance(x, Value)]
    return np.result_type(*tensors, *(_narrowest(b, x) for x in numbers))


def _narrowest(b: Site, number: Any) -> DType:
    small = isinstance(number, int) and 0 <= number < 128
    return np.dtype(np.int8) if small else b.tensor(number).dtype


def _compare(function: Callable[..., Value], b: Site, x: Operand, y: Operand) -> Value:
    dtype = _common(b, x, y)
    dtype = np.dtype(np.uint8) if dtype.kind == "b" else dtype
    return function(b, b.typed(x, dtype), b.typed(y, dtype))


@lowers("ScalarEq scalar_eq")
def equal_numbers(b: Site, x: Operand, y: Operand) -> Value | bool:
    """Layers check their sizes with it, and most such checks hold for every size."""
    if isinstance(x, int | Expr) and isinstance(y, int | Expr):
        # Attention asks whether the batch times the heads is 1.
        remainders = [(x - y) % prime for prime in (2, 3, 5, 7)]
        if x == y or differ(x, y) or any(isinstance(n, int) and n for n in remainders):
            return x == y
    return _compare(Site.equal, b, x, y)


def _test(function: Callable[..., Value], b: Site, x: Value) -> Value:
    return function(b, x if is_float(x.dtype) else b.to(x, np.float32))


for _names, _function in {
    "Equal EqScalar": Site.equal,
    "NotEqual": Site.not_equal,
    "Less LessScalar ScalarLt scalar_lt": Site.less,
    "LessEqual ScalarLe scalar_le": Site.less_equal,
    "Greater ScalarGt scalar_gt": lambda b, x, y: b.less(y, x),
    "GreaterEqual GreaterEqualScalar ScalarGe scalar_ge": lambda b, x, y: b.less_equal(y, x),
}.items():
    lowers(_names)(partial(_compare, _function))
for _names, _function in {
    "IsNan": lambda b, x: b.not_equal(x, x),
    "IsInf": lambda b, x: b.equal(b.abs(x), math.inf),
    "IsNegInf": lambda b, x: b.equal(x, -math.inf),
    "IsFinite": lambda b, x: b.less(b.abs(x), math.inf),
}.items():
    lowers(_names)(partial(_test, _function))
