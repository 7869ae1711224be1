"""The contents of tensors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from nnhal.graph.types import BOOL, HALVES, Array, DType, float_info, is_float

# `any` reaches the ends of the type. `summable` keeps sums from overflowing, `finite` also has no
# NaN or infinity, and `tame` is a normal distribution with at most some NaN.
Values = Literal["any", "summable", "finite", "tame"]

_Style: TypeAlias = "Callable[[np.random.Generator, tuple[int, ...], DType], Any]"


def _wide(rng: np.random.Generator, shape: tuple[int, ...], dtype: DType) -> Any:
    return rng.standard_normal(shape) * np.exp(rng.uniform(-3, 3, shape) * _reach(dtype))


def _reach(dtype: DType) -> int:
    return 1 if dtype in HALVES else 2


def _uniform(rng: np.random.Generator, shape: tuple[int, ...], dtype: DType, bound: int) -> Any:
    limits = np.iinfo(dtype)
    low, high = max(limits.min, -bound), min(limits.max, bound)
    return rng.integers(low, high, shape, dtype, endpoint=True)


FLOAT_STYLES: dict[str, _Style] = {
    "normal": lambda rng, shape, _: rng.standard_normal(shape),
    "spread": lambda rng, shape, _: 4 * rng.standard_normal(shape),
    "positive": lambda rng, shape, _: rng.uniform(0.05, 2, shape),
    "negative": lambda rng, shape, _: rng.uniform(-2, -0.05, shape),
    "ties": lambda rng, shape, _: rng.integers(-7, 8, shape) / 2,
    "faint": lambda rng, shape, _: rng.standard_normal(shape) / 128,
    "wide": _wide,
    "offset": lambda rng, shape, dtype: rng.standard_normal(shape) + 100 ** _reach(dtype),
    "sunken": lambda rng, shape, dtype: rng.standard_normal(shape) - 200,
}
INTEGER_STYLES: dict[str, _Style] = {
    "few": lambda rng, shape, dtype: _uniform(rng, shape, dtype, 4),
    "counts": lambda rng, shape, dtype: _uniform(rng, shape, dtype, 8 * dtype.itemsize + 2),
    "all": lambda rng, shape, dtype: _uniform(rng, shape, dtype, 2**64),
    "close": lambda rng, shape, dtype: np.iinfo(dtype).max - rng.integers(0, 9, shape, dtype),
    "odd": lambda rng, shape, dtype: _uniform(rng, shape, dtype, 1000) | 1,
}


def specials(dtype: DType, values: Values) -> Array:
    """The values at which implementations go wrong, as far as `values` admits them."""
    if dtype == BOOL:
        return np.array([False, True])
    if not is_float(dtype):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        powers = [2**n + d for n in (3, 4, 5, 6, 7, 8, 15, 24, 31, 32, 53) for d in (-1, 0, 1)]
        found = {low, low + 1, high - 1, high, -64, -7, -3, -2, -1, 0, 1, 2, 3, *powers}
        return np.array(sorted(n for n in found if low <= n <= high), dtype)
    info = float_info(dtype)
    ends = [float(n) for n in (info.smallest_subnormal, info.tiny / 4, info.tiny, info.max)]
    sizes = {
        "tame": [math.nan],
        "finite": [0.0],
        "summable": [math.nan, math.inf, 0.0],
        "any": [math.nan, math.inf, 0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 6.0, 20.0, 1e4, *ends],
    }[values]
    return np.array([sign * size for size in sizes for sign in (1, -1)], dtype)


def sweep(rng: np.random.Generator, dtype: DType) -> Array:
    """The special values, then every magnitude that the type has."""
    if not is_float(dtype):
        count = 2 if dtype == BOOL else 256
        bits = rng.integers(0, 2**64, 1024, np.uint64) >> rng.integers(0, 64, 1024, np.uint64)
        parts = [np.arange(count), bits, -bits]
    else:
        info = float_info(dtype)
        exponents = rng.uniform(info.minexp - info.nmant, info.maxexp - 1e-3, 1536)
        near = np.exp2(-np.arange(1.0, info.nmant + 2))
        whole = np.exp2(np.arange(min(65.0, info.maxexp)))
        sizes = [np.exp2(exponents), np.exp2(rng.uniform(-12, 14, 1024)), rng.uniform(0, 12, 1024)]
        sizes += [rng.uniform(12, 110, 256), np.log(float(info.max)) + np.linspace(-2, 2, 64)]
        sizes += [1 + near, 1 - near, 0.5 - near, whole, whole + 1, whole - 0.5]
        sizes += [np.arange(1, 33) * (math.pi / 2)]
        parts = [sign * size for size in sizes for sign in (1, -1)]
    return np.concatenate([specials(dtype, "any"), *(part.astype(dtype) for part in parts)])


def sprinkle(rng: np.random.Generator, data: Array, items: Array, count: int) -> None:
    """Puts some of `items` into `data`, often at its ends, where loops have their tails."""
    if data.size:
        places = rng.integers(0, data.size, count)
        places[0] = rng.choice([0, data.size - 1, places[0]])
        data.reshape(-1)[places] = rng.choice(items, count)
