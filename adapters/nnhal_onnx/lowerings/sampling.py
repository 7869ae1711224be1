"""Reading images at positions that are data."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from nnhal import Value
from nnhal.adapter import Dim, lowerings
from nnhal_onnx.builder import Builder, choose, require
from nnhal_onnx.lowerings.convolution import geometry, kernel_of
from nnhal_onnx.lowerings.resampling import kernel
from nnhal_onnx.registry import lowers


def _taps(b: Builder, at: Value, mode: str) -> lowerings.Taps:
    if mode == "nearest":
        return [(b.round(at), b.constant(1, at.dtype))]
    if mode == "linear":
        return lowerings.linear_taps(b, at)
    base = b.floor(at)
    fraction = b.sub(at, base)
    return [(b.add(base, k), kernel(b, b.sub(fraction, k), -0.75)) for k in (-1, 0, 1, 2)]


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
    result = reduce(b.add, lowerings.weighted_neighbours(b, b.to(x, wide), images, axes))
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
    modes = {None: b.site.version >= 16, "half_pixel": True, "output_half_pixel": False}
    aligned = choose("coordinate_transformation_mode", coordinate_transformation_mode, modes)
    average = choose("mode", mode, {"avg": True, "max": False})
    size = output_height, output_width
    return lowerings.roi_align(
        b, x, rois, images, size, spatial_scale, sampling_ratio, aligned, average
    )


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
    moves = geometry(x, kernel_of(weights, kernel_shape), "NOTSET", pads, strides, dilations)
    return lowerings.deform_conv(
        b,
        x,
        weights,
        offsets,
        bias,
        mask,
        strides=moves.strides,
        before=moves.before,
        dilations=moves.dilations,
        groups=group,
        offset_groups=offset_group,
    )
