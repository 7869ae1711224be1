"""Gathering and scattering."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nnhal import Value
from nnhal.adapter import is_float, kind_of, normalize_axis, product
from nnhal_onnx.builder import Builder, choose, fixed, require
from nnhal_onnx.lowerings.quantization import keeps_scale
from nnhal_onnx.registry import lowers

_REDUCTIONS = {"none": "replace", "mean": "add"} | {r: r for r in ("add", "mul", "max", "min")}
_BOOLEAN_REDUCTIONS = {"add": "max", "mul": "min"}


@lowers("Gather")
@keeps_scale
def gather(b: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return b.gather(x, indices, axis=axis)


@lowers("GatherElements")
def gather_elements(b: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return b.gather_elements(x, indices, axis=axis)


def _depth(indices: Value) -> int:
    return fixed(indices.shape[-1], "the rank of its result")


@lowers("GatherND")
def gather_nd(b: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    require(0 <= batch_dims < min(x.rank, indices.rank), f"batch_dims={batch_dims} is too large")
    if not batch_dims + _depth(indices):
        return b.broadcast(x, shape=(*indices.shape[:-1], *x.shape))
    leading = [
        b.along(b.arange(size, indices.dtype), axis, indices.rank)
        for axis, size in enumerate(indices.shape[:batch_dims])
    ]
    columns = [b.broadcast(column, shape=(*indices.shape[:-1], 1)) for column in leading]
    return b.gather_nd(x, b.concat(*columns, indices, axis=-1) if columns else indices)


def _scatter(
    b: Builder,
    write: Callable[..., Value],
    x: Value,
    indices: Value,
    updates: Value,
    reduction: str,
) -> Value:
    combine = choose("reduction", reduction, _REDUCTIONS)
    if x.dtype == bool:
        combine = _BOOLEAN_REDUCTIONS.get(combine, combine)
    if reduction != "mean":
        return write(x, indices, updates, combine=combine)
    # A mean fits the element type even where the sum does not.
    wide: Any = {"f": np.float64, "i": np.int64, "u": np.uint64}[kind_of(x.dtype)]
    total = write(b.to(x, wide), indices, b.to(updates, wide), combine=combine)
    count = write(
        b.full(x.shape, 1, wide), indices, b.full(updates.shape, 1, wide), combine=combine
    )
    return b.to((b.div if is_float(x.dtype) else b.floor_div)(total, count), x.dtype)


@lowers("Scatter", "ScatterElements")
def scatter_elements(
    b: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    return _scatter(b, partial(b.scatter_elements, axis=axis), x, indices, updates, reduction)


@lowers("ScatterND")
def scatter_nd(
    b: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    if _depth(indices):
        return _scatter(b, b.scatter_nd, x, indices, updates, reduction)
    zeros = b.full((*indices.shape[:-1], 1), 0, np.int64)
    return b.squeeze(_scatter(b, b.scatter_nd, b.unsqueeze(x, 0), zeros, updates, reduction), 0)


@lowers("TensorScatter")
def tensor_scatter(
    b: Builder,
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    axis = normalize_axis(axis, cache.rank)
    places = b.along(b.arange(update.shape[axis]), axis, cache.rank)
    if starts is not None:
        places = b.add(places, b.along(starts, 0, cache.rank))
    if choose("mode", mode, {"linear": False, "circular": True}):
        places = b.mod(places, cache.shape[axis])
    places = b.broadcast(places, shape=update.shape)
    return b.scatter_elements(cache, places, update, axis=axis, wrap_negative=False)


@lowers("Col2Im")
def columns_to_image(
    b: Builder,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    sizes, window = b.dims(image_shape, 0), b.dims(block_shape, 1)
    rank = len(sizes)
    pads = pads or [0] * 2 * rank
    padded = [size + pads[i] + pads[rank + i] for i, size in enumerate(sizes)]
    # The place in the padded image of each tap of each block: `[taps..., blocks...]`.
    places = b.constant(0, np.int64)
    for i, (gap, stride) in enumerate(
        zip(dilations or [1] * rank, strides or [1] * rank, strict=True)
    ):
        blocks = (padded[i] - (window[i] - 1) * gap - 1) // stride + 1
        taps = b.along(b.mul(b.arange(window[i]), gap), i, 2 * rank)
        origins = b.along(b.mul(b.arange(blocks), stride), rank + i, 2 * rank)
        places = b.add(b.mul(places, padded[i]), b.add(taps, origins))
    batch, channels, count = x.shape[0], x.shape[1] // product(window), product(places.shape)
    places = b.broadcast(b.shaped(places, count), shape=(batch, channels, count))
    image = b.full((batch, channels, product(padded)), 0, x.dtype)
    image = b.scatter_elements(image, places, b.shaped(x, *places.shape), axis=2, combine="add")
    image = b.shaped(image, batch, channels, *padded)
    return b.slice(
        image, starts=[0, 0, *pads[:rank]], steps=[1] * image.rank, shape=(batch, channels, *sizes)
    )
