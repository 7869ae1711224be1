"""Resizing and cropping of `[N, H, W, C]` images. Positions are float32, as in TensorFlow."""

import math
from collections.abc import Callable
from functools import reduce

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim, einsum, maximum
from nnhal.adapter import lowerings as shared
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.lowerings.registry import lowers

# TensorFlow looks bicubic weights up in a table with this many steps between two pixels.
_BICUBIC_STEPS = 1024


lowers("ResizeNearestNeighbor")(shared.resize_nearest)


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


def _resample(b: GraphBuilder, x: Value, rows: Value, columns: Value) -> Value:
    """`x` times a matrix of weights `[new size, size]` along each axis."""
    x = einsum(b, "nhwc,yh->nywc", b.to(x, "float32"), rows)
    return einsum(b, "nywc,xw->nyxc", x, columns)


def _column(b: GraphBuilder, count: Dim) -> Value:
    return b.unsqueeze(b.arange(count, "float32"), 1)


def _ratio(b: GraphBuilder, size: Dim, count: Dim) -> Value:
    return b.div(b.scalar(size, "float32"), b.scalar(count, "float32"))


def _normalized(b: GraphBuilder, weights: Value) -> Value:
    total = b.reduce_sum(weights, axes=[1], keep_dims=True)
    return b.select(b.less(b.abs(total), 1e-35), weights, b.div(weights, total))


def _piecewise_cubic(b: GraphBuilder, d: Value, near: list[float], far: list[float]) -> Value:
    def polynomial(factors: list[float]) -> Value:
        start = b.constant(factors[0], "float32")
        return reduce(lambda total, factor: b.add(b.mul(total, d), factor), factors[1:], start)

    return b.select(b.less(d, 1), polynomial(near), b.select(b.less(d, 2), polynomial(far), 0))


def _keys(b: GraphBuilder, d: Value, a: float = -0.5) -> Value:
    return _piecewise_cubic(b, d, [a + 2, -a - 3, 0, 1], [a, -5 * a, 8 * a, -4 * a])


def _lanczos(radius: int) -> Callable[[GraphBuilder, Value], Value]:
    def kernel(b: GraphBuilder, d: Value) -> Value:
        angle = b.mul(d, math.pi)
        waves = b.mul(b.mul(b.sin(angle), b.sin(b.div(angle, radius))), radius)
        inside = b.select(b.less_equal(d, 1e-3), 1, b.div(waves, b.mul(angle, angle)))
        return b.select(b.less(radius, d), 0, inside)

    return kernel


# Each gives the weight of a pixel at a distance.
_KERNELS: dict[str, Callable[[GraphBuilder, Value], Value]] = {
    "box": lambda b, d: b.mul(b.add(b.sign(b.sub(0.5, d)), 1), 0.5),
    "gaussian": lambda b, d: b.select(b.less(d, 1.5), b.exp(b.mul(b.mul(d, d), -2)), 0),
    "keyscubic": _keys,
    "lanczos1": _lanczos(1),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
    "mitchellcubic": lambda b, d: _piecewise_cubic(
        b, d, [7 / 6, -2, 0, 8 / 9], [-7 / 18, 2, -10 / 3, 16 / 9]
    ),
    "triangle": lambda b, d: b.clamp(b.sub(1, d), low=0),
}


@lowers("ResizeBicubic")
def resize_bicubic(
    b: GraphBuilder, x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    """With half-pixel centres, taps outside the image are left out; else they read its edge."""
    margin, half = (0, 0.5) if half_pixel_centers else (2, 0.0)

    def weights(old: Dim, new: Dim) -> Value:
        step = _ratio(b, old - 1, maximum(new - 1, 1)) if align_corners else _ratio(b, old, new)
        position = b.sub(b.mul(b.add(_column(b, new), half), step), half)
        position = b.div(b.round(b.mul(position, _BICUBIC_STEPS)), _BICUBIC_STEPS)
        distance = b.abs(b.sub(position, b.sub(b.arange(old + 2 * margin, "float32"), margin)))
        return _normalized(b, _keys(b, distance)) if half else _keys(b, distance, -0.75)

    rows, columns = map(weights, x.shape[1:3], b.dims(size, min=1))
    around = [0, margin, margin, 0]
    return _resample(b, b.pad(x, before=around, after=around, mode="edge"), rows, columns)


@lowers("ResizeArea")
def resize_area(b: GraphBuilder, x: Value, size: Value) -> Value:
    def weights(old: Dim, new: Dim) -> Value:
        step, cells, pixels = _ratio(b, old, new), _column(b, new), b.arange(old, "float32")
        start = b.maximum(b.mul(cells, step), pixels)
        end = b.minimum(b.mul(b.add(cells, 1), step), b.add(pixels, 1))
        return b.div(b.clamp(b.sub(end, start), low=0), step)

    rows, columns = map(weights, x.shape[1:3], b.dims(size, min=1))
    return _resample(b, x, rows, columns)


@lowers("ScaleAndTranslate")
def scale_and_translate(
    b: GraphBuilder,
    x: Value,
    size: Value,
    scale: Value,
    translation: Value,
    *,
    kernel_type: str,
    antialias: bool,
) -> Value:
    if kernel_type not in _KERNELS:
        raise UnsupportedError(f"kernel_type={kernel_type} is not supported")

    def weights(axis: int, old: Dim, new: Dim) -> Value:
        step = b.div(1, b.narrow(scale, 0, axis, 1))
        shift = b.mul(step, b.narrow(translation, 0, axis, 1))
        centre = b.sub(b.mul(b.add(_column(b, new), 0.5), step), shift)
        distance = b.abs(b.sub(b.add(b.arange(old, "float32"), 0.5), centre))
        distance = b.mul(distance, b.div(1, b.maximum(step, 1))) if antialias else distance
        inside = b.bitwise_and(b.less_equal(0, centre), b.less_equal(centre, old))
        return b.select(inside, _normalized(b, _KERNELS[kernel_type](b, distance)), 0)

    rows, columns = map(weights, range(2), x.shape[1:3], b.dims(size, min=1))
    return _resample(b, x, rows, columns)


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
