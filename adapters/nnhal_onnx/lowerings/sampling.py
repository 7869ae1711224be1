"""Reading images at positions that are data."""

from nnhal import Value
from nnhal.adapter import lowerings
from nnhal_onnx.builder import Builder, choose
from nnhal_onnx.lowerings.convolution import geometry, kernel_of
from nnhal_onnx.registry import lowers

_PADDINGS = {name: name for name in ("zeros", "border", "reflection")}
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
    mode, padding = choose("mode", mode, _MODES), choose("padding_mode", padding_mode, _PADDINGS)
    return lowerings.grid_sample(b, x, grid, mode, padding, bool(align_corners))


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
