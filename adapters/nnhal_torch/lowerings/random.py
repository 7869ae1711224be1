"""Random tensors and dropout. They have PyTorch's distributions, and nnhal's numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim, Operand, Sampler, broadcast_shapes
from nnhal_torch.internals import aten
from nnhal_torch.lowerings.activations import TRAINING
from nnhal_torch.lowerings.registry import Site, fixed, lowers, rewrites


def _sampler(b: Site, generator: Any) -> Sampler:
    if generator is not None:
        raise UnsupportedError("a torch.Generator is not supported; drop it, and use `seed`")
    return b.random()


def _shape(like: Value | Sequence[Dim]) -> Sequence[Dim]:
    return like.shape if isinstance(like, Value) else like


@lowers(aten.rand.default, aten.rand.generator, aten.rand_like)
def rand(b: Site, like: Value | Sequence[Dim], generator: Any = None) -> Value:
    return _sampler(b, generator).uniform(_shape(like), b.dtype)


@lowers(aten.randn.default, aten.randn.generator, aten.randn_like)
def randn(b: Site, like: Value | Sequence[Dim], generator: Any = None) -> Value:
    return _sampler(b, generator).normal(_shape(like), b.dtype)


@lowers(aten.uniform.default)
def uniform(b: Site, x: Value, low: float, high: float, generator: Any) -> Value:
    return b.add(b.mul(rand(b, x, generator), high - low), low)


@lowers(aten.normal_functional)
def normal_like(b: Site, x: Value, mean: float, std: float, generator: Any) -> Value:
    return normal(b, mean, std, x.shape, generator=generator)


@lowers(aten.normal)
def normal(
    b: Site, mean: Operand, std: Operand, size: Sequence[Dim] = (), *, generator: Any
) -> Value:
    mean, std = b.typed(mean), b.typed(std)
    noise = randn(b, broadcast_shapes(mean.shape, std.shape, tuple(size)), generator)
    return b.add(b.mul(noise, std), mean)


@rewrites(aten.normal_.default)
def normal_in_place(x: Any, *args: Any, **kwargs: Any) -> Any:
    return x.copy_(aten.normal_functional(x, *args, **kwargs))


@lowers(aten.exponential.default)
def exponential(b: Site, x: Value, rate: float, generator: Any) -> Value:
    return b.div(_sampler(b, generator).exponential(x.shape, b.dtype), rate)


@lowers(aten.bernoulli)
def bernoulli(b: Site, x: Value, p: Operand | None = None, *, generator: Any) -> Value:
    return _sampler(b, generator).bernoulli(x.shape, x if p is None else p)


def _integers(b: Site, shape: Sequence[Dim], limits: Sequence[Any], generator: Any) -> Value:
    low, high = (b.typed(limit, np.int64) for limit in (0, *limits)[-2:])
    return _sampler(b, generator).integers(shape, low, high)


@lowers(aten.randint)
def randint(b: Site, *limits_and_size: Any, generator: Any = None) -> Value:
    return _integers(b, limits_and_size[-1], limits_and_size[:-1], generator)


@lowers(aten.randint_like, aten.random.to)
def randint_like(b: Site, x: Value, *limits: Any, generator: Any = None) -> Value:
    return _integers(b, x.shape, limits, generator)


@lowers(aten.randperm)
def randperm(b: Site, count: Dim, generator: Any = None) -> Value:
    return _sampler(b, generator).permutation(count)


@lowers(aten.multinomial)
def multinomial(b: Site, weights: Value, count: Dim, replacement: bool, generator: Any) -> Value:
    sampler, rows = _sampler(b, generator), b.shaped(weights, (1, *weights.shape)[-2:])
    if replacement or count == 1:
        classes = sampler.categorical(rows, count)
    else:
        # Each class arrives after a time that is exponential, at its weight's rate.
        rows = b.typed(rows, np.float32)
        b.check(b.less_equal(0, rows), message="probabilities must not be negative")
        classes = b.top_k(b.div(rows, sampler.exponential(rows.shape)), axis=1, k=count)[1]
    return b.shaped(classes, (*weights.shape[:-1], count))


@lowers(aten.native_dropout)
def native_dropout(b: Site, x: Value, p: float, train: bool | None) -> list[Value]:
    if train is False or not fixed(p, "the rate of dropout"):
        return [x, b.filled(x.shape, True, bool)]
    if not b.dropout_is_meant:
        raise UnsupportedError(TRAINING)
    kept = b.random().bernoulli(x.shape, 1.0 - p)
    return [b.mul(x, b.mul(b.typed(kept), 1 / (1 - p) if p < 1 else 0)), kept]


# What SELU gives for the most negative input, and alpha dropout for what it drops.
_SATURATION = -1.7580993408473766


def _dropout(name: str, x: Any, p: float, train: bool) -> Any:
    if not (train and p):
        return x
    shape = (*x.shape[:2], *[1] * (x.ndim - 2)) if "feature" in name else x.shape
    factors, kept = aten.native_dropout(x.new_ones(shape), p, True)
    if "alpha" in name and p < 1:
        scale = 1 / math.sqrt((_SATURATION**2 * p + 1) * (1 - p))
        y = (torch.where(kept, x, _SATURATION) - _SATURATION * p) * scale
    else:
        y = x * factors
    return x.copy_(y) if name.endswith("_") else y


for _name in ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"):
    for _form in (_name, f"{_name}_"):
        rewrites(getattr(aten, _form).default)(partial(_dropout, _form))
