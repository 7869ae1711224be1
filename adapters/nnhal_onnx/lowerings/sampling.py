"""Reading images at positions that are data."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from nnhal import Value
from nnhal.adapter import Dim, limits, product
from nnhal_onnx.builder import Builder, choose, require
from nnhal_onnx.lowerings.convolution import geometry, kernel_of
from nnhal_onnx.lowerings.resampling import kernel
from nnhal_onnx.registry import lowers

# Along one axis: the places to read, as floats, each with its weight.
_Taps: TypeAlias = list[tuple[Value, Value]]


def _taps(b: Builder, at: Value, mode: str) -> _Taps:
    if mode == "nearest":
        return [(b.round(at), b.constant(1, at.dtype))]
    offsets, cubic_a = ((-1, 0, 1, 2), -0.75) if mode == "cubic" else ((0, 1), None)
    base = b.floor(at)
    fraction = b.sub(at, base)
    return [(b.add(base, k), kernel(b, b.sub(fraction, k), cubic_a)) for k in offsets]


def _terms(b: Builder, x: Value, images: Value, axes: Sequence[_Taps]) -> Iterator[Value]:
    """Each weighted neighbour `[..., C]` from `x[N, spatial..., C]`, with 0 outside the image.

    `images` indexes the first axis, and broadcasts with the places.
    """
    rows = b.shaped(x, product(x.shape[:-1]), x.shape[-1])
    limits.ENTRIES.check(math.prod(map(len, axes)), "its window")
    for taps in itertools.product(*axes):
        row, inside = images, b.constant(True)
        for (place, _), size in zip(taps, x.shape[1:-1], strict=True):
            valid = b.within(place, 0, size - 1)
            row = b.add(b.mul(row, size), b.to(b.select(valid, place, 0), np.int64))
            inside = b.bitwise_and(inside, valid)
        weight = reduce(b.mul, (weight for _, weight in taps))
        found = b.gather(rows, row, axis=0, wrap_negative=False)
        yield b.mul(b.select(b.unsqueeze(inside, -1), found, 0), b.unsqueeze(weight, -1))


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
_MODES = {"nearest": "nearest"} | {p + m: m for m in ("linear", "cubic") for p in ("", "bi")}


@lowers("GridSample")
def grid_sample(
    b: Builder,
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    require(grid.rank == x.rank and grid.shape[-1] == x.rank - 2, "the grid does not fit the input")
    mode, pad = choose("mode", mode, _MODES), choose("padding_mode", padding_mode, _PADDINGS)
    wide, aligned = np.result_type(x.dtype, grid.dtype, np.float32), bool(align_corners)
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
    result = reduce(b.add, _terms(b, b.to(b.move_axis(x, 1, -1), wide), images, axes))
    return b.move_axis(b.to(result, x.dtype), -1, 1)


@lowers("RoiAlign")
def roi_align(
    b: Builder,
    x: Value,
    rois: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    shifts = {None: 0.5 * (b.site.version >= 16), "half_pixel": 0.5, "output_half_pixel": 0.0}
    shift = choose("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    average = choose("mode", mode, {"avg": True, "max": False})
    wide = np.result_type(x.dtype, np.float32)
    corners = b.sub(b.mul(b.to(rois, wide), spatial_scale), shift)
    # Samples lie along `[region, row, sample in it, column, sample in it]`.
    axes, used, counts = [], b.constant(True), b.constant(1, wide)
    for i, bins in enumerate((output_height, output_width)):
        start, end = (b.along(b.pick(corners, 1, k - i), 0, 5) for k in (1, 3))
        extent = b.div(b.sub(end, start) if shift else b.maximum(b.sub(end, start), 1), bins)
        samples = b.constant(sampling_ratio, wide) if sampling_ratio > 0 else b.ceil(extent)
        # Every region gets as many samples as the largest needs, and ignores its surplus.
        most = b.size(b.maximum(b.reduce_max(samples, axes=range(samples.rank)), 1), 1)
        ordinals = b.along(b.arange(most, wide), 2 + 2 * i, 5)
        at = b.add(start, b.mul(b.along(b.arange(bins, wide), 1 + 2 * i, 5), extent))
        at = b.add(at, b.div(b.mul(b.add(ordinals, 0.5), extent), b.maximum(samples, 1)))
        size = x.shape[2 + i]
        near = b.select(b.within(at, -1, size), b.between(at, 0, size - 1), -2)
        axes.append(_taps(b, near, "linear"))
        used = b.bitwise_and(used, b.less(ordinals, samples))
        counts = b.mul(counts, b.maximum(samples, 1))
    terms = _terms(b, b.to(b.move_axis(x, 1, -1), wide), b.along(images, 0, 5), axes)
    used = b.unsqueeze(used, -1)
    if average:
        shares = b.div(reduce(b.add, terms), b.unsqueeze(counts, -1))
        result = b.reduce_sum(b.select(used, shares, 0), axes=[2, 4])
    else:
        result = b.reduce_max(b.select(used, reduce(b.maximum, terms), -np.inf), axes=[2, 4])
        result = b.select(b.reduce_max(used, axes=[2, 4]), result, 0)
    return b.move_axis(b.to(result, x.dtype), -1, 1)


@lowers("DeformConv")
def deform_conv(
    b: Builder,
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    offset_group: int = 1,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    window = kernel_of(weights, kernel_shape)
    moves = geometry(x, window, "NOTSET", pads, strides, dilations)
    (batch, channels, *spatial), outputs, rank = x.shape, offsets.shape[2:], len(window)
    wide, count = np.result_type(x.dtype, np.float32), batch * offset_group
    # Each group of offsets is an image of its own, read at `[image, taps..., outputs...]`.
    offsets = b.shaped(b.to(offsets, wide), count, *window, rank, *outputs)
    axes = []
    for i in range(rank):
        taps = b.along(b.mul(b.arange(window[i], wide), moves.dilations[i]), 1 + i, 1 + 2 * rank)
        origins = b.sub(b.mul(b.arange(outputs[i], wide), moves.strides[i]), moves.before[i])
        grid = b.add(taps, b.along(origins, 1 + rank + i, 1 + 2 * rank))
        axes.append(_taps(b, b.add(grid, b.pick(offsets, 1 + rank, i)), "linear"))
    split = b.move_axis(b.shaped(b.to(x, wide), count, channels // offset_group, *spatial), 1, -1)
    read = reduce(b.add, _terms(b, split, b.along(b.arange(count), 0, 1 + 2 * rank), axes))
    if mask is not None:
        read = b.mul(read, b.shaped(b.to(mask, wide), count, *window, *outputs, 1))
    depth = channels // group * product(window)
    columns = b.shaped(b.move_axis(read, -1, 1), batch, group, depth, product(outputs))
    filters = b.shaped(weights, group, weights.shape[0] // group, depth)
    result = b.shaped(b.mat_mul(filters, b.to(columns, x.dtype)), batch, weights.shape[0], *outputs)
    return result if bias is None else b.add(result, b.along(bias, 1, x.rank))
