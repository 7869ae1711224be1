"""Gathers and scatters. Indices are forced into range here, and reported by a guard."""

import math

import numpy as np

from nnhal import UnsupportedError, ops
from nnhal.driver import Node, Value
from nnhal_onnxruntime.emitter import Emitter, Operand, lowers


def _in_range(emit: Emitter, indices: Value, sizes: int | tuple[int, ...]) -> str:
    """Indices from 0 to `sizes - 1`, where `sizes` broadcasts along the last axis."""
    limits = np.array(sizes, np.int64)
    if indices.data is not None:
        return emit.ints(indices.data % limits)
    wide, zero = emit.cast(indices, np.int64), emit.ints(0)
    wrapped = emit("Where", emit("Less", wide, zero), emit("Add", wide, emit.ints(limits)), wide)
    return emit("Min", emit("Max", wrapped, zero), emit.ints(limits - 1))


def _as_rows(emit: Emitter, x: Value, indices: Value) -> tuple[str, str]:
    """`x` as a matrix with a row for each slice that `indices` can name, and their row numbers."""
    depth = indices.type.static_shape[-1]
    sizes = x.type.static_shape[:depth]
    strides = emit.ints([math.prod(sizes[axis + 1 :]) for axis in range(depth)])
    terms = emit.reshape(emit("Mul", _in_range(emit, indices, sizes), strides), (-1, depth))
    rows = emit("ReduceSum", terms, emit.ints([1]), keepdims=1)
    return emit.reshape(x, (math.prod(sizes), -1)), rows


@lowers(ops.Gather, ops.GatherElements)
def gather(emit: Emitter, op: ops.Gather | ops.GatherElements, node: Node) -> str:
    x, indices = node.inputs
    return emit(op.name, x, _in_range(emit, indices, x.type.static_shape[op.axis]), axis=op.axis)


@lowers(ops.GatherNd)
def gather_nd(emit: Emitter, op: ops.GatherNd, node: Node) -> str:
    return emit.reshape(emit("Gather", *_as_rows(emit, *node.inputs)), node.output.shape)


def _scatter(emit: Emitter, combine: str, node: Node, axis: int, *operands: Operand) -> str:
    if combine == "replace" and not emit.on_cpu:
        raise UnsupportedError("only the CPU provider writes repeated positions in order")
    if combine in ("max", "min") and node.output.dtype == bool:
        combine = "add" if combine == "max" else "mul"
    reduction = "none" if combine == "replace" else combine
    return emit("ScatterElements", *operands, axis=axis, reduction=reduction)


@lowers(ops.ScatterElements)
def scatter_elements(emit: Emitter, op: ops.ScatterElements, node: Node) -> str:
    x, indices, updates = node.inputs
    positions = _in_range(emit, indices, x.type.static_shape[op.axis])
    return _scatter(emit, op.combine, node, op.axis, x, positions, updates)


@lowers(ops.ScatterNd)
def scatter_nd(emit: Emitter, op: ops.ScatterNd, node: Node) -> str:
    """ONNX Runtime's own ScatterND races where positions repeat."""
    x, indices, updates = node.inputs
    *leading, depth = indices.type.static_shape
    shape = math.prod(leading), math.prod(x.type.static_shape[depth:])
    matrix, rows = _as_rows(emit, x, indices)
    operands = matrix, emit("Expand", rows, emit.ints(shape)), emit.reshape(updates, shape)
    return emit.reshape(_scatter(emit, op.combine, node, 0, *operands), x.shape)
