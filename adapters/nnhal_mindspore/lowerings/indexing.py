"""Reading and writing at indices and masks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nnhal import Value
from nnhal.adapter import Dim, Operand, broadcast_shapes, lowerings, product
from nnhal_mindspore.lowerings.registry import lowers
from nnhal_mindspore.lowerings.site import Site, named, only


@lowers("Gather SparseGatherV2")
def gather(b: Site, x: Value, indices: Value, axis: int, batch_dims: int = 0) -> Value:
    if batch_dims:
        return lowerings.gather(b, x, indices, axis=axis, batch_dims=batch_dims)
    return b.gather(x, indices, axis=axis)


@lowers("IndexSelect")
def index_select(b: Site, x: Value, axis: int, indices: Value) -> Value:
    return b.gather(x, b.as_shape(indices, [product(indices.shape)]), axis=axis)


@lowers("Embedding")
def embedding(
    b: Site,
    indices: Value,
    table: Value,
    padding_idx: Any = None,
    max_norm: float | None = None,
    norm_type: Any = None,
    scale_grad_by_freq: Any = None,
) -> Value:
    only("max_norm", max_norm, None)
    return b.gather(table, indices, axis=0, wrap_negative=False)


@lowers("EmbeddingLookup", implied="bprop_return_sparse")
def embedding_lookup(b: Site, table: Value, indices: Value, offset: Dim = 0) -> Value:
    """An index outside the table gives zeros."""
    rows = b.sub(indices, offset)
    inside = b.within(rows, 0, table.shape[0] - 1)
    found = b.gather(table, b.select(inside, rows, 0), axis=0)
    return b.select(b.unsqueeze(inside, *range(rows.rank, found.rank)), found, 0)


@lowers("GatherD")
def gather_elements(b: Site, x: Value, axis: int, indices: Value) -> Value:
    return b.gather_elements(x, indices, axis=axis)


@lowers("GatherNd")
def gather_nd(b: Site, x: Value, indices: Value) -> Value:
    return b.gather_nd(x, indices)


def _scatter_rows(
    combine: Any, b: Site, x: Value, indices: Value, updates: Value, use_locking: Any = None
) -> Value:
    if combine == "sub":
        combine, updates = "add", b.neg(updates)
    return b.scatter_nd(x, indices, b.typed(updates), combine=combine)


def _scatter_slices(
    combine: Any, b: Site, x: Value, indices: Value, updates: Value, use_locking: Any = None
) -> Value:
    return _scatter_rows(combine, b, x, b.unsqueeze(indices, -1), updates)


for _name in ("Update", "Add", "Sub", "Mul", "Max", "Min"):
    _combine = "replace" if _name == "Update" else _name.lower()
    lowers(f"TensorScatter{_name}", in_place=f"ScatterNd{_name}")(partial(_scatter_rows, _combine))
    lowers("", in_place=f"Scatter{_name}")(partial(_scatter_slices, _combine))


@lowers("ScatterNd")
def scatter_into_zeros(b: Site, indices: Value, updates: Value, shape: Value) -> Value:
    return lowerings.scatter_into_zeros(b, indices, updates, shape)


@lowers("Scatter ScatterValue", in_place="InplaceScatterSrc InplaceScatterValue")
def scatter(
    b: Site, x: Value, axis: int, indices: Value, source: Operand, reduce: Any = 0
) -> Value:
    how = named(reduce, "none", "add", "multiply", "update")
    combine: Any = {"add": "add", "multiply": "mul"}.get(how, "replace")
    updates = b.typed(source)
    if updates.rank and updates.shape != indices.shape:
        updates = b.slice(updates, starts=[0] * x.rank, steps=[1] * x.rank, shape=indices.shape)
    spread = b.expanded(updates, indices.shape)
    return b.scatter_elements(x, indices, spread, axis=axis, combine=combine)


@lowers("ScatterAddExt", in_place="InplaceScatterAdd")
def scatter_add(b: Site, x: Value, axis: int, indices: Value, source: Value) -> Value:
    return scatter(b, x, axis, indices, source, "add")


@lowers("TensorScatterElements")
def scatter_elements(
    b: Site, x: Value, indices: Value, updates: Value, axis: int = 0, reduction: Any = 0
) -> Value:
    return scatter(b, x, axis, indices, updates, reduction)


@lowers("UnsortedSegmentSum")
def segment_sum(b: Site, x: Value, segments: Value, count: Value) -> Value:
    return lowerings.unsorted_segments("add", b, x, segments, count)


@lowers("NonZero")
def non_zero(b: Site, x: Value) -> Value:
    return lowerings.where(b, x)


@lowers("MaskedSelect")
def masked_select(b: Site, x: Value, mask: Value) -> Value:
    shape = broadcast_shapes(x.shape, mask.shape)
    x, mask = (b.as_shape(b.expanded(each, shape), [product(shape)]) for each in (x, mask))
    return b.gather_nd(x, non_zero(b, mask))


@lowers("TensorCopySlices")
def write_slice(
    b: Site, x: Value, part: Value, begin: Sequence[Dim], end: Sequence[Dim], strides: Sequence[int]
) -> Value:
    count = product(x.shape)
    places = b.as_shape(b.arange(count, np.int64), x.shape)
    for axis, bounds in enumerate(zip(begin, end, strides, strict=True)):
        places = b.slice_axis(places, axis, *bounds)
    rows, updates = (b.as_shape(each, [product(places.shape)]) for each in (places, part))
    written = b.scatter_elements(b.as_shape(x, [count]), rows, updates, axis=0)
    return b.as_shape(written, x.shape)
