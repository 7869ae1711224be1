"""Operators that cut or extend their input."""

from itertools import accumulate
from typing import Literal

import numpy as np

from nnhal import Value
from nnhal.adapter import Dim, bounds, differ, is_float, maximum, normalize_axis
from nnhal_onnx.builder import Builder, choose, require
from nnhal_onnx.lowerings.axes import spread
from nnhal_onnx.lowerings.quantization import keeps_scale
from nnhal_onnx.registry import lowers

_PAD_MODES: dict[str, Literal["constant", "edge", "reflect", "wrap"]] = {
    "constant": "constant",
    "edge": "edge",
    "reflect": "reflect",
    "wrap": "wrap",
}


@lowers("Slice")
@keeps_scale
def slice_tensor(
    b: Builder,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    count = b.length(starts)
    axes = axes or b.constant(np.arange(count))
    steps = steps or b.constant(np.ones(count, np.int64))
    known_axes, known_steps = b.integers(axes), b.integers(steps)
    if known_axes is None or known_steps is None:
        return _slice_by_indices(b, x, starts, ends, axes, steps)
    for axis, start, end, step in zip(
        known_axes, b.dims(starts), b.dims(ends), known_steps, strict=True
    ):
        size = x.shape[normalize_axis(axis, x.rank)]
        if step < 0 and bounds(start)[0] < -1:
            # Unlike Python, ONNX moves a start from before the tensor onto its first element.
            start = maximum(start, -size)
        x = b.slice_axis(x, axis, start, end, step)
    return x


def _slice_by_indices(
    b: Builder, x: Value, starts: Value, ends: Value, axes: Value, steps: Value
) -> Value:
    sizes = b.shape_tensor(x.shape)
    starts = spread(b, b.full([x.rank], 0, np.int64), axes, starts)
    ends = spread(b, sizes, axes, ends)
    steps = spread(b, b.full([x.rank], 1, np.int64), axes, steps)
    starts, ends = (b.select(b.less(i, 0), b.add(i, sizes), i) for i in (starts, ends))
    backward = b.to(b.less(steps, 0), np.int64)
    starts = b.between(starts, 0, b.sub(sizes, backward))
    ends = b.between(ends, b.neg(backward), b.sub(sizes, backward))
    counts = b.dims(b.maximum(b.neg(b.floor_div(b.sub(starts, ends), steps)), 0), 0)
    known = b.integers(axes)
    for axis in range(x.rank) if known is None else [axis % x.rank for axis in known]:
        offsets = b.mul(b.arange(counts[axis]), b.pick(steps, 0, axis))
        x = b.gather(x, b.add(offsets, b.pick(starts, 0, axis)), axis=axis)
    return x


def cut(b: Builder, x: Value, axis: int, sizes: list[Dim]) -> list[Value]:
    """`x` in consecutive parts of these sizes."""
    total, size = sum(sizes), x.shape[normalize_axis(axis, x.rank)]
    problem = f"the parts do not add up to the size of axis {axis}"
    require(not differ(total, size), f"{problem}: {sizes} and {size}")
    if total != size:
        b.check(b.equal(total, size), message=problem)
    starts = accumulate(sizes, initial=0)
    return [b.narrow(x, axis, start, part) for start, part in zip(starts, sizes, strict=False)]


@lowers("Split")
def split_tensor(
    b: Builder, x: Value, split: Value | None = None, *, axis: int = 0, num_outputs: int = 0
) -> list[Value]:
    if split is not None and b.length(split):
        return cut(b, x, axis, list(b.dims(split, 0)))
    count, size = len(b.site.outputs), x.shape[normalize_axis(axis, x.rank)]
    require(num_outputs in (0, count), f"num_outputs={num_outputs}, but it has {count} outputs")
    if not num_outputs:
        return cut(b, x, axis, [size // count] * count)
    part = (size + count - 1) // count
    return [b.slice_axis(x, axis, i * part, (i + 1) * part) for i in range(count)]


@lowers("Pad")
def pad(
    b: Builder,
    x: Value,
    pads: Value,
    value: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    amounts = _amounts(b, x.rank, pads, axes)
    before, after = ([maximum(amount, 0) for amount in side] for side in amounts)
    if mode != "constant":
        # What is cropped is not there to be copied.
        copied = choose("mode", mode, _PAD_MODES)
        return b.pad(_cropped(b, x, *amounts), before=before, after=after, mode=copied)
    value = b.constant(0) if value is None or 0 in value.shape else value
    return _cropped(b, _filled(b, x, before, after, value), *amounts)


def _cropped(b: Builder, x: Value, before: list[Dim], after: list[Dim]) -> Value:
    for axis, (front, back) in enumerate(zip(before, after, strict=True)):
        if min(bounds(front)[0], bounds(back)[0]) < 0:
            start, trim = maximum(-front, 0), maximum(-back, 0)
            x = b.narrow(x, axis, start, x.shape[axis] - start - trim)
    return x


def _filled(b: Builder, x: Value, before: list[Dim], after: list[Dim], value: Value) -> Value:
    value = b.to(b.single(value), x.dtype)
    known = b.numbers(value)
    # The attribute is a float, which would round a large integer.
    if known is not None and (is_float(x.dtype) or abs(int(known)) < 2**53):
        return b.pad(x, before=before, after=after, value=float(known))
    inside = b.pad(b.full(x.shape, True, bool), before=before, after=after)
    return b.select(inside, b.pad(x, before=before, after=after), value)


def _amounts(b: Builder, rank: int, pads: Value, axes: Value | None) -> list[list[Dim]]:
    """The amounts before and after, for every axis."""
    count = rank if axes is None else b.length(axes)
    require(b.length(pads) == 2 * count, f"it needs {2 * count} pads, but has {b.length(pads)}")
    known = range(rank) if axes is None else b.integers(axes)
    if known is None:
        assert axes is not None
        sides = (b.narrow(pads, 0, start, count) for start in (0, count))
        return [[*b.dims(spread(b, b.full([rank], 0, np.int64), axes, side))] for side in sides]
    amounts, places = b.dims(pads), [normalize_axis(axis, rank) for axis in known]
    sides_by_axis = (dict(zip(places, amounts[i:], strict=False)) for i in (0, count))
    return [[side.get(axis, 0) for axis in range(rank)] for side in sides_by_axis]
