"""Operators that rearrange elements."""

import numpy as np

from nnhal import ops
from nnhal.driver import Node
from nnhal_onnxruntime.emitter import Emitter, Operand
from nnhal_onnxruntime.lowerings.registry import lowers


@lowers(ops.Reshape)
def reshape(emit: Emitter, op: ops.Reshape, node: Node) -> str:
    return emit.reshape(node.inputs[0], op.shape)


@lowers(ops.Transpose)
def transpose(emit: Emitter, op: ops.Transpose, node: Node) -> str:
    return emit.transpose(node.inputs[0], op.perm)


@lowers(ops.Broadcast)
def broadcast(emit: Emitter, op: ops.Broadcast, node: Node) -> str:
    return emit("Expand", node.inputs[0], emit.ints(op.shape))


@lowers(ops.Slice)
def strided_slice(emit: Emitter, op: ops.Slice, node: Node) -> Operand:
    (x,) = node.inputs
    if not x.rank:
        return x
    ends = np.array(op.starts) + np.array(op.shape) * op.steps
    # A negative end counts from the back, so the one before index 0 lies a whole axis further.
    ends = np.where(ends < 0, -1 - np.array(x.shape), ends)
    return emit("Slice", x, *map(emit.ints, (op.starts, ends, range(x.rank), op.steps)))


@lowers(ops.Concat)
def concat(emit: Emitter, op: ops.Concat, node: Node) -> str:
    return emit("Concat", *(x for x in node.inputs if x.type.size), axis=op.axis)


@lowers(ops.Pad)
def pad(emit: Emitter, op: ops.Pad, node: Node) -> Operand:
    (x,) = node.inputs
    if op.mode == "constant" and x.rank:
        return emit("Pad", x, emit.ints(op.before + op.after), emit.constant(op.value, x.dtype))
    # ONNX's other modes lack `symmetric`, and padding that is longer than the axis.
    result: Operand = x
    for axis, widths in enumerate(np.array([op.before, op.after]).T):
        if widths.any():
            sources = np.pad(np.arange(x.type.static_shape[axis]), widths, op.mode)
            result = emit("Gather", result, emit.ints(sources), axis=axis)
    return result
