"""Operators that rearrange elements."""

from nnhal import ops
from nnhal.driver import Node, pad_sources, slice_ends
from nnhal_onnxruntime.emitter import Emitter, Operand, lowers


@lowers(ops.Sizes)
def sizes(emit: Emitter, op: ops.Sizes, node: Node) -> str:
    """Only formulas hold it."""
    return emit.ints(op.values)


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
    ends = slice_ends(op, x)
    return emit("Slice", x, *map(emit.ints, (op.starts, ends, range(x.rank), op.steps)))


@lowers(ops.Concat)
def concat(emit: Emitter, op: ops.Concat, node: Node) -> str:
    return emit("Concat", *node.inputs, axis=op.axis)


@lowers(ops.Pad)
def pad(emit: Emitter, op: ops.Pad, node: Node) -> Operand:
    (x,) = node.inputs
    if op.mode == "constant" and x.rank:
        return emit("Pad", x, emit.ints(op.before + op.after), emit.constant(op.value, x.dtype))
    # ONNX's other modes lack `symmetric`, and padding that is longer than the axis.
    result: Operand = x
    for axis, sources in pad_sources(op, x):
        result = emit("Gather", result, emit.ints(sources), axis=axis)
    return result
