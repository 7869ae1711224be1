"""Arithmetic, functions, activations, comparisons and conversions."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from nnhal import Builder, UnsupportedError, Value
from nnhal.adapter import is_float
from nnhal.adapter import lowerings as shared
from nnhal_tflite.file import tensors
from nnhal_tflite.lowering import tabulated
from nnhal_tflite.lowering.fixed_point import rescaled, saturated
from nnhal_tflite.lowering.operation import Operation, lowers, lowers_by, require

_UNARY: dict[str, Callable[[Builder, Value], Value]] = {
    "ABS": Builder.abs,
    "CEIL": Builder.ceil,
    "COS": Builder.cos,
    "ELU": Builder.elu,
    "EXP": Builder.exp,
    "FLOOR": Builder.floor,
    "HARD_SWISH": Builder.hard_swish,
    "LOG": Builder.log,
    "LOGICAL_NOT": Builder.bitwise_not,
    "LOGISTIC": Builder.sigmoid,
    "NEG": Builder.neg,
    "RELU": lambda b, x: shared.limited(b, x, 0),
    "RELU6": lambda b, x: shared.limited(b, x, 0, 6),
    "RELU_0_TO_1": lambda b, x: shared.limited(b, x, 0, 1),
    "RELU_N1_TO_1": lambda b, x: shared.limited(b, x, -1, 1),
    "ROUND": Builder.round,
    "RSQRT": Builder.rsqrt,
    "SIGN": Builder.sign,
    "SIN": Builder.sin,
    "SQRT": Builder.sqrt,
    "SQUARE": shared.square,
    "TANH": Builder.tanh,
    # Sparse constants are read as dense ones.
    "DENSIFY": lambda b, x: x,
}

_BINARY: dict[str, Callable[[Builder, Value, Value], Value]] = {
    "ATAN2": Builder.atan2,
    "BITWISE_XOR": Builder.bitwise_xor,
    "EQUAL": Builder.equal,
    "FLOOR_DIV": shared.floor_div,
    "FLOOR_MOD": Builder.mod,
    "GREATER": lambda b, x, y: b.less(y, x),
    "GREATER_EQUAL": lambda b, x, y: b.less_equal(y, x),
    "LESS": Builder.less,
    "LESS_EQUAL": Builder.less_equal,
    "LOGICAL_AND": Builder.bitwise_and,
    "LOGICAL_OR": Builder.bitwise_or,
    "MAXIMUM": Builder.maximum,
    "MINIMUM": Builder.minimum,
    "NOT_EQUAL": Builder.not_equal,
    "POW": Builder.pow,
    "PRELU": Builder.prelu,
    "RIGHT_SHIFT": lambda b, x, y: b.shift_right(x, shared.shift_count(b, y)),
    "SQUARED_DIFFERENCE": shared.squared_difference,
    "STABLEHLO_ADD": Builder.add,
    "STABLEHLO_AND": Builder.bitwise_and,
    "STABLEHLO_MAXIMUM": Builder.maximum,
    "STABLEHLO_MINIMUM": Builder.minimum,
    "STABLEHLO_MULTIPLY": Builder.mul,
    "STABLEHLO_SHIFT_LEFT": Builder.shift_left,
}

_FUSED = {"ADD": Builder.add, "SUB": Builder.sub, "MUL": Builder.mul, "DIV": Builder.div}


@lowers(*_UNARY)
def unary(op: Operation, x: Value) -> Value:
    if op.name in ("EXP", "LOG", "RSQRT") and tabulated.applies(op):
        return tabulated.function_of(op)
    if op.name == "TANH" and tabulated.applies(op):
        return tabulated.tanh(op)
    if op.name == "LOG" and op.stored(0).quantization:
        # LiteRT gives the lowest integer where there is no logarithm.
        x = op.b.clamp(x, low=0)
    return _UNARY[op.name](op.b, x)


@lowers(*_BINARY)
def binary(op: Operation, x: Value, y: Value) -> Value:
    if op.name in ("MAXIMUM", "MINIMUM"):
        x, y = _candidates(op, {0: x, 1: y})
    return _BINARY[op.name](op.b, x, y)


def _candidates(op: Operation, reals: dict[int, Value]) -> list[Value]:
    """The inputs to choose among. LiteRT passes stored integers on, whatever their scales."""
    grids = {op.stored(position).quantization for position in reals}
    grids.add(tensors.narrow_quantization(op.outputs[0], op.output_dtype()))
    return [*reals.values()] if len(grids) == 1 else [*map(op.raw, reals)]


@lowers("ADD", options="Add")
@lowers("SUB", options="Sub")
@lowers("MUL", options="Mul")
@lowers("DIV", options="Div")
def arithmetic(op: Operation, x: Value, y: Value) -> Value:
    return op.activated(_FUSED[op.name](op.b, x, y))


@lowers("ADD_N")
def add_n(op: Operation, first: Value, *others: Value) -> Value:
    return reduce(op.b.add, others, first)


@lowers("LEAKY_RELU", options="LeakyRelu")
def leaky_relu(op: Operation, x: Value) -> Value:
    return op.b.leaky_relu(x, alpha=op.options.alpha)


@lowers("GELU", options="Gelu")
def gelu(op: Operation, x: Value) -> Value:
    if tabulated.applies(op):
        return tabulated.function_of(op)
    return op.b.gelu(x, approximate=op.options.approximate)


@lowers("SELECT", "SELECT_V2")
def select(op: Operation, condition: Value, x: Value, y: Value) -> Value:
    if op.name == "SELECT":
        condition = shared.row_condition(op.b, condition, x.rank)
    return op.b.select(condition, *_candidates(op, {1: x, 2: y}))


lowers_by(shared.bucketize, "BUCKETIZE", options="Bucketize")


@lowers("QUANTIZE")
def quantize(op: Operation, x: Value) -> Value:
    """The output's type says all, unless a side is int32, which float32 cannot hold."""
    b, stored, dtype = op.b, op.stored(0), op.output_dtype()
    if is_float(stored.dtype) or np.int32 not in (stored.dtype, dtype):
        return b.to(x, np.float32) if is_float(x.dtype) else x
    source, target = (tensors.quantization_of(t) for t in (op.tensor(0), op.outputs[0]))
    if not (source and target) or (source.axis, target.axis) != (None, None):
        raise UnsupportedError("each side needs exactly one scale where one of them is int32")
    factor = min(source.scales[0] / target.scales[0], 2**31)
    steps = b.sub(b.to(op.raw(0), np.int64), source.zero_points[0])
    # Whatever lies beyond this saturates anyway, and would overflow on its way.
    reach = min(math.ceil(2**31 / factor), 2**31)
    steps = rescaled(b, shared.limited(b, steps, -reach, reach), factor)
    return b.to(saturated(b, b.add(steps, target.zero_points[0]), dtype.type), dtype)


@lowers("DEQUANTIZE")
def dequantize(op: Operation, x: Value) -> Value:
    if not is_float(x.dtype):
        raise UnsupportedError(f"its input is {x.dtype}, but has no quantization parameters")
    return op.b.to(x, op.output_dtype())


@lowers("CAST", options="Cast")
def cast(op: Operation, x: Value) -> Value:
    return op.b.to(op.raw(0), op.output_dtype())


@lowers("BITCAST")
def bitcast(op: Operation, _: Value) -> Value:
    return shared.bitcast(op.b, op.raw(0), op.output_dtype())


@lowers("FAKE_QUANT", options="FakeQuant")
def fake_quant(op: Operation, x: Value) -> Value:
    b, options = op.b, op.options
    require(options.min < options.max and 2 <= options.num_bits <= 16, "its range is empty")
    if options.narrow_range:
        raise UnsupportedError("narrow_range is for weights, and LiteRT does not run it either")
    steps = np.float32(2**options.num_bits - 1)
    scale = (np.float32(options.max) - np.float32(options.min)) / steps
    zero_point = np.clip(np.floor(-options.min / scale + 0.5), 0, steps)
    low, high = float(-zero_point * scale), float((steps - zero_point) * scale)
    offset = b.sub(b.clamp(x, low=low, high=high), low)
    return b.add(
        b.mul(shared.round_half_away(b, b.mul(offset, float(1 / scale))), float(scale)), low
    )
