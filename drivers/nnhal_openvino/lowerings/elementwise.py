"""Arithmetic, functions, activations and logic. They work in whichever layout their inputs have."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from nnhal import UnsupportedError, ops
from nnhal.driver import Graph, Node, formula
from nnhal_openvino.emitter import ChannelsFirst, Emitter, Tensor, lowers

_Function = TypeVar("_Function", bound=Callable[..., Tensor])


def elementwise(*operators: type[ops.Operator]) -> Callable[[_Function], _Function]:
    """Registers `function(emit, op, node, *operands)`."""

    def register(function: _Function) -> _Function:
        @lowers(*operators)
        def lowering(emit: Emitter, op: Any, node: Node) -> Tensor:
            rank = node.output.rank
            if not emit.prefers_first(node.inputs, rank):
                return function(emit, op, node, *map(emit.plain, node.inputs))
            operands = (emit.first(x, rank) for x in node.inputs)
            return ChannelsFirst(function(emit, op, node, *operands))

        return function

    return register


_SAME_NAME = (
    *(ops.Add, ops.Maximum, ops.Minimum, ops.Floor, ops.Round, ops.Select),
    *(ops.Exp, ops.Log, ops.Sqrt, ops.Erf, ops.Sigmoid, ops.Softplus),
    *(ops.Sin, ops.Cos, ops.Tan, ops.Asin, ops.Acos, ops.Atan),
    *(ops.Sinh, ops.Cosh, ops.Tanh, ops.Asinh, ops.Acosh, ops.Atanh),
)
_DIRECT: dict[type[ops.Operator], str] = {op: op.method for op in _SAME_NAME} | {
    ops.Sub: "subtract",
    ops.Mul: "multiply",
    ops.Ceil: "ceiling",
    ops.Silu: "swish",
    ops.HardSwish: "hswish",
}
_COMPARISONS = (ops.Equal, ops.Less, ops.LessEqual, ops.NotEqual)
_LOGIC = (ops.BitwiseAnd, ops.BitwiseOr, ops.BitwiseXor, ops.BitwiseNot)


@elementwise(*_DIRECT)
def direct(emit: Emitter, op: ops.Operator, node: Node, *operands: Tensor) -> Tensor:
    return getattr(emit.op, _DIRECT[type(op)])(*operands)


@elementwise(*_COMPARISONS)
def compare(emit: Emitter, op: ops.Operator, node: Node, x: Tensor, y: Tensor) -> Tensor:
    dtype = node.inputs[0].dtype
    if dtype.kind == "b":
        x, y = emit.cast(x, "float32"), emit.cast(y, "float32")
    if dtype.kind == "i":
        x, y = ordered_like(emit, x, y, dtype), emit.constant(0, dtype)
    return getattr(emit.op, op.method)(x, y)


def ordered_like(emit: Emitter, x: Tensor, y: Tensor, dtype: Any) -> Tensor:
    """An integer with the sign of `x - y`, which cannot overflow or be lost in float32.

    The CPU compares in float32. Distances to the minimum wrap around, but not to zero.
    """
    least = emit.op.minimum(x, y)
    zero = emit.constant(0, dtype)
    above, below = (emit.op.not_equal(emit.op.subtract(z, least), zero) for z in (x, y))
    return emit.op.subtract(emit.cast(above, dtype), emit.cast(below, dtype))


@elementwise(*_LOGIC)
def bitwise(emit: Emitter, op: ops.Operator, node: Node, *operands: Tensor) -> Tensor:
    name = op.method.replace("bitwise", "logical") if node.output.dtype == bool else op.method
    return getattr(emit.op, name)(*operands)


@elementwise(ops.Neg, ops.Abs)
def negate(emit: Emitter, op: ops.Operator, node: Node, x: Tensor) -> Tensor:
    if node.output.dtype.kind == "f":
        return emit.op.negative(x) if isinstance(op, ops.Neg) else emit.op.absolute(x)
    negated = emit.op.subtract(emit.constant(0, node.output.dtype), x)
    return negated if isinstance(op, ops.Neg) else emit.op.maximum(x, negated)


@elementwise(ops.Pow)
def power(emit: Emitter, op: ops.Pow, node: Node, x: Tensor, y: Tensor) -> Tensor:
    if node.output.dtype.kind != "f":
        raise UnsupportedError("OpenVINO raises integers to a power in floating point")
    return emit.op.power(x, y)


@lowers(ops.Expm1, ops.Log1p, ops.Atan2)
def by_function(emit: Emitter, op: ops.Operator, node: Node) -> Graph:
    return formula(node)


@elementwise(ops.Clamp)
def clamp(emit: Emitter, op: ops.Clamp, node: Node, x: Tensor) -> Tensor:
    if op.low > np.finfo(np.float32).min.item():
        emit.floored.add(node.output)
    if (op.low, op.high) == (0, math.inf):
        return emit.op.relu(x)
    if math.isfinite(op.low) and math.isfinite(op.high):
        return emit.op.clamp(x, op.low, op.high)
    return emit.op.minimum(emit.op.maximum(x, emit.real(op.low)), emit.real(op.high))


@elementwise(ops.Gelu)
def gelu(emit: Emitter, op: ops.Gelu, node: Node, x: Tensor) -> Tensor:
    return emit.op.gelu(x, "tanh" if op.approximate else "erf")


@elementwise(ops.LeakyRelu)
def leaky_relu(emit: Emitter, op: ops.LeakyRelu, node: Node, x: Tensor) -> Tensor:
    return emit.op.prelu(x, emit.real([op.alpha] if node.output.rank else op.alpha))


@elementwise(ops.Elu)
def elu(emit: Emitter, op: ops.Elu, node: Node, x: Tensor) -> Tensor:
    return emit.op.elu(x, op.alpha)
