"""Reading images at positions that are data. Images are channels-first."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from nnhal.adapter.lowerings.resampling import keys_cubic
from nnhal.graph import limits
from nnhal.graph.dims import Dim, product
from nnhal.graph.nodes import Value
from nnhal.model.builder import Builder
from nnhal.ops.checks import require

# Along one axis: the places to read, as floats, each with its weight.
Taps: TypeAlias = list[tuple[Value, Value]]


def linear_taps(b: Builder, at: Value) -> Taps:
    base = b.floor(at)
    fraction = b.sub(at, base)
    return [(base, b.sub(1, fraction)), (b.add(base, 1), fraction)]


def weighted_neighbours(
    b: Builder, x: Value, images: Value, axes: Sequence[Taps]
) -> Iterator[Value]:
    """Each weighted neighbour `[..., C]` from `x[N, C, spatial...]`, with 0 outside the image.

    `images` indexes the first axis, and broadcasts with the places.
    """
    x = b.move_axis(x, 1, -1)
    pixels = product(x.shape[:-1])
    # Places outside the image read one more row, of zeros.
    rows = b.pad(b.as_shape(x, (pixels, x.shape[-1])), before=(0, 0), after=(1, 0))
    limits.ENTRIES.check(math.prod(map(len, axes)), "its window")
    for taps in itertools.product(*axes):
        row, inside = images, b.constant(True)
        for (place, _), size in zip(taps, x.shape[1:-1], strict=True):
            valid = b.within(place, 0, size - 1)
            row = b.add(b.mul(row, size), b.to(b.select(valid, place, 0), np.int64))
            inside = b.bitwise_and(inside, valid)
        weight = reduce(b.mul, (weight for _, weight in taps))
        found = b.gather(rows, b.select(inside, row, pixels), axis=0, wrap_negative=False)
        yield b.mul(found, b.unsqueeze(weight, -1))


def _taps(b: Builder, at: Value, mode: str) -> Taps:
    if mode == "nearest":
        return [(b.round(at), b.constant(1, at.dtype))]
    if mode == "linear":
        return linear_taps(b, at)
    base = b.floor(at)
    fraction = b.sub(at, base)
    return [
        (b.add(base, k), keys_cubic(b, b.abs(b.sub(fraction, k)), -0.75)) for k in (-1, 0, 1, 2)
    ]


def _reflected(b: Builder, at: Value, size: Dim, aligned: bool) -> Value:
    low, span = (0.0, size - 1) if aligned else (-0.5, size)
    period = b.maximum(b.scalar(2 * span, at.dtype), 1)
    folded = b.mod(b.sub(at, low), period)
    return b.between(b.add(b.minimum(folded, b.sub(period, folded)), low), 0, size - 1)


_PADDINGS: dict[str, Callable[[Builder, Value, Dim, bool], Value]] = {
    "zeros": lambda b, at, size, _: at,
    "border": lambda b, at, size, _: b.between(at, 0, size - 1),
    "reflection": _reflected,
}


def grid_sample(b: Builder, x: Value, grid: Value, mode: str, padding: str, aligned: bool) -> Value:
    """As PyTorch's. `mode` is nearest, linear or cubic; `padding` zeros, border or reflection."""
    require(grid.rank == x.rank and grid.shape[-1] == x.rank - 2, "the grid does not fit the input")
    wide, pad = np.result_type(x.dtype, grid.dtype, np.float32), _PADDINGS[padding]
    axes = []
    for i, size in enumerate(x.shape[2:]):
        # The grid lists its coordinates from the last axis to the first.
        unit = b.add(b.to(b.pick(grid, -1, x.rank - 3 - i), wide), 1)
        at = (
            b.mul(b.mul(unit, 0.5), size - 1)
            if aligned
            else b.mul(b.sub(b.mul(unit, size), 1), 0.5)
        )
        if mode == "cubic":
            axes.append([(pad(b, place, size, aligned), w) for place, w in _taps(b, at, mode)])
        else:
            axes.append(_taps(b, pad(b, at, size, aligned), mode))
    images = b.along(b.arange(x.shape[0]), 0, grid.rank - 1)
    result = reduce(b.add, weighted_neighbours(b, b.to(x, wide), images, axes))
    return b.move_axis(b.to(result, x.dtype), -1, 1)


def roi_align(
    b: Builder,
    x: Value,
    regions: Value,
    images: Value,
    size: Sequence[Dim],
    scale: float,
    sampling_ratio: int,
    aligned: bool,
    average: bool = True,
) -> Value:
    """Pools each of the `regions`, `(x, y, x, y)` in one of the `images`, to `size`."""
    wide = np.result_type(x.dtype, np.float32)
    corners = b.sub(b.mul(b.to(regions, wide), scale), 0.5 * aligned)
    # Samples lie along `[region, row, sample in it, column, sample in it]`.
    axes, used, counts = [], b.constant(True), b.constant(1, wide)
    for i, bins in enumerate(size):
        start, end = (b.along(b.pick(corners, 1, k - i), 0, 5) for k in (1, 3))
        extent = b.div(b.sub(end, start) if aligned else b.maximum(b.sub(end, start), 1), bins)
        samples = b.constant(sampling_ratio, wide) if sampling_ratio > 0 else b.ceil(extent)
        # Every region gets as many samples as the largest needs, and ignores its surplus.
        needed = b.maximum(b.reduce_max(samples, axes=range(samples.rank)), 1)
        (most,) = b.dims(b.to(needed, np.int64), min=1)
        ordinals = b.along(b.arange(most, wide), 2 + 2 * i, 5)
        at = b.add(start, b.mul(b.along(b.arange(bins, wide), 1 + 2 * i, 5), extent))
        at = b.add(at, b.div(b.mul(b.add(ordinals, 0.5), extent), b.maximum(samples, 1)))
        length = x.shape[2 + i]
        near = b.select(b.within(at, -1, length), b.between(at, 0, length - 1), -2)
        axes.append(linear_taps(b, near))
        used = b.bitwise_and(used, b.less(ordinals, samples))
        counts = b.mul(counts, b.maximum(samples, 1))
    terms = weighted_neighbours(b, b.to(x, wide), b.along(images, 0, 5), axes)
    used = b.unsqueeze(used, -1)
    if average:
        shares = b.div(reduce(b.add, terms), b.unsqueeze(counts, -1))
        result = b.reduce_sum(b.select(used, shares, 0), axes=[2, 4])
    else:
        result = b.reduce_max(b.select(used, reduce(b.maximum, terms), -np.inf), axes=[2, 4])
        result = b.select(b.reduce_max(used, axes=[2, 4]), result, 0)
    return b.move_axis(b.to(result, x.dtype), -1, 1)


def deform_conv(
    b: Builder,
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None,
    mask: Value | None,
    *,
    strides: Sequence[int],
    before: Sequence[Dim],
    dilations: Sequence[int],
    groups: int,
    offset_groups: int,
) -> Value:
    """A convolution whose taps are moved by `offsets` and scaled by `mask`, at each position."""
    (batch, channels, *spatial), window, outputs = x.shape, weights.shape[2:], offsets.shape[2:]
    wide, count, rank = np.result_type(x.dtype, np.float32), batch * offset_groups, len(window)
    # Each group of offsets is an image of its own, read at `[image, taps..., outputs...]`.
    offsets = b.as_shape(b.to(offsets, wide), (count, *window, rank, *outputs))
    axes = []
    for i in range(rank):
        taps = b.along(b.mul(b.arange(window[i], wide), dilations[i]), 1 + i, 1 + 2 * rank)
        origins = b.sub(b.mul(b.arange(outputs[i], wide), strides[i]), before[i])
        grid = b.add(taps, b.along(origins, 1 + rank + i, 1 + 2 * rank))
        axes.append(linear_taps(b, b.add(grid, b.pick(offsets, 1 + rank, i))))
    split = b.as_shape(b.to(x, wide), (count, channels // offset_groups, *spatial))
    images = b.along(b.arange(count), 0, 1 + 2 * rank)
    read = reduce(b.add, weighted_neighbours(b, split, images, axes))
    if mask is not None:
        read = b.mul(read, b.as_shape(b.to(mask, wide), (count, *window, *outputs, 1)))
    depth = channels // groups * product(window)
    columns = b.as_shape(b.move_axis(read, -1, 1), (batch, groups, depth, product(outputs)))
    filters = b.as_shape(weights, (groups, weights.shape[0] // groups, depth))
    result = b.mat_mul(filters, b.to(columns, x.dtype))
    result = b.as_shape(result, (batch, weights.shape[0], *outputs))
    return result if bias is None else b.add(result, b.along(bias, 1, x.rank))
