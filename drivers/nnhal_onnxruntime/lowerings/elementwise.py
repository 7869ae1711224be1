"""Arithmetic, functions, activations and logic."""

import math

import numpy as np

from nnhal import UnsupportedError, ops
from nnhal.driver import Graph, Node, formula
from nnhal_onnxruntime.emitter import Emitter, Operand, lowers

_SAME_NAME = (
    *(ops.Add, ops.Sub, ops.Mul, ops.Neg, ops.Abs, ops.Sign, ops.Floor, ops.Ceil, ops.Round),
    *(ops.Exp, ops.Log, ops.Sqrt, ops.Erf, ops.Sigmoid, ops.Softplus, ops.HardSwish),
    *(ops.Sin, ops.Cos, ops.Tan, ops.Asin, ops.Acos, ops.Atan),
    *(ops.Sinh, ops.Cosh, ops.Tanh, ops.Asinh, ops.Acosh, ops.Atanh),
    # These have ONNX's attributes, too.
    *(ops.HardSigmoid, ops.LeakyRelu, ops.Elu),
)
_DIRECT: dict[type[ops.Operator], str] = {op: op.name for op in _SAME_NAME} | {
    ops.Maximum: "Max",
    ops.Minimum: "Min",
}
_COMPARISONS = {ops.Equal: "Equal", ops.Less: "Less", ops.LessEqual: "LessOrEqual"}
_LOGIC = {ops.BitwiseAnd: "And", ops.BitwiseOr: "Or", ops.BitwiseXor: "Xor", ops.BitwiseNot: "Not"}


@lowers(*_DIRECT)
def direct(emit: Emitter, op: ops.Operator, node: Node) -> str:
    return emit(_DIRECT[type(op)], *node.inputs, **op.attributes)


@lowers(*_COMPARISONS)
def compare(emit: Emitter, op: ops.Equal | ops.Less | ops.LessEqual, node: Node) -> str:
    operands = (emit.cast(x, np.int32) if x.dtype == bool else x for x in node.inputs)
    return emit(_COMPARISONS[type(op)], *operands)


@lowers(*_LOGIC)
def bitwise(emit: Emitter, op: ops.BitwiseAnd, node: Node) -> str:
    return emit(_LOGIC[type(op)] if node.output.dtype == bool else op.name, *node.inputs)


@lowers(ops.Select)
def select(emit: Emitter, op: ops.Select, node: Node) -> str:
    condition, x, y = node.inputs
    if x.dtype != bool:
        return emit("Where", condition, x, y)
    return emit("Or", emit("And", condition, x), emit("And", emit("Not", condition), y))


@lowers(ops.Pow)
def power(emit: Emitter, op: ops.Pow, node: Node) -> str:
    if node.output.dtype.kind != "f":
        raise UnsupportedError("ONNX Runtime raises integers to a power in floating point")
    return emit("Pow", *node.inputs)


def _integer_quotient(emit: Emitter, node: Node) -> str:
    """Processors trap on a divisor of 0, and on the least integer over -1."""
    x, y = node.inputs
    if y.data is not None and not np.isin(y.data, (0, -1)).any():
        return emit("Div", x, y)
    zero, one = emit.constant(0, y.dtype), emit.constant(1, y.dtype)
    if y.dtype.kind == "u":
        return emit("Div", x, emit("Where", emit("Equal", y, zero), one, y))
    negates = emit("Equal", y, emit.constant(-1, y.dtype))
    quotient = emit("Div", x, emit("Where", emit("Or", negates, emit("Equal", y, zero)), one, y))
    return emit("Where", negates, emit("Sub", zero, quotient), quotient)


@lowers(ops.Div)
def divide(emit: Emitter, op: ops.Div, node: Node) -> str:
    if node.output.dtype.kind == "f":
        return emit("Div", *node.inputs)
    return _integer_quotient(emit, node)


@lowers(ops.Rem)
def remainder(emit: Emitter, op: ops.Rem, node: Node) -> str:
    x, y = node.inputs
    if x.dtype.kind == "f":
        return emit("Mod", x, y, fmod=1)
    return emit("Sub", x, emit("Mul", _integer_quotient(emit, node), y))


@lowers(ops.Clamp)
def clamp(emit: Emitter, op: ops.Clamp, node: Node) -> Operand:
    (x,) = node.inputs
    if op.low > np.finfo(x.dtype).min.item():
        emit.floored.add(node.output)
    if (op.low, op.high) == (0, math.inf):
        return emit("Relu", x)
    return emit("Clip", x, emit.constant(op.low, x.dtype), emit.constant(op.high, x.dtype))


@lowers(ops.Gelu)
def gelu(emit: Emitter, op: ops.Gelu, node: Node) -> str:
    return emit("Gelu", *node.inputs, approximate="tanh" if op.approximate else "none")


@lowers(ops.Expm1, ops.Log1p, ops.Atan2)
def by_formula(emit: Emitter, op: ops.Operator, node: Node) -> Graph:
    return formula(node)


@lowers(ops.ShiftLeft, ops.ShiftRight)
def shift(emit: Emitter, op: ops.Operator, node: Node) -> str:
    """ONNX shifts only unsigned integers, and only by less than their width."""
    dtype, zero, left = node.output.dtype, emit.ints(0), isinstance(op, ops.ShiftLeft)
    x, count = (emit.cast(value, np.int64) for value in node.inputs)
    inside = emit("Min", emit("Max", count, zero), emit.ints(8 * dtype.itemsize - 1))
    signed = dtype.kind == "i" and not left
    sign = emit("Neg", emit.cast(emit("Less", x, zero), np.int64)) if signed else zero
    operands = (emit.cast(y, np.uint64) for y in (emit("BitwiseXor", x, sign), inside))
    moved = emit.cast(emit("BitShift", *operands, direction="LEFT" if left else "RIGHT"), np.int64)
    kept = emit("Where", emit("Equal", inside, count), moved, zero)
    return emit.cast(emit("BitwiseXor", kept, sign), dtype)
