"""Gathers and scatters. Indices are forced into range here, and reported by a guard."""

import numpy as np

from nnhal import UnsupportedError, ops
from nnhal.driver import Dim, Graph, Node, Value, formula
from nnhal_onnxruntime.emitter import Emitter, lowers


def _in_range(emit: Emitter, indices: Value, size: Dim) -> str:
    if indices.data is not None and isinstance(size, int):
        return emit.ints(indices.data.astype(np.int64) % size)
    wide, zero, limit = emit.cast(indices, np.int64), emit.ints(0), emit.number(size)
    wrapped = emit("Where", emit("Less", wide, zero), emit("Add", wide, limit), wide)
    return emit("Min", emit("Max", wrapped, zero), emit.number(size - 1))


@lowers(ops.Gather, ops.GatherElements)
def gather(emit: Emitter, op: ops.Gather | ops.GatherElements, node: Node) -> str:
    x, indices = node.inputs
    return emit(op.name, x, _in_range(emit, indices, x.shape[op.axis]), axis=op.axis)


@lowers(ops.ScatterElements)
def scatter_elements(emit: Emitter, op: ops.ScatterElements, node: Node) -> str:
    x, indices, updates = node.inputs
    if op.combine == "replace" and not emit.on_cpu:
        raise UnsupportedError("only the CPU provider writes repeated positions in order")
    reductions = {"replace": "none"} | ({"max": "add", "min": "mul"} if x.dtype == bool else {})
    operands = x, _in_range(emit, indices, x.shape[op.axis]), updates
    reduction = reductions.get(op.combine, op.combine)
    return emit("ScatterElements", *operands, axis=op.axis, reduction=reduction)


@lowers(ops.GatherNd, ops.ScatterNd)
def by_rows(emit: Emitter, op: ops.Operator, node: Node) -> Graph:
    return formula(node)
