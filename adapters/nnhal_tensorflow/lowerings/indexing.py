"""Gathering, scattering and segments. An index is never negative, but where a segment drops it."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from nnhal import Value
from nnhal.adapter import Dim, float_info, is_float, normalize_axis, product
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.lowerings.registry import lowers

Combine: TypeAlias = Literal["replace", "add", "mul", "max", "min"]


def _along(b: GraphBuilder, vector: Value, axis: int, rank: int) -> Value:
    return b.as_shape(vector, [vector.shape[0] if i == axis else 1 for i in range(rank)])


@lowers("GatherV2", "Gather", ignores=["validate_indices"])
def gather(
    b: GraphBuilder, x: Value, indices: Value, axis: Value | None = None, *, batch_dims: int = 0
) -> Value:
    along = 0 if axis is None else b.one_int(axis, "the axis")
    return gather_batches(b, x, indices, along, batch_dims)


def gather_batches(b: GraphBuilder, x: Value, indices: Value, axis: int, batch_dims: int) -> Value:
    indices = indices if indices.dtype in ("int32", "int64") else b.cast(indices, dtype="int64")
    axis = normalize_axis(axis, x.rank)
    if batch_dims == 0:
        return b.gather(x, indices, axis=axis, wrap_negative=False)
    batch_dims += indices.rank if batch_dims < 0 else 0
    picked, front, back = indices.shape[batch_dims:], x.shape[:axis], x.shape[axis + 1 :]
    count = product(picked)
    spread = b.as_shape(
        indices,
        [*indices.shape[:batch_dims], *[1] * (axis - batch_dims), count, *[1] * len(back)],
    )
    spread = b.broadcast(spread, shape=[*front, count, *back])
    y = b.gather_elements(x, spread, axis=axis, wrap_negative=False)
    return b.as_shape(y, [*front, *picked, *back])


@lowers("GatherNd")
def gather_nd(b: GraphBuilder, x: Value, indices: Value) -> Value:
    if indices.shape[-1] == 0:
        return b.broadcast(x, shape=indices.shape[:-1] + x.shape)
    return b.gather_nd(x, indices, wrap_negative=False)


def scatter(b: GraphBuilder, x: Value, indices: Value, updates: Value, combine: Combine) -> Value:
    return b.scatter_nd(x, indices, updates, combine=combine, wrap_negative=False)


def _scatter(combine: Combine) -> Callable[..., Value]:
    return lambda b, x, indices, updates: scatter(b, x, indices, updates, combine)


lowers("TensorScatterUpdate")(_scatter("replace"))
lowers("TensorScatterAdd")(_scatter("add"))
lowers("TensorScatterMax")(_scatter("max"))
lowers("TensorScatterMin")(_scatter("min"))


@lowers("TensorScatterSub")
def scatter_sub(b: GraphBuilder, x: Value, indices: Value, updates: Value) -> Value:
    return scatter(b, x, indices, b.neg(updates), "add")


@lowers("ScatterNd")
def scatter_into_zeros(b: GraphBuilder, indices: Value, updates: Value, shape: Value) -> Value:
    zeros = b.full(b.dims(shape, min=0), 0, updates.dtype)
    return scatter(b, zeros, indices, updates, "max" if updates.dtype == bool else "add")


@lowers("SparseToDense", ignores=["validate_indices"])
def sparse_to_dense(
    b: GraphBuilder, indices: Value, shape: Value, values: Value, default: Value
) -> Value:
    rows = indices if indices.rank == 2 else b.reshape(indices, shape=[-1, 1])
    dense = b.broadcast(default, shape=b.dims(shape, min=0))
    return scatter(b, dense, rows, b.broadcast(values, shape=rows.shape[:1]), "replace")


@lowers("ReverseSequence")
def reverse_sequence(
    b: GraphBuilder, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int
) -> Value:
    steps = _along(b, b.count(x.shape[seq_dim], lengths.dtype), seq_dim, x.rank)
    lengths = _along(b, lengths, batch_dim, x.rank)
    source = b.select(b.less(steps, lengths), b.sub(b.sub(lengths, 1), steps), steps)
    return b.gather_elements(x, b.broadcast(source, shape=x.shape), axis=seq_dim)


def _segments(b: GraphBuilder, x: Value, ids: Value, count: Dim, combine: Combine) -> Value:
    limits = float_info(x.dtype) if is_float(x.dtype) else np.iinfo(x.dtype)
    start = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[combine]
    # Row 0 is a spare one, which takes the negative ids.
    rows = b.broadcast(b.constant(start, x.dtype), shape=[count + 1, *x.shape[ids.rank :]])
    places = b.unsqueeze(b.maximum(b.add(b.as_type(ids, "int64"), 1), 0), -1)
    return b.narrow(scatter(b, rows, places, x, combine), 0, 1, count)


def _unsorted_segments(combine: Combine) -> Callable[..., Value]:
    return lambda b, x, ids, count: _segments(b, x, ids, b.dims(count, min=0)[0], combine)


def _sorted_segments(combine: Combine, mean: bool = False) -> Callable[..., Value]:
    def lower(b: GraphBuilder, x: Value, ids: Value) -> Value:
        (count,) = b.dims(b.add(b.maximum(b.reduce_max(ids, axes=[0]), -1), 1), min=0)
        members = _segments(b, b.full(ids.shape, 1, "int32"), ids, count, "add")
        members, y = _along(b, members, 0, x.rank), _segments(b, x, ids, count, combine)
        if mean:
            return b.div(y, b.as_type(b.maximum(members, 1), x.dtype))
        return b.select(b.equal(members, 0), 0, y) if combine in ("max", "min") else y

    return lower


_SEGMENT_KINDS: dict[str, Combine] = {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}
for _name, _combine in _SEGMENT_KINDS.items():
    lowers(f"UnsortedSegment{_name}")(_unsorted_segments(_combine))
    lowers(f"Segment{_name}")(_sorted_segments(_combine))
lowers("SegmentMean")(_sorted_segments("add", mean=True))


@lowers("DenseBincount")
def bincount(
    b: GraphBuilder, x: Value, size: Value, weights: Value, *, binary_output: bool = False
) -> Value:
    (count,) = b.dims(size, min=0)
    if binary_output or product(weights.shape) == 0:
        weights = b.full(x.shape, 1, weights.dtype)
    # The last bin is a spare one, which takes the values that are too large.
    bins = b.full([*x.shape[:-1], count + 1], 0, weights.dtype)
    combine: Combine = "max" if binary_output else "add"
    bins = b.scatter_elements(
        bins, b.minimum(x, count), weights, axis=-1, combine=combine, wrap_negative=False
    )
    return b.narrow(bins, -1, 0, count)


@lowers("Bincount")
def flat_bincount(b: GraphBuilder, x: Value, size: Value, weights: Value) -> Value:
    return bincount(b, b.reshape(x, shape=[-1]), size, b.reshape(weights, shape=[-1]))


def _count_before(b: GraphBuilder, before: Value) -> Value:
    return b.reduce_sum(b.cast(before, dtype="int32"), axes=[-1])


@lowers("LowerBound")
def lower_bound(b: GraphBuilder, ordered: Value, x: Value) -> Value:
    return _count_before(b, b.less(b.unsqueeze(ordered, 1), b.unsqueeze(x, 2)))


@lowers("UpperBound")
def upper_bound(b: GraphBuilder, ordered: Value, x: Value) -> Value:
    return _count_before(b, b.less_equal(b.unsqueeze(ordered, 1), b.unsqueeze(x, 2)))
