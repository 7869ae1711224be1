"""Bilinear and nearest-neighbour resizing."""

import numpy as np

from nnhal import Builder, UnsupportedError, Value
from nnhal.adapter import Dim, Shape, is_float, maximum, minimum
from nnhal.adapter import lowerings as shared
from nnhal_tflite.lowering.operation import Operation, lowers, require

# For int8 and int16, LiteRT keeps the distance between two outputs in these parts of an input. Its
# rounding adds up along an axis, to a good share of an element.
_PARTS = 1024


@lowers("RESIZE_BILINEAR", options="ResizeBilinear", copies=True)
@lowers("RESIZE_NEAREST_NEIGHBOR", options="ResizeNearestNeighbor", copies=True)
def resize(op: Operation, x: Value, size: Value) -> Value:
    b, options = op.b, op.options
    if options.align_corners and options.half_pixel_centers:
        raise UnsupportedError("align_corners with half_pixel_centers is not supported")
    flags = {name: getattr(options, name) for name in ("align_corners", "half_pixel_centers")}
    if op.name == "RESIZE_NEAREST_NEIGHBOR":
        return shared.resize_nearest(b, x, size, **flags)
    coordinates = shared.resize_coordinates(**flags)
    exact = x.dtype if is_float(x.dtype) else np.promote_types(x.dtype, np.float32)
    real, shape, stored = b.to(x, exact), b.dims(size, min=1), op.stored(0).dtype
    if stored in (np.int8, np.int16):
        resized = _in_fixed_point(b, real, shape, coordinates, coarse=stored == np.int8)
    else:
        resized = b.resize(real, shape=shape, mode="linear", coordinates=coordinates)
    return resized if x.dtype == exact else b.cast(b.round(resized), dtype=x.dtype)


def _in_fixed_point(
    b: Builder, x: Value, shape: Shape, coordinates: shared.Coordinates, *, coarse: bool
) -> Value:
    """With `coarse` values, half a part is too little to move a result."""
    require(x.rank == len(shape) + 2, f"{x.type} cannot be resized along {len(shape)} axes")
    centred = coordinates == "half_pixel"
    spans = []
    for size, count in zip(x.shape[1:-1], shape, strict=True):
        corner = minimum(count - 1, 1) if coordinates == "align_corners" else 0
        spans.append((_PARTS * (size - corner), maximum(count - corner, 1)))
    steps = [(length + count // 2) // count for length, count in spans]
    fixed = [step for step in steps if isinstance(step, int) and step > 0]
    if fixed != steps or (centred and not coarse and any(step % 2 for step in fixed)):
        for axis, (count, step) in enumerate(zip(shape, steps, strict=True), 1):
            x = _interpolated(b, x, axis, count, step, step // 2 - _PARTS // 2 if centred else 0)
        return x
    if all(step * count == length for step, (length, count) in zip(steps, spans, strict=True)):
        return b.resize(x, shape=shape, mode="linear", coordinates=coordinates)
    return b.resize(
        x,
        shape=shape,
        mode="linear",
        coordinates="half_pixel" if centred else "asymmetric",
        steps=[step / _PARTS for step in fixed],
    )


def _interpolated(b: Builder, x: Value, axis: int, count: Dim, step: Dim, start: Dim) -> Value:
    last = x.shape[axis] - 1
    places = b.maximum(b.add(b.mul(b.iota(count=count), step), start), 0)
    below, above = (
        b.gather(x, b.minimum(b.add(b.div(places, _PARTS), side), last), axis=axis)
        for side in (0, 1)
    )
    shares = b.div(b.to(b.rem(places, _PARTS), x.dtype), _PARTS)
    along = b.reshape(shares, shape=[count, *[1] * (x.rank - axis - 1)])
    return b.add(below, b.mul(b.sub(above, below), along))
