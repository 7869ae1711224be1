"""Reductions, running sums and ordering."""

from collections.abc import Sequence

import numpy as np

from nnhal import ops
from nnhal.driver import Graph, Node, formula
from nnhal_onnxruntime.emitter import Emitter, Operand, lowers


@lowers(ops.ReduceSum, ops.ReduceProd, ops.ReduceMax, ops.ReduceMin, ops.ReduceMean)
def reduce(emit: Emitter, op: ops.ReduceSum, node: Node) -> Operand | Graph:
    (x,) = node.inputs
    if not op.axes:
        return x
    if x.dtype.kind in "iu" and isinstance(op, ops.ReduceSum | ops.ReduceProd):
        return formula(node)
    wide = emit.cast(x, np.int32) if x.dtype == bool else x
    result = emit(op.name, wide, emit.ints(op.axes), keepdims=int(op.keep_dims))
    return emit.cast(result, bool) if x.dtype == bool else result


@lowers(ops.ArgMax, ops.ArgMin)
def arg_extreme(emit: Emitter, op: ops.ArgMax | ops.ArgMin, node: Node) -> str:
    return emit(op.name, *node.inputs, axis=op.axis, keepdims=int(op.keep_dims))


@lowers(ops.Cumulative)
def cumulative(emit: Emitter, op: ops.Cumulative, node: Node) -> str | Graph:
    if op.combine != "add":
        return formula(node)
    return emit("CumSum", *node.inputs, emit.ints(op.axis))


@lowers(ops.TopK)
def top_k(emit: Emitter, op: ops.TopK, node: Node) -> list[str]:
    (x,) = node.inputs

    def top(keys: Operand) -> Sequence[str]:
        k = emit.ints([op.k])
        return emit.several(2, "TopK", keys, k, axis=op.axis, largest=int(op.largest))

    if x.dtype.kind != "f":
        _, indices = top(x)
    else:
        # NaN has no place in the order that ONNX Runtime sorts by. It first counts as infinity,
        # and a second pass tells the two apart.
        infinity, is_nan = emit.constant(np.inf, x.dtype), emit("IsNaN", x)
        keys = emit("Where", is_nan, infinity, x)
        values, indices = top(keys)
        flags = (emit.cast(flag, np.float32) for flag in (is_nan, emit("Equal", keys, infinity)))
        indices = emit(
            "Where", emit("Equal", values, infinity), top(emit("Add", *flags))[1], indices
        )
    return [emit("GatherElements", x, indices, axis=op.axis), indices]
