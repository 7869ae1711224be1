"""Pushes transposes toward a graph's outputs, so that they meet and cancel."""

from collections.abc import Sequence
from typing import Any, TypeVar

from nnhal import ops
from nnhal.graph.nodes import Node, Value
from nnhal.model.passes.rewriter import Rewriter, rule
from nnhal.ops.reduction import Reduction

_Item = TypeVar("_Item")
Perm = Sequence[int]


def _inverse(perm: Perm) -> tuple[int, ...]:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def _undone(items: Sequence[_Item], perm: Perm) -> list[_Item]:
    """What belongs to each axis after `perm`, in the order from before it."""
    return [items[axis] for axis in _inverse(perm)]


def _is_reshape(shape: Sequence[object], perm: Perm) -> bool:
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


def _redo(b: Rewriter, transpose: Node, x: Value, perm: Perm | None = None) -> Value:
    with b.with_origins_of(transpose):
        op = transpose.op if perm is None else ops.Transpose(perm=tuple(perm))
        return b.apply(op, x, quantized=x.type if x.quantization else None)[0]


def _undo_all(b: Rewriter, inputs: Sequence[Value], transpose: Node) -> list[Value] | None:
    """`inputs` with `transpose` undone, if that costs nothing for any of them."""
    perm = transpose.op.attributes["perm"]
    back = ops.Transpose(perm=_inverse(perm))
    # A transpose that this adds must not be pushed through the same node in turn.
    fresh, undone = b.generation == 0, []
    for x in inputs:
        shape = (1,) * (len(perm) - x.rank) + x.shape
        producer = b.producer(x, ops.Transpose)
        weights = b.producer(x, ops.Dequantize, quantized=True)
        constant = (weights.inputs[0] if weights else x).data is not None
        with b.with_origins_of(transpose):
            if producer and producer.op.perm == perm:
                undone.append(producer.inputs[0])
            elif x.rank == 0:
                undone.append(x)
            elif constant or (fresh and (_is_reshape(shape, back.perm) or b.exists(back, x))):
                undone += b.apply(back, b.reshape(x, shape=shape))
            else:
                return None
    return undone


@rule(ops.Transpose)
def merge(b: Rewriter, node: Node, op: ops.Transpose) -> Value | None:
    if list(op.perm) == sorted(op.perm):
        return node.inputs[0]
    first = b.producer(node.inputs[0], ops.Transpose)
    return first and b.transpose(first.inputs[0], perm=[first.op.perm[axis] for axis in op.perm])


@rule(ops.Elementwise, ops.Concat)
def through_elementwise(b: Rewriter, node: Node, op: ops.Operator) -> Value | None:
    producers = {x: b.producer(x, ops.Transpose) for x in node.inputs if len(node.outputs) == 1}
    all_transposed, tried = all(producers.values()), set()
    for x, transpose in producers.items():
        # Transposing the result must not cost more than transposing `x` did.
        fills = x.shape == node.output.shape or isinstance(op, ops.Concat)
        fills |= x.rank == node.output.rank and all_transposed
        if not (transpose and fills) or transpose.op in tried:
            continue
        tried.add(transpose.op)
        if inputs := _undo_all(b, node.inputs, transpose):
            if isinstance(op, ops.Concat):
                op = op.replace(axis=transpose.op.perm[op.axis])
            return _redo(b, transpose, b.apply(op, *inputs)[0])
        b.take()
    return None


@rule(ops.Slice, ops.Pad)
def through_border(b: Rewriter, node: Node, op: ops.Operator) -> Value | None:
    transpose = b.producer(node.inputs[0], ops.Transpose)
    if not transpose:
        return None
    per_axis = {name: value for name, value in op.attributes.items() if isinstance(value, tuple)}
    op = op.replace(**{name: _undone(value, transpose.op.perm) for name, value in per_axis.items()})
    return _redo(b, transpose, b.apply(op, transpose.inputs[0])[0])


@rule(Reduction, ops.ArgMax, ops.ArgMin, ops.Softmax, ops.LogSoftmax)
def through_reduction(b: Rewriter, node: Node, op: Any) -> Value | None:
    (x,) = node.inputs
    transpose = b.producer(x, ops.Transpose)
    axes = op.axes if isinstance(op, Reduction) else (op.axis,)
    # Along the last axis these are at their fastest already.
    if not transpose or axes == (x.rank - 1,):
        return None
    perm = transpose.op.perm
    moved = [perm[axis] for axis in axes]
    op = op.replace(axes=moved) if isinstance(op, Reduction) else op.replace(axis=moved[0])
    (y,) = b.apply(op, transpose.inputs[0])
    left = perm if y.rank == x.rank else [axis for axis in perm if axis not in moved]
    return _redo(b, transpose, y, [sorted(left).index(axis) for axis in left])


@rule(ops.Reshape)
def through_squeeze(b: Rewriter, node: Node, op: ops.Reshape) -> Value | None:
    """For a reshape that only adds or drops axes of size 1."""
    (x,) = node.inputs
    transpose = b.sole_producer(x, ops.Transpose)
    if not transpose or [d for d in x.shape if d != 1] != [d for d in op.shape if d != 1]:
        return None
    sources = [transpose.op.perm[axis] for axis, dim in enumerate(x.shape) if dim != 1]
    # An axis of size 1 stays behind the axis that it follows, which suits channels-last users.
    keys, remaining, last = [], iter(sources), -1
    for position, dim in enumerate(op.shape):
        last = last if dim == 1 else next(remaining)
        keys.append((last, position))
    perm = [sorted(keys).index(key) for key in keys]
    return _redo(b, transpose, b.reshape(transpose.inputs[0], shape=_undone(op.shape, perm)), perm)


@rule(ops.Quantize, ops.Dequantize, quantized=True)
def through_quantization(b: Rewriter, node: Node, op: ops.Operator) -> Value | None:
    (x,), y = node.inputs, node.output
    transpose = b.producer(x, ops.Transpose, quantized=True)
    if not transpose or transpose.inputs[0].quantization != x.quantization:
        return None
    if any(v.quantization and v.quantization.axis is not None for v in (x, y)):
        return None
    target = y.type if y.quantization else None
    return _redo(b, transpose, b.apply(op, transpose.inputs[0], quantized=target)[0])


@rule(ops.Transpose, quantized=True)
def before_padding(b: Rewriter, node: Node, op: ops.Transpose) -> Value | None:
    """A transpose that did not cancel must not keep padding from the convolution after it."""
    pad = b.sole_producer(node.inputs[0], ops.Pad, quantized=True)
    if (
        not pad
        or len({(v.dtype, v.quantization) for v in (*pad.inputs, pad.output, node.output)}) > 1
    ):
        return None
    if node.output.quantization and node.output.quantization.axis is not None:
        return None
    x = _redo(b, node, pad.inputs[0])
    before, after = ([side[axis] for axis in op.perm] for side in (pad.op.before, pad.op.after))
    with b.with_origins_of(pad):
        moved = pad.op.replace(before=before, after=after)
        return b.apply(moved, x, quantized=x.type if x.quantization else None)[0]


@rule(ops.Transpose)
def as_reshape(b: Rewriter, node: Node, op: ops.Transpose) -> Value | None:
    """Comes last: as a transpose it might still have cancelled another."""
    (x,) = node.inputs
    return b.reshape(x, shape=node.output.shape) if _is_reshape(x.shape, op.perm) else None


RULES = (merge, through_elementwise, through_border, through_reduction, through_squeeze)
