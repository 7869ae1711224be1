"""Resizing and cropping of `[N, H, W, C]` images. Positions are float32, as in TensorFlow."""

from collections.abc import Callable

from nnhal import Value
from nnhal.adapter import lowerings as shared
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.lowerings.registry import lowers

lowers("ResizeNearestNeighbor")(shared.resize_nearest)
lowers("ResizeBicubic")(shared.resize_bicubic)
lowers("ResizeArea")(shared.resize_area)
lowers("ScaleAndTranslate")(shared.scale_and_translate)


@lowers("ResizeBilinear")
def resize_bilinear(
    b: GraphBuilder, x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    return b.resize(
        b.to(x, "float32"),
        shape=b.dims(size, min=1),
        mode="linear",
        coordinates=shared.resize_coordinates(align_corners, half_pixel_centers),
    )


@lowers("CropAndResize")
def crop_and_resize(
    b: GraphBuilder,
    x: Value,
    boxes: Value,
    image_indices: Value,
    size: Value,
    *,
    method: str,
    extrapolation_value: float,
) -> Value:
    n, h, w, c = x.shape
    pixels = b.reshape(b.to(x, "float32"), shape=[n * h * w, c])
    positions, inside = [], []
    for axis, (old, new) in enumerate(
        zip((h, w), shared.numbers(b, size, "crop size"), strict=True)
    ):
        low, high = (b.narrow(boxes, 1, axis + corner, 1) for corner in (0, 2))
        if new == 1:
            position = b.mul(b.mul(b.add(low, high), 0.5), old - 1)
        else:
            step = b.div(b.mul(b.sub(high, low), old - 1), new - 1)
            position = b.add(b.mul(low, old - 1), b.mul(b.arange(new, "float32"), step))
        position = b.unsqueeze(position, 2 - axis)
        inside.append(b.bitwise_and(b.less_equal(0, position), b.less_equal(position, old - 1)))
        positions.append(b.select(inside[-1], position, 0))
    first_row = b.mul(b.unsqueeze(image_indices, 1, 2), h)

    def read(row: Value, column: Value) -> Value:
        rows = b.add(first_row, b.cast(row, dtype="int32"))
        places = b.add(b.mul(rows, w), b.cast(column, dtype="int32"))
        return b.gather(pixels, places, axis=0, wrap_negative=False)

    def blend(position: Value, at: Callable[[Value], Value]) -> Value:
        if method == "nearest":
            return at(b.floor(b.add(position, 0.5)))
        first, second = at(b.floor(position)), at(b.ceil(position))
        fraction = b.unsqueeze(b.sub(position, b.floor(position)), -1)
        return b.add(first, b.mul(b.sub(second, first), fraction))

    y = blend(positions[0], lambda row: blend(positions[1], lambda column: read(row, column)))
    return b.select(b.unsqueeze(b.bitwise_and(*inside), -1), y, extrapolation_value)


@lowers("AdjustContrastv2")
def adjust_contrast(b: GraphBuilder, x: Value, factor: Value) -> Value:
    mean = b.reduce_mean(x, axes=[-3, -2], keep_dims=True)
    return b.add(b.mul(b.sub(x, mean), b.to(factor, x.dtype)), mean)
