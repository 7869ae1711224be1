"""Reading and writing at indices that are data."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from nnhal import Builder, UnsupportedError, Value
from nnhal.adapter import (
    Dim,
    Operand,
    bounds,
    float_info,
    is_float,
    limits,
    maximum,
    normalize_axis,
    product,
)
from nnhal_tflite.lowering import hybrid
from nnhal_tflite.lowering.operation import Operation, converted, lowers, require

_SEGMENTS: dict[str, Literal["add", "mul", "max", "min"]] = {
    "UNSORTED_SEGMENT_SUM": "add",
    "UNSORTED_SEGMENT_PROD": "mul",
    "UNSORTED_SEGMENT_MAX": "max",
    "UNSORTED_SEGMENT_MIN": "min",
}


def _indices(b: Builder, indices: Value) -> Value:
    return indices if indices.dtype == np.int32 else converted(b, indices, np.int64)


def _positions(b: Builder, count: Dim, axis: int = 0, rank: int = 1) -> Value:
    """The numbers below `count`, along one axis of `rank`."""
    return b.reshape(b.iota(count=count), shape=[count if i == axis else 1 for i in range(rank)])


def _filled(b: Builder, value: float, like: Value, shape: Sequence[Dim]) -> Value:
    return b.broadcast(b.scalar(value, like.dtype), shape=shape)


@lowers("GATHER", options="Gather", copies=True)
def gather(op: Operation, x: Value, indices: Value) -> Value:
    b, axis, shared = op.b, normalize_axis(op.options.axis, x.rank), op.options.batch_dims
    shared += indices.rank * (shared < 0)
    indices = _indices(b, indices)
    if shared == 0:
        return b.gather(x, indices, axis=axis, wrap_negative=False)
    batch, outer, inner = x.shape[:shared], x.shape[shared:axis], x.shape[axis + 1 :]
    picks = indices.shape[shared:]
    flat = [product(batch), product(outer), product(picks), product(inner)]
    indices = b.broadcast(b.reshape(indices, shape=[flat[0], 1, flat[2], 1]), shape=flat)
    x = b.reshape(x, shape=[*flat[:2], x.shape[axis], flat[3]])
    picked = b.gather_elements(x, indices, axis=2, wrap_negative=False)
    return b.reshape(picked, shape=[*batch, *outer, *picks, *inner])


@lowers("GATHER_ND", copies=True)
def gather_nd(op: Operation, x: Value, indices: Value) -> Value:
    return op.b.gather_nd(x, _indices(op.b, indices), wrap_negative=False)


@lowers("EMBEDDING_LOOKUP", copies=True, stored=True)
def embedding_lookup(op: Operation, indices: Value, table: Value) -> Value:
    def rows(of: Operand) -> Value:
        return b.gather(of, indices, axis=0, wrap_negative=False)

    b = op.b
    if not is_float(op.output_dtype()) or table.quantization is None:
        return rows(op.real(table))
    # Only the rows that are read become floats, so that the table stays small.
    table = hybrid.signed(b, table)
    assert table.quantization
    if table.quantization.axis not in (None, 0) or any(table.quantization.zero_points):
        raise UnsupportedError("its table must be quantized by rows, with no zero point")
    scales = np.array(table.quantization.scales, np.float32).reshape(-1, *[1] * (table.rank - 1))
    steps = converted(b, rows(b.reinterpret(table, None)), np.float32)
    return b.mul(steps, scales if scales.size == 1 else rows(scales))


@lowers("SCATTER_ND")
def scatter_nd(op: Operation, indices: Value, updates: Value, sizes: Value) -> Value:
    b = op.b
    addends = converted(b, updates, np.int32) if updates.dtype == bool else updates
    zeros = _filled(b, 0, addends, b.dims(sizes, min=0))
    sums = b.scatter_nd(zeros, indices, addends, combine="add", wrap_negative=False)
    return converted(b, sums, updates.dtype)


@lowers("SPARSE_TO_DENSE", options="SparseToDense")
def sparse_to_dense(
    op: Operation, indices: Value, sizes: Value, values: Value, default: Value
) -> Value:
    b = op.b
    rows = indices if indices.rank == 2 else b.reshape(indices, shape=[-1, 1])
    dense = b.broadcast(b.reshape(default, shape=()), shape=b.dims(sizes, min=0))
    return b.scatter_nd(dense, rows, b.broadcast(values, shape=rows.shape[:1]), wrap_negative=False)


@lowers("DYNAMIC_UPDATE_SLICE", copies=True)
def dynamic_update_slice(op: Operation, x: Value, update: Value, starts: Value) -> Value:
    b = op.b
    starts = converted(b, starts, np.int64)
    # A start is moved back until the update fits, so it is 0 on every axis that it fills.
    moved = [axis for axis in range(x.rank) if x.shape[axis] != update.shape[axis]]
    if not moved:
        return update
    depth = moved[-1] + 1
    coordinates = []
    for axis in range(depth):
        places = _positions(b, update.shape[axis], axis, depth + 1)
        if axis in moved:
            start = b.maximum(b.narrow(starts, 0, axis, 1), 0)
            places = b.add(places, b.minimum(start, x.shape[axis] - update.shape[axis]))
        coordinates.append(b.broadcast(places, shape=[*update.shape[:depth], 1]))
    return b.scatter_nd(x, b.concat(*coordinates, axis=-1), update)


@lowers("SEGMENT_SUM")
def segment_sum(op: Operation, x: Value, segments: Value) -> Value:
    b = op.b
    (last,) = b.dims(b.maximum(b.reduce_max(segments, axes=[0]), -1), min=-1)
    zeros = _filled(b, 0, x, [last + 1, *x.shape[1:]])
    return b.scatter_nd(zeros, b.unsqueeze(segments, -1), x, combine="add", wrap_negative=False)


@lowers(*_SEGMENTS)
def unsorted_segment(op: Operation, x: Value, segments: Value, count: Value) -> Value:
    b, combine = op.b, _SEGMENTS[op.name]
    (rows,) = b.dims(count, min=0)
    ends = float_info(x.dtype) if is_float(x.dtype) else np.iinfo(x.dtype)
    neutral = {"add": 0, "mul": 1, "max": ends.min, "min": ends.max}[combine]
    # Negative segments are dropped: they go to an extra first row.
    start = b.broadcast(b.constant(neutral, x.dtype), shape=[rows + 1, *x.shape[segments.rank :]])
    targets = b.unsqueeze(b.add(b.maximum(segments, -1), 1), -1)
    return b.narrow(b.scatter_nd(start, targets, x, combine=combine), 0, 1, rows)


@lowers("ONE_HOT", options="OneHot")
def one_hot(op: Operation, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    b, axis = op.b, normalize_axis(op.options.axis, indices.rank + 1)
    classes = _positions(b, b.dims(depth, min=0)[0], axis, indices.rank + 1)
    hot = b.equal(b.unsqueeze(indices, axis), converted(b, classes, indices.dtype))
    return b.select(hot, b.reshape(on, shape=()), b.reshape(off, shape=()))


@lowers("REVERSE_SEQUENCE", options="ReverseSequence", copies=True)
def reverse_sequence(op: Operation, x: Value, lengths: Value) -> Value:
    b, time, batch = op.b, op.options.seq_dim, op.options.batch_dim
    steps = _positions(b, x.shape[time], time, x.rank)
    ends = b.unsqueeze(converted(b, lengths, np.int64), *set(range(x.rank)) - {batch})
    places = b.select(b.less(steps, ends), b.sub(b.sub(ends, 1), steps), steps)
    return b.gather_elements(x, b.broadcast(places, shape=x.shape), axis=time)


def _with_diagonal(b: Builder, x: Value, diagonal: Value) -> Value:
    rows, columns = x.shape[-2:]
    padded = b.pad_axis(diagonal, -1, 0, maximum(columns - diagonal.shape[-1], 0))
    on_diagonal = b.equal(_positions(b, rows, 0, 2), _positions(b, columns))
    return b.select(on_diagonal, b.unsqueeze(padded, -2), x)


@lowers("MATRIX_DIAG", copies=True)
def matrix_diag(op: Operation, diagonal: Value) -> Value:
    zeros = _filled(op.b, 0, diagonal, [*diagonal.shape, diagonal.shape[-1]])
    return _with_diagonal(op.b, zeros, diagonal)


@lowers("MATRIX_SET_DIAG", copies=True)
def matrix_set_diag(op: Operation, x: Value, diagonal: Value) -> Value:
    return _with_diagonal(op.b, x, diagonal)


@lowers("WHERE")
def where(op: Operation, x: Value) -> Value:
    return op.b.non_zero(x, count=op.b.new_symbol())


@lowers("UNIQUE", options="Unique", copies=True)
def unique(op: Operation, x: Value) -> Sequence[Value]:
    values, _, inverse, _ = op.b.unique(x, count=op.b.new_symbol(), sorted=False)
    return values, converted(op.b, inverse, op.output_dtype(1))


@lowers("STABLEHLO_GATHER", options="StablehloGather", copies=True)
def stablehlo_gather(op: Operation, x: Value, indices: Value) -> Value:
    """Windows of `slice_sizes`, whose starts are moved back until they fit."""
    b, options = op.b, op.options
    mapped, sizes = options.start_index_map, options.slice_sizes
    fits = all(bounds(whole - size)[1] >= 0 for whole, size in zip(x.shape, sizes, strict=True))
    require(fits, f"its windows {list(sizes)} are larger than {x.type}")
    if options.index_vector_dim == indices.rank:
        indices = b.unsqueeze(indices, -1)
    indices = b.move_axis(converted(b, indices, np.int64), options.index_vector_dim, -1)
    batch, depth = indices.shape[:-1], len(mapped)
    starts = b.reshape(indices, shape=[product(batch), *[1] * depth, depth])
    last = b.shape_tensor([x.shape[axis] - sizes[axis] for axis in mapped])
    limits.FOLDING.check(depth * math.prod(sizes[axis] for axis in mapped), "its window")
    offsets = np.moveaxis(np.indices([sizes[axis] for axis in mapped], np.int64), 0, -1)
    order = [*mapped, *(axis for axis in range(x.rank) if axis not in mapped)]
    kept = [size if axis in mapped else sizes[axis] for axis, size in enumerate(x.shape)]
    x = b.transpose(b.slice(x, starts=[0] * x.rank, steps=[1] * x.rank, shape=kept), perm=order)
    windows = b.gather_nd(x, b.add(b.minimum(b.maximum(starts, 0), last), offsets))
    windows = b.transpose(windows, perm=[0, *(1 + order.index(axis) for axis in range(x.rank))])
    inner = [size for axis, size in enumerate(sizes) if axis not in options.collapsed_slice_dims]
    rank = len(batch) + len(inner)
    places = [
        *(axis for axis in range(rank) if axis not in options.offset_dims),
        *options.offset_dims,
    ]
    windows = b.reshape(windows, shape=[*batch, *inner])
    return b.transpose(windows, perm=[places.index(axis) for axis in range(rank)])
