"""TensorFlow's ways to resize `[N, H, W, C]` images by a matrix of weights for each axis."""

import math
from collections.abc import Callable
from functools import reduce

from nnhal.adapter.contraction import einsum
from nnhal.errors import UnsupportedError
from nnhal.graph.dims import Dim, maximum
from nnhal.graph.nodes import Value
from nnhal.model.builder import Builder

# TensorFlow looks bicubic weights up in a table with this many steps between two pixels.
_BICUBIC_STEPS = 1024


def _resample(b: Builder, x: Value, rows: Value, columns: Value) -> Value:
    """`x` times a matrix of weights `[new size, size]` along each axis."""
    x = einsum(b, "nhwc,yh->nywc", b.to(x, "float32"), rows)
    return einsum(b, "nywc,xw->nyxc", x, columns)


def _column(b: Builder, count: Dim) -> Value:
    return b.unsqueeze(b.arange(count, "float32"), 1)


def _ratio(b: Builder, size: Dim, count: Dim) -> Value:
    return b.div(b.scalar(size, "float32"), b.scalar(count, "float32"))


def _normalized(b: Builder, weights: Value) -> Value:
    total = b.reduce_sum(weights, axes=[1], keep_dims=True)
    return b.select(b.less(b.abs(total), 1e-35), weights, b.div(weights, total))


def _piecewise_cubic(b: Builder, d: Value, near: list[float], far: list[float]) -> Value:
    def polynomial(factors: list[float]) -> Value:
        start = b.constant(factors[0], "float32")
        return reduce(lambda total, factor: b.add(b.mul(total, d), factor), factors[1:], start)

    return b.select(b.less(d, 1), polynomial(near), b.select(b.less(d, 2), polynomial(far), 0))


def keys_cubic(b: Builder, d: Value, a: float = -0.5) -> Value:
    """The weight of a pixel at the distance `d`."""
    near = b.add(b.mul(b.mul(b.sub(b.mul(d, a + 2), a + 3), d), d), 1)
    far = b.mul(b.mul(b.sub(d, 1), a), b.mul(b.sub(d, 2), b.sub(d, 2)))
    return b.select(b.less_equal(d, 1), near, b.select(b.less(d, 2), far, 0))


def _lanczos(radius: int) -> Callable[[Builder, Value], Value]:
    def kernel(b: Builder, d: Value) -> Value:
        angle = b.mul(d, math.pi)
        waves = b.mul(b.mul(b.sin(angle), b.sin(b.div(angle, radius))), radius)
        inside = b.select(b.less_equal(d, 1e-3), 1, b.div(waves, b.mul(angle, angle)))
        return b.select(b.less(radius, d), 0, inside)

    return kernel


# Each gives the weight of a pixel at a distance.
_KERNELS: dict[str, Callable[[Builder, Value], Value]] = {
    "box": lambda b, d: b.mul(b.add(b.sign(b.sub(0.5, d)), 1), 0.5),
    "gaussian": lambda b, d: b.select(b.less(d, 1.5), b.exp(b.mul(b.mul(d, d), -2)), 0),
    "keyscubic": keys_cubic,
    "lanczos1": _lanczos(1),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
    "mitchellcubic": lambda b, d: _piecewise_cubic(
        b, d, [7 / 6, -2, 0, 8 / 9], [-7 / 18, 2, -10 / 3, 16 / 9]
    ),
    "triangle": lambda b, d: b.clamp(b.sub(1, d), low=0),
}


def resize_bicubic(
    b: Builder, x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    """With half-pixel centres, taps outside the image are left out; else they read its edge."""
    margin, half = (0, 0.5) if half_pixel_centers else (2, 0.0)

    def weights(old: Dim, new: Dim) -> Value:
        step = _ratio(b, old - 1, maximum(new - 1, 1)) if align_corners else _ratio(b, old, new)
        position = b.sub(b.mul(b.add(_column(b, new), half), step), half)
        position = b.div(b.round(b.mul(position, _BICUBIC_STEPS)), _BICUBIC_STEPS)
        distance = b.abs(b.sub(position, b.sub(b.arange(old + 2 * margin, "float32"), margin)))
        return _normalized(b, keys_cubic(b, distance)) if half else keys_cubic(b, distance, -0.75)

    rows, columns = map(weights, x.shape[1:3], b.dims(size, min=1))
    around = [0, margin, margin, 0]
    return _resample(b, b.pad(x, before=around, after=around, mode="edge"), rows, columns)


def resize_area(b: Builder, x: Value, size: Value) -> Value:
    def weights(old: Dim, new: Dim) -> Value:
        step, cells, pixels = _ratio(b, old, new), _column(b, new), b.arange(old, "float32")
        start = b.maximum(b.mul(cells, step), pixels)
        end = b.minimum(b.mul(b.add(cells, 1), step), b.add(pixels, 1))
        return b.div(b.clamp(b.sub(end, start), low=0), step)

    rows, columns = map(weights, x.shape[1:3], b.dims(size, min=1))
    return _resample(b, x, rows, columns)


def scale_and_translate(
    b: Builder,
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
