"""Random operators. They have MindSpore's distributions, and nnhal's numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnhal import Value
from nnhal.adapter import Dim, Operand, Sampler, product
from nnhal_mindspore.lowerings.registry import lowers
from nnhal_mindspore.lowerings.site import Site, only

_Draw = Callable[..., Value]


def _sampler(b: Site, seed: int, seed2: int) -> Sampler:
    return b.random((seed << 32) + seed2 if seed or seed2 else None)


def _seeded(draw: _Draw, b: Site, shape: Sequence[Dim], *, seed: int = 0, seed2: int = 0) -> Value:
    return draw(_sampler(b, seed, seed2), shape, b.dtype)


def _generated(
    draw: _Draw,
    b: Site,
    shape: Sequence[Dim],
    seed: Any,
    offset: Any,
    dtype: Any = None,
    device: Any = None,
) -> Value:
    """`seed` and `offset` come from a generator, whose place nnhal's takes."""
    return draw(b.random(), shape, b.dtype)


def _generated_like(
    draw: _Draw, b: Site, x: Value, seed: Any, offset: Any, dtype: Any = None, device: Any = None
) -> Value:
    return draw(b.random(), x.shape, b.dtype)


for _draw, _plain, _new, _like in (
    (Sampler.normal, "StandardNormal", "Randn", "RandnLike"),
    (Sampler.uniform, "UniformReal", "RandExt", "RandLikeExt"),
):
    lowers(_plain, implied="random_cache")(partial(_seeded, _draw))
    lowers(_new)(partial(_generated, _draw))
    lowers(_like)(partial(_generated_like, _draw))


@lowers("UniformInt", implied="random_cache")
def integers(
    b: Site, shape: Sequence[Dim], low: Operand, high: Operand, *, seed: int = 0, seed2: int = 0
) -> Value:
    ends = (b.as_shape(b.typed(end, np.int64), ()) for end in (low, high))
    return _sampler(b, seed, seed2).integers(shape, *ends)


@lowers("RandInt")
def generated_integers(
    b: Site,
    low: Operand,
    high: Operand,
    shape: Sequence[Dim],
    seed: Any,
    offset: Any,
    dtype: Any = None,
    device: Any = None,
) -> Value:
    return integers(b, shape, low, high)


@lowers("Bernoulli")
def bernoulli(b: Site, x: Value, p: Value, *, seed: int = -1, offset: int = 0) -> Value:
    only("offset", offset, 0)
    chance = b.as_shape(p, ()) if product(p.shape) == 1 else p
    return b.random(None if seed == -1 else seed).bernoulli(x.shape, chance)


@lowers("Multinomial", implied="random_cache dtype")
def multinomial(b: Site, weights: Value, count: Dim, *, seed: int = 0, seed2: int = 0) -> Value:
    *batch, classes = weights.shape
    rows = b.as_shape(weights, (product(batch), classes))
    return b.as_shape(_sampler(b, seed, seed2).categorical(rows, count), (*batch, count))


@lowers("RandomCategorical", implied="random_cache dtype")
def categorical(b: Site, logits: Value, count: Dim, seed: int = 0) -> Value:
    return _sampler(b, 0, seed).from_logits(logits, count)
