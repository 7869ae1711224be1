"""Contents with a structure, which drivers take for something else or have shortcuts for.

Random data has no outlier, no order and no runs, and is never almost a constant. The patterns for
sums keep rounding errors independent, as the tolerances assume.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from nnhal.graph.types import FLOAT16, Array, DType, float_info

# It gets plain random data with at least one axis and one element, which it may change.
Pattern: TypeAlias = "Callable[[np.random.Generator, Array, DType], Array]"


def _axis(rng: np.random.Generator, data: Array) -> int:
    return int(rng.choice([data.ndim - 1, *range(data.ndim)]))


def _along_an_axis(rng: np.random.Generator, data: Array, low: float, high: float) -> Array:
    axis = _axis(rng, data)
    return rng.uniform(low, high, [n if i == axis else 1 for i, n in enumerate(data.shape)])


def _place(rng: np.random.Generator, data: Array) -> int:
    return int(rng.choice([data.size - 1, *rng.integers(0, data.size, 2)]))


def _reach(dtype: DType) -> int:
    """The powers of two by which data may move, so that its squares still fit float32."""
    return 9 if dtype == FLOAT16 else 30


def spike(rng: np.random.Generator, data: Array, dtype: DType) -> Array:
    data.flat[_place(rng, data)] = rng.choice([1, 1, -1]) * 1.3 * 2 ** (_reach(dtype) // 2 + 5)
    return data


def uneven(rng: np.random.Generator, data: Array, dtype: DType) -> Array:
    """Rows or channels of very different magnitudes."""
    return np.asarray(data * np.exp2(_along_an_axis(rng, data, -0.5, 0.2) * _reach(dtype)))


def levels(rng: np.random.Generator, data: Array, _: DType) -> Array:
    return np.asarray(data + _along_an_axis(rng, data, 0, 150) * rng.choice([1, -1]))


def huge(rng: np.random.Generator, data: Array, dtype: DType) -> Array:
    return np.asarray(data * np.exp2(rng.uniform(0.6, 1) * _reach(dtype)))


def tiny(rng: np.random.Generator, data: Array, dtype: DType) -> Array:
    return np.asarray(data / np.exp2(rng.uniform(0.6, 1) * _reach(dtype)))


def close(rng: np.random.Generator, data: Array, dtype: DType) -> Array:
    """Numbers that differ only in their last bits."""
    steps = rng.integers(-20, 21, data.shape) * float(float_info(dtype).eps)
    return np.asarray(rng.choice([1, -1, 0.5, 3]) * (1 + steps))


def ordered(rng: np.random.Generator, data: Array, _: DType) -> Array:
    axis = _axis(rng, data)
    if data.dtype.kind == "f":
        data = np.abs(data) * rng.choice([1, 40, -1, -40])
    rising = np.sort(data, axis)
    return rising if rng.random() < 0.6 else np.flip(rising, axis)


def sparse(rng: np.random.Generator, data: Array, _: DType) -> Array:
    return np.asarray(data * (rng.random(data.shape) < rng.choice([0.03, 0.15, 0.5])))


def hollow(rng: np.random.Generator, data: Array, _: DType) -> Array:
    """Whole rows or channels of zeros: scattered, or all up to some index."""
    kept = _along_an_axis(rng, data, 0, 1)
    if rng.random() < 0.5:
        kept = np.sort(kept, None).reshape(kept.shape)
    return np.asarray(data * (kept > 0.6))


def flat(rng: np.random.Generator, data: Array, _: DType) -> Array:
    return np.full(data.shape, rng.choice([1, 1, 0, 2, -1])).astype(data.dtype)


def almost_flat(rng: np.random.Generator, data: Array, dtype: DType) -> Array:
    data, place = flat(rng, data, dtype), _place(rng, data)
    data.flat[place] = not data.flat[place] if data.dtype == np.bool_ else 3
    return data


def halves(rng: np.random.Generator, data: Array, dtype: DType) -> Array:
    """Integers that agree in their upper or their lower half, and carry between the two."""
    bits = 4 * dtype.itemsize
    parts = np.array([0, 1, 2 ** (bits - 1) - 1, 2 ** (bits - 1), 2**bits - 1], np.uint64)
    high, low = rng.choice(parts, (2, *data.shape))
    return np.asarray((high << np.uint64(bits) | low).astype(dtype))


def powers(rng: np.random.Generator, data: Array, dtype: DType) -> Array:
    return np.asarray((1 << rng.integers(0, 8 * dtype.itemsize - 1, data.shape)).astype(dtype))


def triangle(rng: np.random.Generator, data: Array, _: DType) -> Array:
    """A causal mask, or one that is nearly so."""
    rows, columns = (1, *data.shape)[-2:]
    data[...] = np.tri(rows, columns, rng.choice([0, 0, 1, columns - rows]), np.bool_)
    data.flat[_place(rng, data)] ^= rng.random() < 0.6
    return data


def consecutive(rng: np.random.Generator, indices: Array, size: int) -> Array:
    """Indices below `size` that are a range, or look like one from its ends."""
    run = (np.arange(indices.size) + rng.integers(0, max(size - indices.size, 0) + 1)) % size
    if rng.random() < 0.6:
        rng.shuffle(run[1:-1])
    return np.asarray(run.reshape(indices.shape))


def runs(rng: np.random.Generator, data: Array, items: Array, levels: bool) -> None:
    """Gives each row along the longest axis whole blocks of one of `items`.

    With `levels`, some rows have blocks of another level or magnitude instead.
    """
    rows = np.moveaxis(data, int(np.argmax(data.shape)), -1)
    size = rows.shape[-1]
    first, last = slice(size - 3), slice(3, None)
    spans = first, slice(size * 2 // 3 + 1), last, slice(size // 4, size * 3 // 4), slice(size // 9)
    for turn, index in enumerate(np.ndindex(rows.shape[:-1])):
        span = spans[rng.integers(len(spans)) if turn else rng.integers(2)]
        if levels and turn % 2:
            factor, offset = ((1, 100), (1, -100), (32, 0), (1 / 32, 0))[rng.integers(4)]
            rows[index][span] = rows[index][span] * factor + offset
        else:
            rows[index][span] = items[
                0 if not turn and rng.random() < 0.6 else rng.integers(len(items))
            ]


def near_ends(indices: Array, sizes: Array) -> Array:
    """With every other index among the last of its axis, where a narrow counter has wrapped."""
    ends = np.maximum(sizes - 1 - np.abs(indices) % 2, 0) - sizes * (indices < 0)
    rows = np.arange(indices.size).reshape(indices.shape) // sizes.size
    return np.where(rows % 2, indices, ends)


FLAGS: tuple[Pattern, ...] = (almost_flat, flat, triangle, triangle, ordered, hollow)
INTEGERS: tuple[Pattern, ...] = (almost_flat, flat, ordered, sparse, halves, halves, powers)
QUANTIZED: tuple[Pattern, ...] = (almost_flat, flat, ordered, sparse, hollow, huge, tiny)
SUMMABLE: tuple[Pattern, ...] = (*QUANTIZED, ordered, spike, spike, uneven, levels, huge)
FLOATS: tuple[Pattern, ...] = (*SUMMABLE, close, close)
WEIGHTS: tuple[Pattern, ...] = (sparse, hollow, almost_flat, uneven, uneven, spike, huge, tiny)
PARAMETERS: tuple[Pattern, ...] = (almost_flat, almost_flat, flat, sparse)
