"""`interpolate` and `grid_sample`."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim, Expr, is_float, lowerings
from nnhal_torch.internals import aten, pytree
from nnhal_torch.lowerings.registry import Site, fixed, lowers

_MODES, _PADDINGS = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
_NEAREST = {"mode": "nearest", "coordinates": "asymmetric", "rounding": "floor"}
_KINDS: dict[str, dict[str, Any]] = {
    **{f"upsample_nearest{count}d": _NEAREST for count in (1, 2, 3)},
    **{f"_upsample_nearest_exact{count}d": {"mode": "nearest"} for count in (1, 2, 3)},
    "upsample_linear1d": {"mode": "linear"},
    "upsample_bilinear2d": {"mode": "linear"},
    "upsample_trilinear3d": {"mode": "linear"},
    "upsample_bicubic2d": {"mode": "cubic"},
    "_upsample_bilinear2d_aa": {"mode": "linear", "antialias": True},
    "_upsample_bicubic2d_aa": {"mode": "cubic", "antialias": True},
}


def _scaled(b: Site, size: Dim, scale: float) -> Dim:
    if not isinstance(size, Expr):
        return math.floor(size * scale)
    exact = Fraction(scale)
    if exact.denominator <= 1024:
        return size * exact.numerator // exact.denominator
    return b.dims(b.typed(b.mul(b.typed(size, np.float64), scale), np.int64), min=0)[0]


def _interpolate(kind: dict[str, Any], b: Site, x: Value, shape: Any, *rest: Any) -> Value:
    """`rest` is `align_corners`, unless the mode is nearest, then a scale for each axis."""
    nearest, sizes = kind["mode"] == "nearest", x.shape[2:]
    aligned, given = (False, rest) if nearest else (rest[0], rest[1:])
    scales = [fixed(scale, "the scale") for scale in pytree.tree_leaves(given) if scale]
    shape = shape or [_scaled(b, size, scale) for size, scale in zip(sizes, scales, strict=True)]
    if not is_float(x.dtype) and not nearest:
        raise UnsupportedError("interpolating integers is not supported; cast them to float first")
    steps = [] if aligned else [1 / scale for scale in scales]
    if kind.get("antialias"):
        return _antialiased(b, x, shape, kind["mode"], aligned, steps)
    if steps and kind["mode"] == "linear":
        # PyTorch copies an axis whose size stays, whatever the scale.
        steps = [
            1 if n == size else step for size, n, step in zip(sizes, shape, steps, strict=True)
        ]
    small = all(isinstance(n, int) for n in shape) and len(shape) == 2 and sum(shape) <= 128
    if steps and kind is _NEAREST and small:
        # PyTorch's kernel for small images ignores the scale of an axis that stays or doubles.
        pairs = zip(sizes, shape, steps, strict=True)
        steps = [1 if n == size else 0.5 if n == 2 * size else step for size, n, step in pairs]
    attributes = kind | {"coordinates": "align_corners"} if aligned else kind
    last = b.move_axis(x if is_float(x.dtype) else b.typed(x, np.float32), 1, -1)
    return b.move_axis(b.resize(last, shape=shape, steps=steps, **attributes), -1, 1)


def _antialiased(
    b: Site, x: Value, shape: Sequence[Dim], mode: str, aligned: bool, steps: Sequence[float]
) -> Value:
    """Each axis times a matrix of weights, whose kernel widens as the axis shrinks."""
    for axis, count in enumerate(shape, start=2):
        size = x.shape[axis]
        if size == count:
            continue
        step = b.div(b.typed(size - aligned), b.maximum(b.typed(count - aligned), 1))
        step = b.typed(steps[axis - 2]) if steps else step
        step = b.mul(step, b.minimum(b.typed(count - 1), 1)) if aligned else step
        old, new = (b.add(b.typed(b.iota(count=n)), 0.5) for n in (size, count))
        t = b.abs(b.div(b.sub(b.unsqueeze(old, 1), b.mul(new, step)), b.maximum(step, 1)))
        weights = _cubic(b, t) if mode == "cubic" else b.maximum(b.sub(1, t), 0)
        weights = b.div(weights, b.reduce_sum(weights, axes=[0]))
        x = b.move_axis(b.mat_mul(b.move_axis(x, axis, -1), weights), -1, axis)
    return x


def _cubic(b: Site, t: Value) -> Value:
    """Keys's kernel with a = -0.5."""
    near = b.add(b.mul(b.mul(t, t), b.sub(b.mul(t, 1.5), 2.5)), 1)
    gap = b.minimum(b.sub(t, 2), 0)
    return b.select(b.less(t, 1), near, b.mul(b.mul(gap, gap), b.mul(b.sub(t, 1), -0.5)))


for _name, _kind in _KINDS.items():
    lowers(getattr(aten, _name))(partial(_interpolate, _kind))


@lowers(aten.grid_sampler, aten.grid_sampler_2d, aten.grid_sampler_3d)
def grid_sample(b: Site, x: Value, grid: Value, mode: int, padding: int, aligned: bool) -> Value:
    return lowerings.grid_sample(b, x, grid, _MODES[mode], _PADDINGS[padding], aligned)
