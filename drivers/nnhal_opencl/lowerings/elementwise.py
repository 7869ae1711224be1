"""Arithmetic, functions, activations, logic and conversions."""

from collections.abc import Sequence

import numpy as np

from nnhal import UnsupportedError, ops
from nnhal.driver import Node, Value
from nnhal_opencl.lowerings.movement import bits_of
from nnhal_opencl.lowerings.registry import lowers
from nnhal_opencl.plan import Memory, Plan, broadcast
from nnhal_opencl.sources import computed_as

# OpenCL has these under the builder's names.
_BUILT_IN = (
    *(ops.Exp, ops.Expm1, ops.Log, ops.Log1p, ops.Erf),
    *(ops.Sin, ops.Cos, ops.Tan, ops.Asin, ops.Acos, ops.Atan),
    *(ops.Sinh, ops.Cosh, ops.Tanh, ops.Asinh, ops.Acosh, ops.Atanh),
)


def _walk(plan: Plan, inputs: Sequence[Value], y: Value) -> Memory:
    return plan.walk(y.shape, *(broadcast(x.shape, y.rank) for x in inputs))


def _attributes(op: ops.Operator, y: Value) -> list[np.generic]:
    """The first two, in the type that the kernel computes in."""
    with np.errstate(over="ignore"):
        return [computed_as(y.dtype).type(a) for a in [*op.attributes.values(), 0, 0][:2]]


@lowers(ops.Neg, ops.Abs, ops.Floor, ops.Ceil, ops.Round, ops.Trunc, ops.Sqrt)
@lowers(ops.Clamp, ops.HardSigmoid, ops.HardSwish, ops.LeakyRelu)
def unary(plan: Plan, op: ops.Operator, node: Node) -> None:
    (x,), y = node.inputs, node.output
    arguments = op.number, *_attributes(op, y), plan[x], plan[y]
    plan.each("arithmetic.unary", y.dtype, y.type.size, *arguments)


@lowers(ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Maximum, ops.Minimum, ops.Prelu)
@lowers(ops.BitwiseAnd, ops.BitwiseOr, ops.BitwiseXor, ops.ShiftLeft, ops.ShiftRight)
def binary(plan: Plan, op: ops.Operator, node: Node) -> None:
    y = node.output
    divides = isinstance(op, ops.Div | ops.Rem) and y.dtype.kind != "f"
    tensors = *(plan[x] for x in node.inputs), plan[y], plan.fault if divides else None
    arguments = op.number, _walk(plan, node.inputs, y), *tensors, plan.node
    plan.each("arithmetic.binary", y.dtype, y.type.size, *arguments)


@lowers(*_BUILT_IN, ops.Sigmoid, ops.Silu, ops.Gelu, ops.Elu, ops.Softplus, ops.Rsqrt)
@lowers(ops.Rem, ops.Pow, ops.Atan2)
def function(plan: Plan, op: ops.Operator, node: Node) -> None:
    y, operands = node.output, (node.inputs[0], node.inputs[-1])
    if y.dtype.kind != "f":
        return binary(plan, op, node)
    arguments = _attributes(op, y)[0], _walk(plan, operands, y), *(plan[x] for x in operands)
    extra = f"OP=OP_{op.name}", f"BUILT_IN={op.method}"
    return plan.each("functions.function", y.dtype, y.type.size, *arguments, plan[y], extra=extra)


@lowers(ops.Equal, ops.Less, ops.LessEqual, ops.NotEqual)
def compare(plan: Plan, op: ops.Operator, node: Node) -> None:
    (a, b), y = node.inputs, node.output
    arguments = op.number, _walk(plan, node.inputs, y), plan[a], plan[b], plan[y]
    plan.each("arithmetic.compare", a.dtype, y.type.size, *arguments)


@lowers(ops.Select)
def select(plan: Plan, op: ops.Select, node: Node) -> None:
    y = node.output
    arguments = _walk(plan, node.inputs, y), *(plan[x] for x in node.inputs), plan[y]
    plan.each("movement.choose", bits_of(y.dtype), y.type.size, *arguments)


@lowers(ops.Cast)
def cast(plan: Plan, op: ops.Cast, node: Node) -> None:
    (x,), y = node.inputs, node.output
    target = ord(y.dtype.kind), y.dtype.itemsize
    plan.each("conversion.cast", x.dtype, y.type.size, *target, plan[x], plan[y])


@lowers(ops.Quantize, ops.Dequantize)
def retype(plan: Plan, op: ops.Operator, node: Node) -> None:
    (x,), y = node.inputs, node.output
    stored = x if x.quantization else y
    if stored.quantization is None:
        return plan.alias(y, plan[x])
    if x.quantization and y.quantization:
        raise UnsupportedError("there is no kernel from one quantized type to another")
    if y.dtype == np.int32:
        raise UnsupportedError("the steps of quantized int32 are too fine for float32")
    scales, zero_points = stored.quantization.aligned(y.rank)
    walk = plan.walk(y.shape, broadcast(scales.shape, y.rank))
    tables = plan.constant(scales, np.float32), plan.constant(zero_points, np.int32)
    kernel = "conversion.dequantize" if x.quantization else "conversion.quantize"
    return plan.each(kernel, stored.dtype, y.type.size, walk, *tables, plan[x], plan[y])
