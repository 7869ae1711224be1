"""Resampling along one axis, in every form that Resize has. Positions are float32."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nnhal import Value
from nnhal.adapter import Array, Dim, lowerings, maximum
from nnhal_onnx.builder import Builder

ROUNDINGS = {
    "round_prefer_floor": "half_down",
    "round_prefer_ceil": "half_up",
    "floor": "floor",
    "ceil": "ceil",
}


@dataclass(frozen=True)
class Axis:
    """An axis whose `size` becomes `count`. Unless it is given, `scale` is their ratio."""

    index: int
    size: Dim
    count: Dim
    scale: Value
    scale_given: bool
    region: tuple[Value, Value] | None = None


@dataclass(frozen=True)
class Method:
    mode: str
    coordinates: str
    # One of the values of `ROUNDINGS`; or "by_scale", which rounds up only when it shrinks.
    rounding: str
    cubic_a: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    extrapolation: float = 0.0

    def rounding_for(self, scale: Array | None) -> str | None:
        if self.rounding != "by_scale":
            return self.rounding
        return None if scale is None else "ceil" if scale < 1 else "floor"


def _half_pixel(b: Builder, i: Value, axis: Axis) -> Value:
    return b.sub(b.div(b.add(i, 0.5), axis.scale), 0.5)


def _symmetric(b: Builder, i: Value, axis: Axis) -> Value:
    kept = b.div(axis.count, b.mul(axis.scale, axis.size))
    return b.add(_half_pixel(b, i, axis), b.mul(b.mul(b.sub(1, kept), 0.5), axis.size))


def _cropped(b: Builder, i: Value, axis: Axis) -> Value:
    assert axis.region is not None
    (start, end), last = axis.region, axis.size - 1
    along = b.div(b.mul(b.mul(i, b.sub(end, start)), last), maximum(axis.count - 1, 1))
    middle = b.mul(b.mul(b.add(start, end), 0.5), last)
    return b.select(b.less(1, axis.count), b.add(b.mul(start, last), along), middle)


COORDINATES: dict[str, Callable[[Builder, Value, Axis], Value]] = {
    "align_corners": lambda b, i, a: b.div(b.mul(i, a.size - 1), maximum(a.count - 1, 1)),
    "asymmetric": lambda b, i, a: b.div(i, a.scale),
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda b, i, a: b.select(b.less(1, a.count), _half_pixel(b, i, a), 0),
    "tf_crop_and_resize": _cropped,
    "tf_half_pixel_for_nn": lambda b, i, a: b.div(b.add(i, 0.5), a.scale),
}
_NEAREST: dict[str, Callable[[Builder, Value, Value], Value]] = {
    "by_scale": lambda b, at, scale: b.select(b.less(scale, 1), b.ceil(at), b.floor(at)),
    "ceil": lambda b, at, _: b.ceil(at),
    "floor": lambda b, at, _: b.floor(at),
    "half_down": lambda b, at, _: b.ceil(b.sub(at, 0.5)),
    "half_up": lambda b, at, _: b.floor(b.add(at, 0.5)),
}


def _kernel(b: Builder, distance: Value, cubic_a: float | None) -> Value:
    """The weight of a neighbour: linear, or Keys's cubic for `cubic_a`."""
    d = b.abs(distance)
    return b.maximum(b.sub(1, d), 0) if cubic_a is None else lowerings.keys_cubic(b, d, cubic_a)


def resample(b: Builder, x: Value, axis: Axis, method: Method) -> Value:
    def read(places: Value) -> Value:
        inside = b.between(places, 0, axis.size - 1)
        return b.gather(x, b.to(inside, np.int64), axis=axis.index)

    at = COORDINATES[method.coordinates](b, b.arange(axis.count, np.float32), axis)
    if method.mode == "nearest":
        result = read(_NEAREST[method.rounding](b, at, axis.scale))
    else:
        places, weights = _neighbours(b, at, axis, method)
        trailing = [1] * (x.rank - axis.index - 1)
        weights = b.shaped(b.to(weights, x.dtype), *weights.shape, *trailing)
        result = b.reduce_sum(b.mul(read(places), weights), axes=[axis.index + 1])
    if axis.region is None:
        return result
    inside = b.along(b.within(at, 0, axis.size - 1), axis.index, x.rank)
    return b.select(inside, result, b.to(b.constant(method.extrapolation), x.dtype))


def _neighbours(b: Builder, at: Value, axis: Axis, method: Method) -> tuple[Value, Value]:
    """The places and the weights, `[count, taps]`, of the elements around each position."""
    radius = 2 if method.mode == "cubic" else 1
    # Antialiasing stretches the kernel by as much as the axis shrinks.
    density = b.minimum(axis.scale, 1) if method.antialias else b.constant(1.0)
    reach = b.size(b.ceil(b.div(radius, density)), 1)
    at = b.unsqueeze(at, 1)
    places = b.add(b.floor(at), b.sub(b.arange(2 * reach, np.float32), reach - 1))
    distances = b.mul(
        b.sub(b.to(places, np.float64), b.to(at, np.float64)), b.to(density, np.float64)
    )
    weights = _kernel(b, distances, method.cubic_a if method.mode == "cubic" else None)
    if method.exclude_outside:
        weights = b.select(b.within(places, 0, axis.size - 1), weights, 0)
    if method.exclude_outside or method.antialias:
        total = b.reduce_sum(weights, axes=[1], keep_dims=True)
        weights = b.div(weights, b.select(b.equal(total, 0), 1, total))
    return places, weights
