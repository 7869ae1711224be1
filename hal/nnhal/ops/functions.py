"""Elementary functions of floats, with the special cases of C's math library."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from nnhal.graph.nodes import Value
from nnhal.graph.operator import Composite, operator
from nnhal.graph.tolerance import Accuracy
from nnhal.graph.types import (
    FLOATS,
    Array,
    float_info,
)
from nnhal.ops.builder import GraphBuilder
from nnhal.ops.elementwise import Binary, Unary


def map_scalars(function: Callable[[float], float], x: Array) -> Array:
    """For the functions that Python has and NumPy lacks."""
    return np.fromiter(map(function, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _up_to_one(x: Array) -> Array:
    """Reducing an angle makes an absolute error, which small angles do not need."""
    return np.minimum(np.abs(x), 1)


@operator(number=20, since=1)
class Exp(Unary):
    """e to the power `x`."""

    function = np.exp
    accuracy = Accuracy(4, relative=True)


@operator(number=21, since=1)
class Expm1(Unary):
    """`exp(x) - 1`, accurate near 0."""

    function = np.expm1
    accuracy = Accuracy(4)


@operator(number=22, since=1)
class Log(Unary):
    """The natural logarithm."""

    function = np.log
    accuracy = Accuracy(4, floor=0.25)
    domain = (0, math.inf)


@operator(number=23, since=1)
class Log1p(Unary):
    """`log(1 + x)`, accurate near 0."""

    function = np.log1p
    accuracy = Accuracy(4)
    domain = (-1, math.inf)


@operator(number=24, since=1)
class Sqrt(Unary):
    """The square root."""

    function = np.sqrt
    accuracy = Accuracy(3, relative=True)
    domain = (0, math.inf)


@operator(number=25, since=1)
class Sin(Unary):
    """The sine."""

    function = np.sin
    accuracy = Accuracy(4, floor=_up_to_one, reach=2**12)


@operator(number=26, since=1)
class Cos(Unary):
    """The cosine."""

    function = np.cos
    accuracy = Accuracy(4, floor=1, reach=2**12)


@operator(number=27, since=1)
class Tanh(Unary):
    """The hyperbolic tangent."""

    function = np.tanh
    accuracy = Accuracy(8)


@operator(number=28, since=1)
class Erf(Unary):
    """The error function."""

    accuracy = Accuracy(16, floor=0.5)

    def reference(self, x: Array) -> Array:
        return map_scalars(math.erf, x)


@operator(number=29, since=1)
class Atan2(Binary):
    """The angle of the point with ordinate `x` and abscissa `y`, as C's `atan2(x, y)`."""

    dtypes = FLOATS
    function = np.arctan2
    accuracy = Accuracy(6)
    continuous = False


@operator(number=30, since=1)
class Rsqrt(Unary, Composite):
    """`1 / sqrt(x)`."""

    accuracy = Accuracy(4, relative=True)
    domain = (0, math.inf)

    def reference(self, x: Array) -> Array:
        return np.asarray(1 / np.sqrt(x))

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        return b.div(1, b.sqrt(x))


@operator(number=31, since=1)
class Tan(Unary, Composite):
    """The tangent."""

    function = np.tan
    accuracy = Accuracy(8, floor=lambda x: _up_to_one(x) / np.cos(x) ** 2, reach=2**12)
    continuous = False

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        return b.div(b.sin(x), b.cos(x))


def _other_leg(b: GraphBuilder, x: Value) -> Value:
    return b.sqrt(b.mul(b.sub(1, x), b.add(1, x)))


def _with_sign_of(b: GraphBuilder, x: Value, magnitude: Value) -> Value:
    return b.select(b.equal(x, 0), x, b.select(b.less(x, 0), b.neg(magnitude), magnitude))


@operator(number=32, since=1)
class Asin(Unary, Composite):
    """The inverse sine."""

    function = np.arcsin
    accuracy = Accuracy(8)
    domain = (-1, 1)

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        return b.atan2(x, _other_leg(b, x))


@operator(number=33, since=1)
class Acos(Unary, Composite):
    """The inverse cosine."""

    function = np.arccos
    accuracy = Accuracy(8)
    domain = (-1, 1)

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        return b.atan2(_other_leg(b, x), x)


@operator(number=34, since=1)
class Atan(Unary, Composite):
    """The inverse tangent."""

    function = np.arctan
    accuracy = Accuracy(6)

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        return b.atan2(x, 1)


@operator(number=35, since=1)
class Sinh(Unary, Composite):
    """The hyperbolic sine."""

    function = np.sinh
    accuracy = Accuracy(16)

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        return b.mul(b.tanh(x), b.cosh(x))


@operator(number=36, since=1)
class Cosh(Unary, Composite):
    """The hyperbolic cosine."""

    function = np.cosh
    accuracy = Accuracy(16)

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        # exp(x) overflows a little before cosh(x) does.
        root = b.exp(b.mul(b.abs(x), 0.5))
        half = b.mul(b.mul(root, 0.5), root)
        return b.add(half, b.div(0.25, half))


def _unless_large(b: GraphBuilder, x: Value, result: Value) -> Value:
    """`log(2x)` where asinh and acosh round to it, and squaring `x` might overflow."""
    large = 1 / math.sqrt(float_info(x.dtype).eps)
    return b.select(b.less(large, x), b.add(b.log(x), math.log(2)), result)


@operator(number=37, since=1)
class Asinh(Unary, Composite):
    """The inverse hyperbolic sine."""

    function = np.arcsinh
    accuracy = Accuracy(8)

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        size, square = b.abs(x), b.mul(x, x)
        result = b.log1p(b.add(size, b.div(square, b.add(1, b.sqrt(b.add(square, 1))))))
        return _with_sign_of(b, x, _unless_large(b, size, result))


@operator(number=38, since=1)
class Acosh(Unary, Composite):
    """The inverse hyperbolic cosine."""

    function = np.arccosh
    accuracy = Accuracy(8)
    domain = (1, math.inf)

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        excess = b.sub(x, 1)
        root = b.mul(b.sqrt(excess), b.sqrt(b.add(x, 1)))
        return _unless_large(b, x, b.log1p(b.add(excess, root)))


@operator(number=39, since=1)
class Atanh(Unary, Composite):
    """The inverse hyperbolic tangent."""

    function = np.arctanh
    accuracy = Accuracy(8)
    domain = (-1, 1)

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        return b.mul(b.sub(b.log1p(x), b.log1p(b.neg(x))), 0.5)


@operator(number=40, since=2)
class Hypot(Binary, Composite):
    """`sqrt(x * x + y * y)`, with no overflow or underflow in between: a complex magnitude."""

    dtypes = FLOATS
    function = np.hypot
    accuracy = Accuracy(6, relative=True)

    def decompose(self, b: GraphBuilder, x: Value, y: Value) -> Value:
        x, y = b.abs(x), b.abs(y)
        large = b.maximum(x, y)
        ratio = b.select(b.equal(large, 0), 0, b.div(b.minimum(x, y), large))
        length = b.mul(large, b.sqrt(b.add(b.mul(ratio, ratio), 1)))
        endless = b.bitwise_or(b.equal(x, math.inf), b.equal(y, math.inf))
        return b.select(endless, math.inf, length)
