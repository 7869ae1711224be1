"""Axes that only a run can tell. The rank of a result is fixed all the same; its sizes are not."""

from collections.abc import Sequence

import numpy as np

from nnhal import Value
from nnhal.adapter import Dim, Shape, product
from nnhal_onnx.builder import Builder


def spread(b: Builder, defaults: Value, axes: Value, values: Value) -> Value:
    """`defaults`, which has an element for each axis, with `values` at `axes`."""
    places = b.shaped(b.to(axes, np.int64), b.length(axes))
    return b.scatter_elements(defaults, places, b.to(values, defaults.dtype), axis=0)


def marks(b: Builder, axes: Value, rank: int) -> Value:
    """For each axis, whether it is one of `axes`."""
    ones = b.constant(np.ones(b.length(axes), np.int64))
    return b.equal(spread(b, b.constant(np.zeros(rank, np.int64)), axes, ones), 1)


def without(b: Builder, shape: Sequence[Dim], axes: Value) -> Shape:
    """`shape` without the sizes at `axes`."""
    dropped = b.to(marks(b, axes, len(shape)), np.int64)
    _, kept = b.top_k(dropped, axis=0, k=len(shape) - b.length(axes), largest=False)
    return b.dims(b.gather(b.shape_tensor(shape), kept, axis=0), 0)


def with_ones(b: Builder, shape: Sequence[Dim], axes: Value) -> Shape:
    """`shape` with a size of 1 at each of the result's `axes`."""
    added = marks(b, axes, len(shape) + b.length(axes))
    ordinals = b.cumulative(b.to(b.bitwise_not(added), np.int64), axis=0)
    return b.dims(b.gather(b.shape_tensor([1, *shape]), b.select(added, 0, ordinals), axis=0), 0)


def around(b: Builder, x: Value, axis: Value) -> Value:
    """`x` as `[before, along, after]`: its sizes before `axis`, at it and after it."""
    here = marks(b, axis, x.rank)
    ahead = b.equal(b.cumulative(b.to(here, np.int64), axis=0), 0)
    behind = b.bitwise_not(b.bitwise_or(ahead, here))
    parts = b.select(b.stack([ahead, here, behind], 0), b.shape_tensor(x.shape), 1)
    return b.reshape(x, shape=b.dims(b.reduce_prod(parts, axes=[1]), 0))


def to_rows(b: Builder, x: Value, axes: Value) -> Value:
    """`x` as a matrix whose rows run along `axes`, and whose columns along the others."""
    chosen, sizes = marks(b, axes, x.rank), b.shape_tensor(x.shape)
    kept, reduced = b.dims(b.select(chosen, 1, sizes), 0), b.dims(b.select(chosen, sizes, 1), 0)
    x = b.shaped(x, 1, 1, product(x.shape))
    # One axis at a time leaves the rest for its group, so that the rank stays small.
    for axis in range(len(kept)):
        rows, columns, _ = x.shape
        rest = product(kept[axis + 1 :]) * product(reduced[axis + 1 :])
        split = b.reshape(x, shape=(rows, columns, kept[axis], reduced[axis] * rest))
        moved = b.transpose(split, perm=(0, 2, 1, 3))
        x = b.reshape(moved, shape=(rows * kept[axis], columns * reduced[axis], rest))
    return b.reshape(x, shape=x.shape[:2])
