"""Arithmetic. Integers wrap around, and floats follow IEEE 754."""

from __future__ import annotations

import math
import operator as python
from collections.abc import Callable

import numpy as np

from nnhal.errors import InvalidArgumentError
from nnhal.graph import dims
from nnhal.graph.dims import Dim
from nnhal.graph.nodes import Value
from nnhal.graph.operator import Composite, operator
from nnhal.graph.tolerance import EXACT, EXACT_BUT_FOR_ZEROS, ROUNDED, Accuracy
from nnhal.graph.types import (
    NUMBERS,
    Array,
    is_float,
)
from nnhal.ops.builder import GraphBuilder
from nnhal.ops.cases.draw import Draw, Operand, Sample
from nnhal.ops.elementwise import Binary, Unary


def _require_nonzero(x: Array, y: Array) -> None:
    if not is_float(y.dtype) and np.broadcast(x, y).size and not y.all():
        raise InvalidArgumentError("integer division by zero")


def _if_not_negative(rule: Callable[[Dim, Dim], Dim]) -> Callable[[Dim, Dim], Dim | None]:
    return lambda x, y: rule(x, y) if min(dims.bounds(x)[0], dims.bounds(y)[0]) >= 0 else None


def _modulo(x: Dim, y: Dim) -> Dim:
    return x - dims.floor_divide(x, y) * y


class _Division(Binary):
    continuous = False

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        sample = super().cases(draw)
        x, y = sample.operands
        if is_float(y.data.dtype) or y.quantization:
            return sample
        # A divisor of zero is for the driver to report at run time, and only a few cases have one.
        faulty = draw.theme == "special" and draw.chance(0.5)
        data = np.where(y.data == 0, 1, y.data)
        if faulty and data.size:
            data.flat[-1] = 0
        return Sample(sample.op, x, Operand(data, constant=y.constant and not faulty))


@operator(number=1, since=1)
class Add(Binary):
    """`x + y`."""

    function = np.add
    size_rule = python.add
    accuracy = ROUNDED
    effort = 3


@operator(number=2, since=1)
class Sub(Binary):
    """`x - y`."""

    function = np.subtract
    size_rule = python.sub
    accuracy = ROUNDED
    effort = 3


@operator(number=3, since=1)
class Mul(Binary):
    """`x * y`."""

    function = np.multiply
    size_rule = python.mul
    accuracy = ROUNDED
    effort = 3


@operator(number=4, since=1)
class Div(_Division):
    """`x / y`. Integers round toward zero, and dividing one by zero is an invalid argument."""

    size_rule = _if_not_negative(dims.floor_divide)
    accuracy = Accuracy(2.5, relative=True)
    continuous = True
    effort = 2

    def reference(self, x: Array, y: Array) -> Array:
        _require_nonzero(x, y)
        return x / y if is_float(x.dtype) else (x - np.fmod(x, y)) // y


@operator(number=5, since=1)
class Rem(_Division):
    """The remainder with the sign of `x`, as C's `fmod` and `%`. Integer zero divides as in Div."""

    size_rule = _if_not_negative(_modulo)
    accuracy = EXACT

    def reference(self, x: Array, y: Array) -> Array:
        _require_nonzero(x, y)
        return np.asarray(np.fmod(x, y))


@operator(number=6, since=1)
class Pow(Binary):
    """`x` to the power `y`, as C's `pow`. A negative power of an integer rounds toward zero."""

    accuracy = Accuracy(16, reach=2**12)
    continuous = False
    domain = (0, math.inf)
    effort = 2

    def reference(self, x: Array, y: Array) -> Array:
        if is_float(x.dtype):
            # NumPy computes a scalar power of 0.5 as a square root, which differs at -inf and -0.
            return np.asarray(np.float_power(x, y))
        powers = np.power(x, np.where(y < 0, y % 2, y))
        return np.where((y < 0) & (np.abs(x) != 1), 0, powers)


@operator(number=7, since=1)
class Maximum(Binary):
    """The greater of `x` and `y`; NaN if either is. Between 0 and -0 it may be either."""

    function = np.maximum
    size_rule = dims.maximum
    accuracy = EXACT_BUT_FOR_ZEROS


@operator(number=8, since=1)
class Minimum(Binary):
    """The lesser of `x` and `y`; NaN if either is. Between 0 and -0 it may be either."""

    function = np.minimum
    size_rule = dims.minimum
    accuracy = EXACT_BUT_FOR_ZEROS


@operator(number=9, since=1)
class Neg(Unary):
    """`-x`."""

    dtypes = NUMBERS
    function = np.negative
    size_rule = python.neg
    accuracy = EXACT


@operator(number=10, since=1)
class Abs(Unary):
    """The absolute value."""

    dtypes = NUMBERS
    function = np.abs
    accuracy = EXACT


@operator(number=11, since=1)
class Floor(Unary):
    """The greatest whole number that is not above `x`."""

    function = np.floor
    accuracy = EXACT
    continuous = False


@operator(number=12, since=1)
class Round(Unary):
    """The nearest whole number; a half goes to the even one."""

    function = np.rint
    accuracy = EXACT
    continuous = False


@operator(number=13, since=1)
class Ceil(Unary, Composite):
    """The least whole number that is not below `x`."""

    function = np.ceil
    accuracy = EXACT
    continuous = False

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        return b.neg(b.floor(b.neg(x)))


@operator(number=14, since=1)
class Trunc(Unary, Composite):
    """`x` rounded toward zero."""

    function = np.trunc
    accuracy = EXACT
    continuous = False

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        return b.select(b.less(x, 0), b.ceil(x), b.floor(x))


@operator(number=15, since=1)
class Sign(Unary, Composite):
    """-1, 0 or 1; NaN for NaN."""

    dtypes = NUMBERS
    function = np.sign
    accuracy = EXACT_BUT_FOR_ZEROS
    continuous = False

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        if x.dtype.kind == "u":
            return b.minimum(x, 1)
        return b.select(b.less(x, 0), -1, b.select(b.less(0, x), 1, b.abs(x)))


def _crosses_zero(b: GraphBuilder, remainder: Value, y: Value) -> Value:
    """Where rounding the quotient down differs from rounding it toward zero."""
    opposite = b.bitwise_xor(b.less(remainder, 0), b.less(y, 0))
    return b.bitwise_and(b.not_equal(remainder, 0), opposite)


@operator(number=16, since=1)
class FloorDiv(_Division, Composite):
    """`x / y` rounded down, as Python's `//`. Integer zero divides as in Div."""

    size_rule = dims.floor_divide
    accuracy = Accuracy(4, function=False, signed_zeros=False)

    def reference(self, x: Array, y: Array) -> Array:
        _require_nonzero(x, y)
        return x // y

    def decompose(self, b: GraphBuilder, x: Value, y: Value) -> Value:
        remainder = b.rem(x, y)
        quotient = b.div(b.sub(x, remainder), y)
        result = b.select(_crosses_zero(b, remainder, y), b.sub(quotient, 1), quotient)
        if not is_float(x.dtype):
            return result
        return b.select(b.equal(y, 0), b.div(x, y), b.round(result))


@operator(number=17, since=1)
class Mod(_Division, Composite):
    """The remainder with the sign of `y`, as Python's `%`. Integer zero divides as in Div."""

    size_rule = _modulo
    accuracy = Accuracy(0.5, function=False, signed_zeros=False)

    def reference(self, x: Array, y: Array) -> Array:
        _require_nonzero(x, y)
        return x % y

    def decompose(self, b: GraphBuilder, x: Value, y: Value) -> Value:
        remainder = b.rem(x, y)
        return b.select(_crosses_zero(b, remainder, y), b.add(remainder, y), remainder)
