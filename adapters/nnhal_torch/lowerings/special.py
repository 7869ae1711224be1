"""Functions of floats that are built from the elementary ones."""

import math
from typing import Any

import torch

from nnhal_torch.lowerings.registry import aten, rewrites


def _floating(x: Any) -> Any:
    return x if x.is_floating_point() else x.to(torch.get_default_dtype())


@rewrites(aten.hypot.default)
def hypot(x: Any, y: Any) -> Any:
    large, small = torch.maximum(x.abs(), y.abs()), torch.minimum(x.abs(), y.abs())
    length = torch.where(large == 0, 0, large * (1 + (small / large).square()).sqrt())
    return torch.where(x.isinf() | y.isinf(), math.inf, length)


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
