"""Gathers and scatters. Indices are forced into range here, and reported by a guard."""

import math

import numpy as np

from nnhal import UnsupportedError, ops
from nnhal.driver import Dim, Graph, Node, Value, formula
from nnhal_openvino.emitter import Emitter, Tensor, lowers

_REDUCTIONS = {"replace": "none", "add": "sum", "mul": "prod", "max": "max", "min": "min"}
_OF_BOOLEANS = {"add": "max", "mul": "min"}


def _in_range(emit: Emitter, indices: Value, size: Dim) -> Tensor:
    if indices.data is not None and isinstance(size, int):
        return emit.constant(indices.data.astype(np.int64) % size, np.int32)
    op, zero, narrow = emit.op, emit.number(0), emit.cast(emit.plain(indices), np.int32)
    # -1 for a negative index, else 0. A selection might pass the index through float32.
    negative = op.maximum(op.minimum(narrow, zero), emit.number(-1))
    wrapped = op.subtract(narrow, op.multiply(negative, emit.number(size)))
    return op.minimum(op.maximum(wrapped, zero), emit.number(size - 1))


@lowers(ops.Gather)
def gather(emit: Emitter, op: ops.Gather, node: Node) -> Tensor:
    x, indices = node.inputs
    return emit.take(emit.plain(x), _in_range(emit, indices, x.shape[op.axis]), op.axis)


def take_along(emit: Emitter, x: Value, positions: Tensor, like: Value, axis: int) -> Tensor:
    """GatherElements for `positions` that are shaped `like` a value, as a gather from flat `x`.

    OpenVINO's own wants equal sizes along the other axes, yet drops a slice that makes them so.
    """
    strides = [emit.number(math.prod(x.shape[i + 1 :])) for i in range(x.rank)]
    offsets = emit.op.multiply(positions, strides[axis])
    for other in (i for i in range(x.rank) if i != axis):
        steps = emit.op.range(*map(emit.number, (0, like.shape[other], 1)), "i32")
        line = emit.reshape(steps, [-1, *[1] * (x.rank - other - 1)])
        offsets = emit.op.add(offsets, emit.op.multiply(line, strides[other]))
    return emit.take(emit.reshape(emit.plain(x), [-1]), offsets, 0)


@lowers(ops.GatherElements)
def gather_elements(emit: Emitter, op: ops.GatherElements, node: Node) -> Tensor:
    x, indices = node.inputs
    return take_along(emit, x, _in_range(emit, indices, x.shape[op.axis]), indices, op.axis)


@lowers(ops.ScatterElements)
def scatter_elements(emit: Emitter, op: ops.ScatterElements, node: Node) -> Tensor:
    x, indices, updates = node.inputs
    if op.combine == "replace" and not emit.on_cpu:
        raise UnsupportedError("only the CPU writes repeated positions in order")
    data, new, reduction = emit.plain(x), emit.plain(updates), _REDUCTIONS[op.combine]
    if x.dtype == bool:
        data, new = (emit.cast(tensor, np.float32) for tensor in (data, new))
        reduction = _OF_BOOLEANS.get(op.combine, reduction)
    positions = _in_range(emit, indices, x.shape[op.axis])
    result = emit.op.scatter_elements_update(data, positions, new, emit.ints(op.axis), reduction)
    return emit.op.not_equal(result, emit.real(0)) if x.dtype == bool else result


@lowers(ops.GatherNd, ops.ScatterNd)
def by_rows(emit: Emitter, op: ops.Operator, node: Node) -> Graph:
    return formula(node)
