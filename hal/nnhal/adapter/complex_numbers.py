"""Complex tensors as pairs of real ones, and their arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from nnhal.graph.nodes import Value
from nnhal.ops.builder import GraphBuilder
from nnhal.ops.checks import broadcast_shapes


@dataclass(frozen=True)
class Complex:
    """The parts have one shape and one type."""

    real: Value
    imaginary: Value

    def map(self, function: Callable[[Value], Value]) -> Complex:
        return Complex(function(self.real), function(self.imaginary))


def join(b: GraphBuilder, real: Value, imaginary: Value) -> Complex:
    shape = broadcast_shapes(real.shape, imaginary.shape)
    return Complex(real, imaginary).map(
        lambda x: x if x.shape == shape else b.broadcast(x, shape=shape)
    )


def as_complex(b: GraphBuilder, x: Value | Complex) -> Complex:
    return x if isinstance(x, Complex) else join(b, x, b.scalar(0, x.dtype))


def from_pairs(b: GraphBuilder, x: Value) -> Complex:
    """`x` has the two parts along its last axis."""
    return Complex(b.pick(x, -1, 0), b.pick(x, -1, 1))


def to_pairs(b: GraphBuilder, z: Complex) -> Value:
    return b.stack([z.real, z.imaginary], -1)


def polar(b: GraphBuilder, radius: Value, angle: Value) -> Complex:
    return Complex(b.mul(radius, b.cos(angle)), b.mul(radius, b.sin(angle)))


def magnitude(b: GraphBuilder, z: Complex) -> Value:
    return b.hypot(z.real, z.imaginary)


def angle(b: GraphBuilder, z: Complex) -> Value:
    return b.atan2(z.imaginary, z.real)


def conjugate(b: GraphBuilder, z: Complex) -> Complex:
    return Complex(z.real, b.neg(z.imaginary))


def multiply(
    b: GraphBuilder, x: Complex, y: Complex, times: Callable[[Value, Value], Value] | None = None
) -> Complex:
    """`times` is any product of real tensors, by default that of their elements."""
    times = times or b.mul
    return Complex(
        b.sub(times(x.real, y.real), times(x.imaginary, y.imaginary)),
        b.add(times(x.real, y.imaginary), times(x.imaginary, y.real)),
    )


def divide(b: GraphBuilder, x: Complex, y: Complex) -> Complex:
    """It squares nothing, so that it keeps the range of the type."""
    size = magnitude(b, y)
    turned = multiply(b, x, conjugate(b, y).map(lambda part: b.div(part, size)))
    return turned.map(lambda part: b.div(part, size))


def reciprocal(b: GraphBuilder, z: Complex) -> Complex:
    size = magnitude(b, z)
    return conjugate(b, z).map(lambda part: b.div(b.div(part, size), size))


def sign(b: GraphBuilder, z: Complex) -> Complex:
    size = magnitude(b, z)
    return z.map(lambda part: b.select(b.equal(size, 0), 0, b.div(part, size)))


def exp(b: GraphBuilder, z: Complex) -> Complex:
    return polar(b, b.exp(z.real), z.imaginary)


def log(b: GraphBuilder, z: Complex) -> Complex:
    return Complex(b.log(magnitude(b, z)), angle(b, z))


def sqrt(b: GraphBuilder, z: Complex) -> Complex:
    return polar(b, b.sqrt(magnitude(b, z)), b.mul(angle(b, z), 0.5))


def power(b: GraphBuilder, z: Complex, exponent: Complex) -> Complex:
    size, turn = magnitude(b, z), angle(b, z)
    radius = b.mul(b.pow(size, exponent.real), b.exp(b.neg(b.mul(exponent.imaginary, turn))))
    twist = b.select(b.equal(size, 0), 0, b.mul(exponent.imaginary, b.log(size)))
    return polar(b, radius, b.add(b.mul(exponent.real, turn), twist))


def sin(b: GraphBuilder, z: Complex) -> Complex:
    x, y = z.real, z.imaginary
    return Complex(b.mul(b.sin(x), b.cosh(y)), b.mul(b.cos(x), b.sinh(y)))


def cos(b: GraphBuilder, z: Complex) -> Complex:
    x, y = z.real, z.imaginary
    return Complex(b.mul(b.cos(x), b.cosh(y)), b.neg(b.mul(b.sin(x), b.sinh(y))))


def equal(b: GraphBuilder, x: Complex, y: Complex) -> Value:
    return b.bitwise_and(b.equal(x.real, y.real), b.equal(x.imaginary, y.imaginary))


def not_equal(b: GraphBuilder, x: Complex, y: Complex) -> Value:
    return b.bitwise_not(equal(b, x, y))
