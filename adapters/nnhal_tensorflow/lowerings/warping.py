"""Projective transforms of `[N, H, W, C]` images. Positions are float32, as in TensorFlow."""

from collections.abc import Callable

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim, maximum
from nnhal.adapter import lowerings as shared
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.lowerings.registry import lowers


def _reflected(b: GraphBuilder, x: Value, size: Dim) -> Value:
    x = b.sub(x, b.mul(b.trunc(b.div(x, 2 * size)), 2 * size))
    below = b.select(b.less(x, -size), b.add(x, 2 * size), b.sub(b.neg(x), 1))
    above = b.select(b.less(x, size), x, b.sub(b.sub(2 * size, x), 1))
    return b.select(b.less(x, 0), below, above)


def _wrapped(b: GraphBuilder, x: Value, size: Dim) -> Value:
    """TensorFlow counts the turns in steps of `size - 1`, and undoes them in steps of `size`."""
    turns = b.trunc(b.div(x, maximum(size - 1, 1)))
    turns = b.select(b.less(x, 0), b.sub(turns, 1), b.select(b.less(size - 1, x), turns, 0))
    return b.sub(x, b.mul(turns, size))


# Each brings a position into the image, or near enough to be clamped.
_FILL_MODES: dict[str, Callable[[GraphBuilder, Value, Dim], Value]] = {
    "NEAREST": lambda b, x, size: x,
    "REFLECT": _reflected,
    "WRAP": _wrapped,
}


@lowers("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def projective_transform(
    b: GraphBuilder,
    images: Value,
    transforms: Value,
    size: Value,
    fill: Value | None = None,
    *,
    interpolation: str,
    fill_mode: str,
) -> Value:
    """Each row of `transforms` is a matrix without its last 1, from output to input places."""
    if interpolation not in ("NEAREST", "BILINEAR") or fill_mode not in ("CONSTANT", *_FILL_MODES):
        raise UnsupportedError(f"{interpolation} with fill_mode={fill_mode} is not supported")
    (n, h, w, c), (height, width) = images.shape, b.dims(size, min=1)
    filler = b.to(fill, images.dtype) if fill else b.scalar(0, images.dtype)
    factors = [b.unsqueeze(factor, 2) for factor in b.split(transforms, 1, [1] * 8)]
    across, down = b.arange(width, "float32"), b.unsqueeze(b.arange(height, "float32"), 1)

    def linear(first: int) -> Value:
        return b.add(b.mul(factors[first], across), b.mul(factors[first + 1], down))

    depth = b.add(linear(6), 1)

    def position(first: int, length: Dim) -> Value:
        x = b.div(b.add(linear(first), factors[first + 2]), depth)
        if fill_mode == "CONSTANT":
            return x
        return b.between(_FILL_MODES[fill_mode](b, x, length), 0, length - 1)

    pixels = b.reshape(images, shape=[n * h * w, c])
    first_rows = b.along(b.mul(b.arange(n, "int32"), h), 0, 3)

    def read(row: Value, column: Value) -> Value:
        inside = b.bitwise_and(b.within(row, 0, h - 1), b.within(column, 0, w - 1))
        row, column = (b.to(b.select(inside, x, 0), "int32") for x in (row, column))
        places = b.add(b.mul(b.add(first_rows, row), w), column)
        return b.select(b.unsqueeze(inside, -1), b.gather(pixels, places, axis=0), filler)

    def blend(x: Value, at: Callable[[Value], Value]) -> Value:
        if interpolation == "NEAREST":
            return at(shared.round_half_away(b, x))
        low = b.floor(x)
        high = b.add(low, 1)
        near, far = (
            b.mul(b.unsqueeze(weight, -1), b.to(at(place), "float32"))
            for weight, place in ((b.sub(high, x), low), (b.sub(x, low), high))
        )
        return b.add(near, far)

    columns = position(0, w)
    y = blend(position(3, h), lambda row: blend(columns, lambda column: read(row, column)))
    return b.select(b.unsqueeze(b.equal(depth, 0), -1), b.to(filler, y.dtype), y)
