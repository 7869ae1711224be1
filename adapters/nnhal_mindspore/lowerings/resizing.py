"""Interpolation."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from nnhal import Value
from nnhal.adapter import Dim, is_float, lowerings
from nnhal_mindspore.lowerings.registry import lowers
from nnhal_mindspore.lowerings.site import Site, named, require
from nnhal_mindspore.lowerings.windows import channels_last, per_axis


def _resized(b: Site, x: Value, shape: Sequence[Dim], **attributes: Any) -> Value:
    real = x if is_float(x.dtype) else b.to(x, np.float32)
    return channels_last(b, real, len(shape), partial(b.resize, shape=shape, **attributes))


def _resize(
    mode: str,
    b: Site,
    x: Value,
    size: Sequence[Dim],
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    """As in TensorFlow."""
    kind = lowerings.resize_coordinates(align_corners, half_pixel_centers)
    rounding = "floor" if kind == "asymmetric" else "half_up"
    return _resized(b, x, size, mode=mode, coordinates=kind, rounding=rounding)


lowers("ResizeNearestNeighbor ResizeNearestNeighborV2")(partial(_resize, "nearest"))
lowers("ResizeBilinear ResizeBilinearV2")(partial(_resize, "linear"))


@lowers("ResizeBicubic")
def resize_bicubic(
    b: Site, x: Value, size: Value, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    flags = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
    return channels_last(b, x, 2, lambda x: lowerings.resize_bicubic(b, x, size, **flags))


@lowers("ResizeLinear1D")
def resize_line(b: Site, x: Value, size: Dim, coordinate_transformation_mode: Any) -> Value:
    kind = named(coordinate_transformation_mode, "asymmetric", "align_corners", "half_pixel")
    return _resized(b, x, [size], mode="linear", coordinates=kind)


def _upsample(
    mode: str,
    b: Site,
    x: Value,
    output_size: Sequence[Dim] | None = None,
    scales: Sequence[float] | None = None,
    align_corners: bool = False,
) -> Value:
    """As in PyTorch: a given scale decides the positions, also where the size is rounded down."""
    require(output_size or scales, "it has neither sizes nor scales")
    factors = [] if output_size else per_axis(scales or [], x.rank - 2)
    exact = (Fraction(factor).limit_denominator(1 << 16) for factor in factors)
    scaled = [n * f.numerator // f.denominator for n, f in zip(x.shape[2:], exact, strict=False)]
    steps = [] if align_corners else [1 / factor for factor in factors]
    kind = "asymmetric" if mode == "nearest" else "align_corners" if align_corners else "half_pixel"
    shape = per_axis(output_size, x.rank - 2) if output_size else scaled
    return _resized(b, x, shape, mode=mode, coordinates=kind, rounding="floor", steps=steps)


lowers("UpsampleNearest1D UpsampleNearest2D UpsampleNearest3D")(partial(_upsample, "nearest"))
lowers("UpsampleLinear1D UpsampleBilinear2D UpsampleTrilinear3D")(partial(_upsample, "linear"))
lowers("UpsampleBicubic2D")(partial(_upsample, "cubic"))


@lowers("GridSampler2D GridSampler3D")
def grid_sample(
    b: Site, x: Value, grid: Value, interpolation_mode: Any, padding_mode: Any, align_corners: bool
) -> Value:
    mode = named(interpolation_mode, "bilinear", "nearest", "bicubic").removeprefix("bi")
    padding = named(padding_mode, "zeros", "border", "reflection")
    return lowerings.grid_sample(b, x, grid, mode, padding, align_corners)
