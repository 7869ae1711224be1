"""Arithmetic, functions, activations, comparisons and logic."""

import math
from collections.abc import Callable
from functools import reduce

from nnhal import Value, ops
from nnhal.adapter import is_float
from nnhal.adapter import lowerings as shared
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.graph.protos import numpy_dtype
from nnhal_tensorflow.lowerings.registry import lowers

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _round(b: GraphBuilder, x: Value) -> Value:
    return b.round(x) if is_float(x.dtype) else x


def _zero_where_zero(b: GraphBuilder, test: Value, result: Value) -> Value:
    return b.select(b.equal(test, 0), 0, result)


_SAME_NAME = """
    Abs Acos Acosh Add Asin Asinh Atan Atan2 Atanh BitwiseAnd BitwiseOr BitwiseXor Ceil Cos Cosh
    Div Elu Erf Exp Expm1 Floor Less LessEqual Log Log1p Maximum Minimum Mul Neg Pow Rsqrt Sigmoid
    Sign Sin Sinh Softplus Sqrt Sub Tan Tanh
"""
_SAME_OPERATOR = {name: name for name in _SAME_NAME.split()} | {
    "AddV2": "Add",
    "FloorMod": "Mod",
    "Invert": "BitwiseNot",
    "LogicalAnd": "BitwiseAnd",
    "LogicalNot": "BitwiseNot",
    "LogicalOr": "BitwiseOr",
    "Mod": "Rem",
    "RealDiv": "Div",
    "SelectV2": "Select",
    "TruncateMod": "Rem",
}

_FORMULAS: dict[str, Callable[..., Value]] = {
    "AddN": lambda b, parts: reduce(b.add, parts),
    "Bucketize": shared.bucketize,
    "ClipByValue": lambda b, x, low, high: b.maximum(b.minimum(x, high), low),
    "DivNoNan": lambda b, x, y: _zero_where_zero(b, y, b.div(x, y)),
    "FloorDiv": shared.floor_div,
    "Greater": lambda b, x, y: b.less(y, x),
    "GreaterEqual": lambda b, x, y: b.less_equal(y, x),
    "Inv": lambda b, x: b.div(1, x),
    "IsFinite": lambda b, x: b.less(b.abs(x), math.inf),
    "IsInf": lambda b, x: b.equal(b.abs(x), math.inf),
    "IsNan": lambda b, x: b.not_equal(x, x),
    "LeftShift": lambda b, x, y: b.shift_left(x, shared.shift_count(b, y)),
    "MulNoNan": lambda b, x, y: _zero_where_zero(b, y, b.mul(x, y)),
    "Reciprocal": lambda b, x: b.div(1, x),
    "Relu": lambda b, x: shared.limited(b, x, 0),
    "Relu6": lambda b, x: shared.limited(b, x, 0, 6),
    "RightShift": lambda b, x, y: b.shift_right(x, shared.shift_count(b, y)),
    "Rint": _round,
    "Round": _round,
    "Selu": lambda b, x: b.mul(b.elu(x, alpha=_SELU_ALPHA), _SELU_SCALE),
    "Softsign": lambda b, x: b.div(x, b.add(b.abs(x), 1)),
    "Square": shared.square,
    "SquaredDifference": shared.squared_difference,
    "TruncateDiv": lambda b, x, y: b.trunc(b.div(x, y)) if is_float(x.dtype) else b.div(x, y),
    "Xdivy": lambda b, x, y: _zero_where_zero(b, x, b.div(x, y)),
    "Xlog1py": lambda b, x, y: _zero_where_zero(b, x, b.mul(x, b.log1p(y))),
    "Xlogy": lambda b, x, y: _zero_where_zero(b, x, b.mul(x, b.log(y))),
}


def _same_operator(name: str) -> Callable[..., tuple[Value, ...]]:
    op = getattr(ops, name)()
    return lambda b, *inputs: b.apply(op, *inputs)


for _theirs, _ours in _SAME_OPERATOR.items():
    lowers(_theirs)(_same_operator(_ours))
for _theirs, _formula in _FORMULAS.items():
    lowers(_theirs)(_formula)


# Without `incompatible_shape_error`, TensorFlow answers shapes that do not broadcast with one
# boolean. Here they stay an error.
@lowers("Equal", ignores=["incompatible_shape_error"])
def equal(b: GraphBuilder, x: Value, y: Value) -> Value:
    return b.equal(x, y)


@lowers("NotEqual", ignores=["incompatible_shape_error"])
def not_equal(b: GraphBuilder, x: Value, y: Value) -> Value:
    return b.not_equal(x, y)


@lowers("ApproximateEqual")
def approximate_equal(b: GraphBuilder, x: Value, y: Value, *, tolerance: float) -> Value:
    return b.less(b.abs(b.sub(x, y)), tolerance)


@lowers("Select")
def select(b: GraphBuilder, condition: Value, x: Value, y: Value) -> Value:
    return b.select(shared.row_condition(b, condition, x.rank), x, y)


@lowers("LeakyRelu")
def leaky_relu(b: GraphBuilder, x: Value, *, alpha: float) -> Value:
    return b.leaky_relu(x, alpha=alpha)


@lowers("BiasAdd", "BiasAddV1")
def bias_add(b: GraphBuilder, x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    if data_format == "NHWC":
        return b.add(x, bias)
    return b.move_axis(b.add(b.move_axis(x, 1, -1), bias), -1, 1)


@lowers("Erfc")
def erfc(b: GraphBuilder, x: Value) -> Value:
    match b.operands(x, ops.Mul):
        # GELU's `erfc(-x / sqrt(2))`, in a spelling that the host recognises.
        case (negated, factor) if b.operands(negated, ops.Neg):
            if math.isclose(b.number(factor) or 0, math.sqrt(0.5), rel_tol=1e-3):
                return b.sub(1, b.erf(x))
    # `1 - erf(x)` cancels in the tail, where Laplace's continued fraction converges fast.
    fraction = x
    for k in range(24, 0, -1):
        fraction = b.add(x, b.div(k / 2, fraction))
    tail = b.div(b.exp(b.neg(b.mul(x, x))), b.mul(fraction, math.sqrt(math.pi)))
    return b.select(b.less(2, x), tail, b.sub(1, b.erf(x)))


@lowers("Bitcast")
def bitcast(b: GraphBuilder, x: Value, *, type: int) -> Value:
    return shared.bitcast(b, x, numpy_dtype(type))
