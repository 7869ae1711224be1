"""Resize and Upsample: the composite where it means the same, else gathers along each axis."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from nnhal import Value
from nnhal.adapter import Dim, bounds, if_negative, is_float, limits, normalize_axis
from nnhal_onnx.builder import Builder, choose, require
from nnhal_onnx.lowerings.resampling import COORDINATES, ROUNDINGS, Axis, Method, resample
from nnhal_onnx.registry import lowers

_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic"}
_COMPOSITE_COORDINATES = {
    "align_corners": "align_corners",
    "asymmetric": "asymmetric",
    "half_pixel": "half_pixel",
    "pytorch_half_pixel": "half_pixel",
}


@lowers("Upsample", "Resize")
def upsample(b: Builder, x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    method = Method(choose("mode", mode, _MODES), "asymmetric", "by_scale")
    return _resize(b, x, _scaled(b, x, [*range(x.rank)], scales), method)


@lowers("Resize", since=11)
def resize(
    b: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    choose("coordinate_transformation_mode", coordinate_transformation_mode, COORDINATES)
    method = Method(
        choose("mode", mode, _MODES),
        coordinate_transformation_mode,
        choose("nearest_mode", nearest_mode, ROUNDINGS),
        cubic_coeff_a,
        bool(antialias),
        bool(exclude_outside),
        extrapolation_value,
    )
    indices = [normalize_axis(axis, x.rank) for axis in axes or range(x.rank)]
    if sizes is not None and b.length(sizes):
        changes = _sized(b, x, indices, sizes, keep_aspect_ratio_policy)
    else:
        require(scales is not None, "it needs scales or sizes")
        assert scales is not None
        changes = _scaled(b, x, indices, scales)
    if method.coordinates == "tf_crop_and_resize":
        require(roi is not None and b.length(roi) == 2 * len(indices), "it needs a region")
        assert roi is not None
        ends = [b.to(b.pick(roi, 0, i), np.float32) for i in range(2 * len(indices))]
        changes = [
            replace(a, region=(ends[i], ends[i + len(indices)])) for i, a in enumerate(changes)
        ]
    return _resize(b, x, changes, method)


def _scaled(b: Builder, x: Value, indices: list[int], scales: Value) -> list[Axis]:
    require(b.length(scales) == len(indices), f"it needs {len(indices)} scales")
    changes = []
    for i, index in enumerate(indices):
        size, scale = x.shape[index], b.to(b.pick(scales, 0, i), np.float32)
        known = b.numbers(scale)
        require(known is None or bool(known > 0), f"the scale {known} is not positive")
        top, bottom = (0, 0) if known is None else float(known).as_integer_ratio()
        # With so few bits, the product in float32 that ONNX Runtime rounds down is exact.
        exact = 0 < top <= 256
        count = size * top // bottom if exact else b.size(b.floor(b.mul(scale, size)))
        changes.append(Axis(index, size, count, scale, True))
    return changes


def _sized(b: Builder, x: Value, indices: list[int], sizes: Value, policy: str) -> list[Axis]:
    counts = b.dims(sizes, 0)
    require(len(counts) == len(indices), f"it needs {len(indices)} sizes, but has {len(counts)}")
    changes = [
        Axis(i, x.shape[i], n, b.div(b.scalar(n, np.float32), x.shape[i]), False)
        for i, n in zip(indices, counts, strict=True)
    ]
    policies = {"stretch": None, "not_larger": b.reduce_min, "not_smaller": b.reduce_max}
    pick = choose("keep_aspect_ratio_policy", policy, policies)
    if pick is None:
        return changes
    scale = pick(b.stack([axis.scale for axis in changes], 0), axes=[0])
    return [
        Axis(a.index, a.size, b.size(b.floor(b.add(b.mul(scale, a.size), 0.5))), scale, True)
        for a in changes
    ]


def _resize(b: Builder, x: Value, changes: list[Axis], method: Method) -> Value:
    def idle(axis: Axis) -> bool:
        plain = not axis.scale_given or b.numbers(axis.scale) == 1
        return axis.count == axis.size and plain and axis.region is None

    changes = [axis for axis in changes if not idle(axis)]
    dtype, touched = x.dtype, {axis.index for axis in changes}
    channels_first = x.rank > 2 and not touched & {0, 1}
    if channels_first:
        x, changes = b.move_axis(x, 1, -1), [replace(a, index=a.index - 1) for a in changes]
    if not is_float(dtype) and method.mode != "nearest":
        x = b.to(x, np.float32 if dtype.itemsize <= 2 else np.float64)
    inner = 3 <= x.rank <= 5 and all(0 < axis.index < x.rank - 1 for axis in changes)
    fused = _composite(b, x, changes, method) if inner and changes else None
    for axis in changes if fused is None else ():
        x = resample(b, x, axis, method)
    x = fused or x
    if x.dtype != dtype:
        x = b.to(b.clamp(b.round(x), low=np.iinfo(dtype).min, high=np.iinfo(dtype).max), dtype)
    return b.move_axis(x, -1, 1) if channels_first else x


def _composite(b: Builder, x: Value, changes: list[Axis], method: Method) -> Value | None:
    """`x[N, spatial..., C]` through the composite, if that gives the same."""
    special = method.antialias or (method.exclude_outside and method.mode == "cubic")
    if special or not is_float(x.dtype) or method.coordinates not in _COMPOSITE_COORDINATES:
        return None
    shape, steps = list(x.shape[1:-1]), [1.0] * (x.rank - 2)
    stepped = changes[0].scale_given and method.coordinates != "align_corners"
    roundings = set()
    for axis in changes:
        scale = b.numbers(axis.scale)
        if stepped and scale is None:
            return None
        shape[axis.index - 1] = axis.count
        steps[axis.index - 1] = 1.0 if scale is None else 1 / float(scale)
        roundings.add(method.rounding_for(scale))
    if method.mode == "nearest" and (len(roundings) > 1 or None in roundings):
        return None
    attributes: dict[str, Any] = {
        "mode": method.mode,
        "coordinates": _COMPOSITE_COORDINATES[method.coordinates],
        "rounding": roundings.pop() if method.mode == "nearest" else "half_up",
        "cubic_a": method.cubic_a,
    }
    if method.mode == "nearest" and not all(_agrees(b, a, method, attributes) for a in changes):
        return None
    for axis in changes:
        if method.coordinates == "pytorch_half_pixel" and bounds(axis.count)[0] < 2:
            # Here a single output reads the first element, and not the middle.
            size: Dim = if_negative(axis.count - 2, 1, axis.size)
            grows = stepped and steps[axis.index - 1] <= 0.5
            x = x if grows else b.narrow(x, axis.index, 0, size)
    return b.resize(x, shape=shape, steps=steps if stepped else (), **attributes)


def _agrees(b: Builder, axis: Axis, method: Method, attributes: dict[str, Any]) -> bool:
    """Whether the composite picks the same neighbours.

    ONNX divides by the scale and the composite multiplies by its inverse, so a position on the
    border between two elements can round either way.
    """
    size, count, scale = axis.size, axis.count, b.numbers(axis.scale)
    aligned = method.coordinates == "align_corners"
    if not isinstance(size, int) or not isinstance(count, int):
        multiple = count // size
        if not axis.scale_given and isinstance(multiple, int) and count == multiple * size:
            scale = np.array(multiple)
        # Only for a power of two is the inverse exact.
        return scale is not None and not aligned and math.frexp(scale)[0] == 0.5
    if scale is None or max(size, count) > limits.ENTRIES.most:
        return False
    trial = Builder()
    places = trial.shaped(trial.arange(size, np.float32), 1, size, 1)
    divided = resample(trial, places, replace(axis, index=1, scale=trial.constant(scale)), method)
    steps = (1 / float(scale),) if axis.scale_given and not aligned else ()
    multiplied = trial.resize(places, shape=[count], steps=steps, **attributes)
    return trial.integers(divided) == trial.integers(multiplied)
