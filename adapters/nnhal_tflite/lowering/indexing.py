"""Reading and writing at indices that are data."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from nnhal import UnsupportedError, Value
from nnhal.adapter import (
    Operand,
    bounds,
    is_float,
    limits,
    product,
)
from nnhal.adapter import lowerings as shared
from nnhal_tflite.lowering import hybrid
from nnhal_tflite.lowering.operation import Operation, lowers, lowers_by, require

lowers_by(shared.gather, "GATHER", options="Gather", copies=True)
lowers_by(shared.gather_nd, "GATHER_ND", copies=True)
lowers_by(shared.scatter_into_zeros, "SCATTER_ND")
lowers_by(shared.sparse_to_dense, "SPARSE_TO_DENSE", options="SparseToDense")
lowers_by(shared.update_block, "DYNAMIC_UPDATE_SLICE", copies=True)
lowers_by(shared.one_hot, "ONE_HOT", options="OneHot")
lowers_by(shared.reverse_sequence, "REVERSE_SEQUENCE", options="ReverseSequence", copies=True)
lowers_by(shared.diagonal_matrix, "MATRIX_DIAG", copies=True)
lowers_by(shared.set_diagonal, "MATRIX_SET_DIAG", copies=True)
lowers_by(shared.where, "WHERE")
lowers_by(partial(shared.sorted_segments, "add"), "SEGMENT_SUM")

_SEGMENTS: dict[str, shared.Combine] = {"SUM": "add", "PROD": "mul", "MAX": "max", "MIN": "min"}
for _name, _combine in _SEGMENTS.items():
    lowers_by(partial(shared.unsorted_segments, _combine), f"UNSORTED_SEGMENT_{_name}")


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
    steps = b.to(rows(b.reinterpret(table, None)), np.float32)
    return b.mul(steps, scales if scales.size == 1 else rows(scales))


@lowers("UNIQUE", options="Unique", copies=True)
def unique(op: Operation, x: Value) -> Sequence[Value]:
    values, _, inverse, _ = op.b.unique(x, count=op.b.new_symbol(), sorted=False)
    return values, op.b.to(inverse, op.output_dtype(1))


@lowers("STABLEHLO_GATHER", options="StablehloGather", copies=True)
def stablehlo_gather(op: Operation, x: Value, indices: Value) -> Value:
    """Windows of `slice_sizes`, whose starts are moved back until they fit."""
    b, options = op.b, op.options
    mapped, sizes = options.start_index_map, options.slice_sizes
    fits = all(bounds(whole - size)[1] >= 0 for whole, size in zip(x.shape, sizes, strict=True))
    require(fits, f"its windows {list(sizes)} are larger than {x.type}")
    if options.index_vector_dim == indices.rank:
        indices = b.unsqueeze(indices, -1)
    indices = b.move_axis(b.to(indices, np.int64), options.index_vector_dim, -1)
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
