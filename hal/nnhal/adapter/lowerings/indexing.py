"""Reading and writing at indices that are data. One is never negative, unless that drops it."""

from typing import Literal, TypeAlias

import numpy as np

from nnhal.graph.dims import Dim, product
from nnhal.graph.nodes import Value
from nnhal.graph.types import INDICES, INT32, INT64, float_info, is_float
from nnhal.model.builder import Builder
from nnhal.ops.checks import normalize_axis

Combine: TypeAlias = Literal["replace", "add", "mul", "max", "min"]


def _indices(b: Builder, indices: Value) -> Value:
    return indices if indices.dtype in INDICES else b.to(indices, INT64)


def gather(b: Builder, x: Value, indices: Value, *, axis: int, batch_dims: int) -> Value:
    """`x` and `indices` share their first `batch_dims` axes."""
    indices, axis = _indices(b, indices), normalize_axis(axis, x.rank)
    batch_dims += indices.rank if batch_dims < 0 else 0
    if batch_dims == 0:
        return b.gather(x, indices, axis=axis, wrap_negative=False)
    batch, outer, inner = x.shape[:batch_dims], x.shape[batch_dims:axis], x.shape[axis + 1 :]
    picks = indices.shape[batch_dims:]
    flat = [product(batch), product(outer), product(picks), product(inner)]
    indices = b.broadcast(b.reshape(indices, shape=[flat[0], 1, flat[2], 1]), shape=flat)
    x = b.reshape(x, shape=[*flat[:2], x.shape[axis], flat[3]])
    picked = b.gather_elements(x, indices, axis=2, wrap_negative=False)
    return b.reshape(picked, shape=[*batch, *outer, *picks, *inner])


def gather_nd(b: Builder, x: Value, indices: Value) -> Value:
    if indices.shape[-1] == 0:
        return b.broadcast(x, shape=indices.shape[:-1] + x.shape)
    return b.gather_nd(x, _indices(b, indices), wrap_negative=False)


def scatter(b: Builder, x: Value, indices: Value, updates: Value, combine: Combine) -> Value:
    return b.scatter_nd(x, _indices(b, indices), updates, combine=combine, wrap_negative=False)


def scatter_into_zeros(b: Builder, indices: Value, updates: Value, shape: Value) -> Value:
    zeros = b.full(b.dims(shape, min=0), 0, updates.dtype)
    return scatter(b, zeros, indices, updates, "max" if updates.dtype == bool else "add")


def sparse_to_dense(
    b: Builder, indices: Value, shape: Value, values: Value, default: Value
) -> Value:
    rows = indices if indices.rank == 2 else b.reshape(indices, shape=[-1, 1])
    dense = b.broadcast(b.as_shape(default, ()), shape=b.dims(shape, min=0))
    return scatter(b, dense, rows, b.broadcast(values, shape=rows.shape[:1]), "replace")


def reverse_sequence(
    b: Builder, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int
) -> Value:
    lengths = b.along(_indices(b, lengths), batch_dim, x.rank)
    steps = b.along(
        b.arange(x.shape[normalize_axis(seq_dim, x.rank)], lengths.dtype), seq_dim, x.rank
    )
    places = b.select(b.less(steps, lengths), b.sub(b.sub(lengths, 1), steps), steps)
    return b.gather_elements(x, b.broadcast(places, shape=x.shape), axis=seq_dim)


def count_for(b: Builder, indices: Value) -> Dim:
    """How many places these indices need."""
    last = b.maximum(b.reduce_max(indices, axes=range(indices.rank)), -1)
    return b.dims(b.add(last, 1), min=0)[0]


def _segments(b: Builder, x: Value, ids: Value, count: Dim, combine: Combine) -> Value:
    ends = float_info(x.dtype) if is_float(x.dtype) else np.iinfo(x.dtype)
    neutral = {"add": 0, "mul": 1, "max": ends.min, "min": ends.max}[combine]
    rows = b.full([count, *x.shape[ids.rank :]], neutral, x.dtype)
    return scatter(b, rows, b.unsqueeze(ids, -1), x, combine)


def unsorted_segments(combine: Combine, b: Builder, x: Value, ids: Value, count: Value) -> Value:
    (rows,) = b.dims(count, min=0)
    # Row 0 is a spare one, which takes the negative ids.
    places = b.add(b.maximum(_indices(b, ids), -1), 1)
    return b.narrow(_segments(b, x, places, rows + 1, combine), 0, 1, rows)


def sorted_segments(combine: Combine | Literal["mean"], b: Builder, x: Value, ids: Value) -> Value:
    """As many as the last id says. The mean, the maximum and the minimum of an empty one are 0."""
    count = count_for(b, ids)
    members = b.along(_segments(b, b.full(ids.shape, 1, INT32), ids, count, "add"), 0, x.rank)
    if combine == "mean":
        return b.div(_segments(b, x, ids, count, "add"), b.to(b.maximum(members, 1), x.dtype))
    y = _segments(b, x, ids, count, combine)
    return b.select(b.equal(members, 0), 0, y) if combine in ("max", "min") else y


def diagonal_offsets(b: Builder, rows: Dim, columns: Dim) -> Value:
    """How far each place of a matrix lies to the right of the main diagonal."""
    return b.sub(b.arange(columns, INT32), b.unsqueeze(b.arange(rows, INT32), 1))


def set_diagonal(b: Builder, x: Value, diagonal: Value, offset: int = 0) -> Value:
    first, (rows, columns) = max(offset, 0), x.shape[-2:]
    by_column = b.pad_axis(diagonal, -1, first, columns - first - diagonal.shape[-1])
    chosen = b.equal(diagonal_offsets(b, rows, columns), offset)
    return b.select(chosen, b.unsqueeze(by_column, -2), x)


def diagonal_matrix(b: Builder, diagonal: Value) -> Value:
    zeros = b.full([*diagonal.shape, diagonal.shape[-1]], 0, diagonal.dtype)
    return set_diagonal(b, zeros, diagonal)


def where(b: Builder, x: Value) -> Value:
    return b.non_zero(x, count=b.new_symbol())
