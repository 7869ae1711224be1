"""Gathers and scatters. Indices are forced into range here, and reported by a guard."""

import math

import numpy as np

from nnhal import UnsupportedError, ops
from nnhal.driver import Node, Value
from nnhal_openvino.emitter import Emitter, Tensor, lowers

_REDUCTIONS = {"replace": "none", "add": "sum", "mul": "prod", "max": "max", "min": "min"}


def _in_range(emit: Emitter, indices: Value, sizes: int | tuple[int, ...]) -> Tensor:
    """Indices from 0 to `sizes - 1`, where `sizes` broadcasts along the last axis."""
    limits = np.array(sizes, np.int32)
    if indices.data is not None:
        return emit.constant(indices.data % limits, np.int32)
    op, zero, narrow = emit.op, emit.constant(0, np.int32), emit.cast(emit.plain(indices), np.int32)
    # -1 for a negative index, else 0. A selection might pass the index through float32.
    negative = op.maximum(op.minimum(narrow, zero), emit.constant(-1, np.int32))
    wrapped = op.subtract(narrow, op.multiply(negative, emit.constant(limits)))
    return op.minimum(op.maximum(wrapped, zero), emit.constant(limits - 1))


@lowers(ops.Gather)
def gather(emit: Emitter, op: ops.Gather, node: Node) -> Tensor:
    x, indices = node.inputs
    positions = _in_range(emit, indices, x.type.static_shape[op.axis])
    return emit.take(emit.plain(x), positions, op.axis)


def take_along(emit: Emitter, x: Value, positions: Tensor, like: Value, axis: int) -> Tensor:
    """GatherElements for `positions` that are shaped `like` a value, as a gather from flat `x`.

    OpenVINO's own wants equal sizes along the other axes, yet drops a slice that makes them so.
    """
    shape = x.type.static_shape
    strides = [math.prod(shape[i + 1 :]) for i in range(x.rank)]
    grid = np.indices(like.type.static_shape, sparse=True)
    starts = sum(grid[i] * strides[i] for i in range(x.rank) if i != axis)
    steps = emit.op.multiply(positions, emit.constant(strides[axis], np.int32))
    offsets = emit.op.add(steps, emit.constant(starts, np.int32))
    return emit.take(emit.reshape(emit.plain(x), [-1]), offsets, 0)


@lowers(ops.GatherElements)
def gather_elements(emit: Emitter, op: ops.GatherElements, node: Node) -> Tensor:
    x, indices = node.inputs
    positions = _in_range(emit, indices, x.type.static_shape[op.axis])
    return take_along(emit, x, positions, indices, op.axis)


def _rows(emit: Emitter, x: Value, indices: Value) -> Tensor:
    return _in_range(emit, indices, x.type.static_shape[: indices.type.static_shape[-1]])


@lowers(ops.GatherNd)
def gather_nd(emit: Emitter, op: ops.GatherNd, node: Node) -> Tensor:
    x, indices = node.inputs
    return emit.op.gather_nd(emit.plain(x), _rows(emit, x, indices))


def _scatter(emit: Emitter, combine: str, node: Node, axis: int, *operands: Tensor) -> Tensor:
    if combine == "replace" and not emit.on_cpu:
        raise UnsupportedError("only the CPU writes repeated positions in order")
    if node.output.dtype == bool and combine != "replace":
        raise UnsupportedError(f"combine={combine} is not defined for booleans in OpenVINO")
    return emit.op.scatter_elements_update(*operands, emit.ints(axis), _REDUCTIONS[combine])


@lowers(ops.ScatterElements)
def scatter_elements(emit: Emitter, op: ops.ScatterElements, node: Node) -> Tensor:
    x, indices, updates = node.inputs
    positions = _in_range(emit, indices, x.type.static_shape[op.axis])
    return _scatter(emit, op.combine, node, op.axis, emit.plain(x), positions, emit.plain(updates))


@lowers(ops.ScatterNd)
def scatter_nd(emit: Emitter, op: ops.ScatterNd, node: Node) -> Tensor:
    """On `x` as a matrix: OpenVINO's own ScatterNDUpdate races where positions repeat."""
    x, indices, updates = node.inputs
    (*leading, depth), sizes = indices.type.static_shape, x.type.static_shape
    shape = math.prod(leading), math.prod(sizes[depth:])
    coordinates = emit.reshape(_rows(emit, x, indices), (-1, depth))
    rows = emit.gather(coordinates, [0], 1)
    for axis in range(1, depth):
        scaled = emit.op.multiply(rows, emit.constant(sizes[axis], np.int32))
        rows = emit.op.add(scaled, emit.gather(coordinates, [axis], 1))
    operands = (
        emit.reshape(emit.plain(x), (-1, shape[1])),
        emit.op.broadcast(rows, emit.ints(shape)),
        emit.reshape(emit.plain(updates), shape),
    )
    return emit.reshape(_scatter(emit, op.combine, node, 0, *operands), sizes)
