"""Pooling."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim, ceil_mode_padding, limits, minimum, product
from nnhal_onnx.builder import Builder, choose, require
from nnhal_onnx.lowerings.convolution import Geometry, geometry
from nnhal_onnx.lowerings.normalization import norm
from nnhal_onnx.lowerings.quantization import keeps_scale
from nnhal_onnx.registry import lowers


def _rounded_up(x: Value, window: list[int], moves: Geometry) -> Geometry:
    return replace(moves, after=ceil_mode_padding(x.shape[2:], window, **vars(moves)))


@lowers("AveragePool")
def average_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    given = geometry(x, kernel_shape, auto_pad, pads, strides, dilations)
    moves = _rounded_up(x, kernel_shape, given) if ceil_mode else given
    overhangs = count_include_pad and not pads and moves.after != given.after
    if overhangs and max(moves.dilations) > 1:
        raise UnsupportedError(
            "with dilations, `ceil_mode` and `count_include_pad` but no `pads`, ONNX and ONNX "
            "Runtime disagree on the divisor of the last window; state `pads`"
        )
    result = b.average_pool(
        b.move_axis(x, 1, -1),
        window=kernel_shape,
        counted_before=moves.before if count_include_pad else (),
        counted_after=[*map(minimum, given.after, moves.after)] if count_include_pad else (),
        **vars(moves),
    )
    return b.move_axis(result, -1, 1)


@lowers("LpPool")
def lp_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    p: int = 2,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    moves = geometry(x, kernel_shape, auto_pad, pads, strides, dilations)
    moves = _rounded_up(x, kernel_shape, moves) if ceil_mode else moves
    wide = b.to(b.move_axis(x, 1, -1), np.result_type(x.dtype, np.float32))
    means = b.average_pool(
        b.pow(b.abs(wide), p),
        window=kernel_shape,
        counted_before=moves.before,
        counted_after=moves.after,
        **vars(moves),
    )
    result = b.pow(b.mul(means, product(kernel_shape)), 1 / p)
    return b.move_axis(b.to(result, x.dtype), -1, 1)


@lowers("MaxPool")
@keeps_scale
def max_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    storage_order: int = 0,
    strides: list[int] | None = None,
) -> list[Value]:
    moves = geometry(x, kernel_shape, auto_pad, pads, strides, dilations)
    moves = _rounded_up(x, kernel_shape, moves) if ceil_mode else moves
    y = b.move_axis(b.max_pool(b.move_axis(x, 1, -1), window=kernel_shape, **vars(moves)), -1, 1)
    if not b.site.wants(1):
        return [y]
    places = b.arange(product(x.shape))
    if choose("storage_order", storage_order, {0: False, 1: True}):
        flipped = b.shaped(places, *x.shape[:2], *x.shape[:1:-1])
        places = b.transpose(flipped, perm=[0, 1, *range(x.rank - 1, 1, -1)])
    return [y, _first_maximum(b, x, y, b.shaped(places, *x.shape), kernel_shape, moves)]


def _first_maximum(
    b: Builder, x: Value, y: Value, places: Value, window: list[int], moves: Geometry
) -> Value:
    """For each window, the entry of `places` at which `x` first has the window's maximum `y`."""
    limits.ENTRIES.check(math.prod(window), "its window")
    pad = partial(b.pad, before=(0, 0, *moves.before), after=(0, 0, *moves.after))
    x, places, result = pad(x), pad(places, value=-1), b.full(y.shape, -1, np.int64)
    for tap in reversed([*np.ndindex(*window)]):
        starts = [0, 0, *np.multiply(tap, moves.dilations)]
        met, place = (
            b.slice(tensor, starts=starts, steps=(1, 1, *moves.strides), shape=y.shape)
            for tensor in (x, places)
        )
        hit = b.bitwise_or(b.equal(met, y), b.not_equal(met, met))
        result = b.select(b.bitwise_and(hit, b.less_equal(0, place)), place, result)
    return result


@lowers("MaxUnpool")
def max_unpool(
    b: Builder,
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: list[int],
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    rank = len(kernel_shape)
    pads, strides = pads or [0] * 2 * rank, strides or [1] * rank
    axes = zip(x.shape[2:], strides, kernel_shape, pads[:rank], pads[rank:], strict=True)
    shape: list[Dim] = [*x.shape[:2]]
    shape += [(size - 1) * stride + taps - front - back for size, stride, taps, front, back in axes]
    shape = shape if output_shape is None else [*b.dims(output_shape, 0)]
    indices, x = (b.shaped(tensor, product(x.shape)) for tensor in (indices, x))
    zeros = b.full([product(shape)], 0, x.dtype)
    return b.shaped(b.scatter_elements(zeros, indices, x, axis=0, wrap_negative=False), *shape)


@lowers("GlobalAveragePool")
def global_average_pool(b: Builder, x: Value) -> Value:
    means = b.reduce_mean(b.move_axis(x, 1, -1), axes=range(1, x.rank - 1), keep_dims=True)
    return b.move_axis(means, -1, 1)


@lowers("GlobalMaxPool")
def global_max_pool(b: Builder, x: Value) -> Value:
    peaks = b.reduce_max(b.move_axis(x, 1, -1), axes=range(1, x.rank - 1), keep_dims=True)
    return b.move_axis(peaks, -1, 1)


@lowers("GlobalLpPool")
def global_lp_pool(b: Builder, x: Value, *, p: int = 2) -> Value:
    return b.to(b.mul(*norm(b, x, range(2, x.rank), p)), x.dtype)


@lowers("MaxRoiPool")
def max_roi_pool(
    b: Builder, x: Value, rois: Value, *, pooled_shape: list[int], spatial_scale: float = 1.0
) -> Value:
    require(x.rank == 4 and len(pooled_shape) == 2, "it needs two spatial axes")
    scaled = b.mul(b.to(b.narrow(rois, 1, 1, 4), np.float32), spatial_scale)
    corners = b.mul(b.sign(scaled), b.floor(b.add(b.abs(scaled), 0.5)))
    # Elements lie along `[region, row, element in it, column, element in it]`.
    places, filled = b.along(b.to(b.pick(rois, 1, 0), np.int64), 0, 5), b.constant(True)
    for i, (bins, size) in enumerate(zip(pooled_shape, x.shape[2:], strict=True)):
        start, end = (b.along(b.pick(corners, 1, k - i), 0, 5) for k in (1, 3))
        extent = b.div(b.maximum(b.add(b.sub(end, start), 1), 1), bins)
        ordinals = b.along(b.arange(bins, np.float32), 1 + 2 * i, 5)
        edges = b.floor(b.mul(ordinals, extent)), b.ceil(b.mul(b.add(ordinals, 1), extent))
        low, high = (b.to(b.between(b.add(edge, start), 0, size), np.int64) for edge in edges)
        # Every bin reads as many elements as the largest, and repeats its last one.
        most = b.size(b.maximum(b.reduce_max(b.sub(high, low), axes=range(5)), 1), 1)
        at = b.minimum(b.add(low, b.along(b.arange(most), 2 + 2 * i, 5)), b.sub(high, 1))
        places = b.add(b.mul(places, size), b.maximum(at, 0))
        filled = b.bitwise_and(filled, b.less(low, high))
    pixels = b.shaped(b.move_axis(x, 1, -1), x.shape[0] * product(x.shape[2:]), x.shape[1])
    peaks = b.reduce_max(b.gather(pixels, places, axis=0, wrap_negative=False), axes=[2, 4])
    return b.move_axis(b.select(b.squeeze(filled, 2), peaks, 0), -1, 1)
