"""Functions of floats that are built from the elementary ones."""

import math
from functools import reduce
from typing import Any

import torch
from numpy.polynomial import Polynomial

from nnhal_torch.internals import aten
from nnhal_torch.lowerings.registry import rewrites


def _floating(x: Any) -> Any:
    return x if x.is_floating_point() else x.to(torch.get_default_dtype())


@rewrites(aten.fmax.default)
def fmax(x: Any, y: Any) -> Any:
    return torch.where((y != y) | (y < x), x, y)


@rewrites(aten.fmin.default)
def fmin(x: Any, y: Any) -> Any:
    return torch.where((y != y) | (y > x), x, y)


@rewrites(aten.erfc.default)
def erfc(x: Any) -> Any:
    """`1 - erf` cancels in the tail, where Laplace's continued fraction converges instead."""
    wide = x.double()
    tail = fraction = wide.clamp(min=3)
    for term in range(24, 0, -1):
        fraction = tail + term / 2 / fraction
    tail = (-tail * tail).exp() / (fraction * math.sqrt(math.pi))
    return torch.where(wide > 3, tail, 1 - wide.erf()).to(_floating(x).dtype)


@rewrites(aten.angle.default)
def angle(x: Any) -> Any:
    x = _floating(x)
    return torch.where(x < 0, math.pi, torch.where(x != x, x, 0))


# The functions below work in float64. They move the argument up by this much with a recurrence,
# to where a few terms of Stirling's series are exact, and reflect negative arguments.
_SHIFT = 10
# The Bernoulli numbers B2, B4, B6 and so on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730)


def _half_turns(x: Any) -> Any:
    """`pi * x` less whole turns, which is exactly 0 at the poles."""
    return math.pi * (x - x.round())


@rewrites(aten.lgamma.default)
def lgamma(x: Any) -> Any:
    wide = x.double()
    z = torch.where(wide < 0, 1 - wide, wide)
    far = z + _SHIFT
    y = (far - 0.5) * far.log() - far + math.log(2 * math.pi) / 2
    y = y + sum(n / (2 * k * (2 * k - 1)) * far ** (1 - 2 * k) for k, n in enumerate(_BERNOULLI, 1))
    y = torch.where((z == 1) | (z == 2), 0, y - sum((z + k).log() for k in range(_SHIFT)))
    y = torch.where(wide < 0, (math.pi / _half_turns(wide).sin().abs()).log() - y, y)
    return torch.where(wide.isinf(), math.inf, y).to(_floating(x).dtype)


@rewrites(aten.digamma.default)
def digamma(x: Any) -> Any:
    wide = x.double()
    z = torch.where(wide < 0, 1 - wide, wide)
    far = z + _SHIFT
    y = (
        far.log()
        - 0.5 / far
        - sum(n / (2 * k) * far ** (-2 * k) for k, n in enumerate(_BERNOULLI, 1))
    )
    y = y - sum(1 / (z + k) for k in range(_SHIFT))
    reflected = torch.where(wide == wide.round(), math.nan, y - math.pi / _half_turns(wide).tan())
    return torch.where(wide < 0, reflected, y).to(_floating(x).dtype)


@rewrites(aten.erfinv.default)
def erfinv(x: Any) -> Any:
    """Winitzki's approximation, then Halley's method."""
    size = x.double().abs()
    logarithm = (-size * size).log1p()
    offset = 2 / (math.pi * 0.147) + logarithm / 2
    y = ((offset * offset - logarithm / 0.147).sqrt() - offset).sqrt()
    for _ in range(3):
        excess = torch.where(y > 3, 1 - size - y.erfc(), y.erf() - size)
        step = excess * (y * y).exp() * (math.sqrt(math.pi) / 2)
        y = y - step / (1 + y * step)
    return (torch.where(size == 1, math.inf, y) * x.sign()).to(_floating(x).dtype)


@rewrites(aten.i0.default)
def i0(x: Any) -> Any:
    """The mean of `exp(x * cos(angle))`. Equal steps integrate a periodic function very well."""
    steps = 128
    angles = (torch.arange(steps, dtype=torch.float64) + 0.5) * (math.pi / steps)
    return (x.double().unsqueeze(-1) * angles.cos()).exp().mean(-1).to(_floating(x).dtype)


@rewrites(aten.polygamma.default)
def polygamma(n: int, x: Any) -> Any:
    """The series of `digamma`, differentiated `n` times."""
    if n == 0:
        return digamma(x)
    wide, shift = x.double(), _SHIFT + n
    z = torch.where(wide < 0, 1 - wide, wide)
    far = z + shift
    y = far**-n / n + far ** (-n - 1) / 2 + sum((z + k) ** (-n - 1) for k in range(shift))
    for k, number in enumerate(_BERNOULLI, 1):
        y = y + number * math.comb(2 * k + n - 1, n) / (2 * k) * far ** (-2 * k - n)
    y = y * ((-1) ** (n + 1) * float(math.factorial(n)))
    # Each derivative of the cotangent is a polynomial in it.
    derivative = Polynomial([0, 1])
    for _ in range(n):
        derivative = derivative.deriv() * Polynomial([-math.pi, 0, -math.pi])
    cotangent = 1 / _half_turns(wide).tan()
    value = reduce(lambda total, c: total * cotangent + float(c), derivative.coef[::-1], 0.0)
    reflected = (-1) ** n * y - math.pi * value
    reflected = torch.where(wide == wide.round(), (-1) ** (n + 1) * math.inf, reflected)
    return torch.where(wide < 0, reflected, y).to(_floating(x).dtype)


@rewrites(aten.frexp.Tensor)
def frexp(x: Any) -> Any:
    ordinary = x.isfinite() & (x != 0)
    wide = torch.where(ordinary, x.double(), 0.5)
    exponent = wide.abs().log2().floor()
    # In two steps, since the whole power may be beyond float64. The logarithm may be one off.
    half = (exponent / 2).floor()
    fraction = wide * (-half).exp2() * (half - exponent).exp2()
    more = (fraction.abs() >= 1).double() + (fraction.abs() >= 2).double()
    return torch.where(ordinary, (fraction / more.exp2()).to(x.dtype), x), (exponent + more).int()


@rewrites(aten.nextafter.default)
def nextafter(x: Any, y: Any) -> Any:
    """The bits of floats with one sign are in the order of their magnitudes."""
    dtype = torch.result_type(x, y)
    x, y = torch.broadcast_tensors(x.to(dtype), y.to(dtype))
    whole = {2: torch.int16, 4: torch.int32, 8: torch.int64}[dtype.itemsize]
    start = torch.where(x == 0, torch.zeros_like(y).copysign(y), x).view(whole)
    grows = (x == 0) | ((x < y) == (x > 0))
    moved = torch.where(grows, start + 1, start - 1).view(dtype)
    return torch.where((x != x) | (y != y), math.nan, torch.where(x == y, y, moved))
