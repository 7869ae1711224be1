"""Operators that rearrange elements."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnhal import ops
from nnhal.driver import Node, Value, pad_sources, slice_ends
from nnhal_openvino.emitter import ChannelsFirst, Emitter, Tensor, lowers, to_first, to_last

_ZERO = np.float32(0)


class Layout:
    """The layout that suits a node's inputs, for operators that can work in either."""

    def __init__(self, emit: Emitter, values: Sequence[Value]) -> None:
        rank = values[0].rank
        self._first = emit.prefers_first(values, rank)
        self._order = list(to_first(rank) if self._first else range(rank))
        self.of: Callable[[Value], Tensor] = emit.first if self._first else emit.plain

    def axis(self, axis: int) -> int:
        return self._order.index(axis)

    def arranged(self, per_axis: Any) -> list[Any]:
        return [per_axis[axis] for axis in self._order]

    def result(self, tensor: Tensor) -> Tensor:
        return ChannelsFirst(tensor) if self._first else tensor


@lowers(ops.Sizes)
def sizes(emit: Emitter, op: ops.Sizes, node: Node) -> Tensor:
    """Only formulas hold it."""
    return emit.ints(op.values)


@lowers(ops.Reshape)
def reshape(emit: Emitter, op: ops.Reshape, node: Node) -> Tensor:
    return emit.reshape(emit.plain(node.inputs[0]), op.shape, node.inputs[0].shape)


@lowers(ops.Transpose)
def transpose(emit: Emitter, op: ops.Transpose, node: Node) -> Tensor:
    (x,) = node.inputs
    layout = Layout(emit, [x])
    perm = tuple(map(layout.axis, op.perm))
    if x.rank >= 3 and perm == to_last(x.rank):
        return ChannelsFirst(layout.of(x))
    return emit.transpose(layout.of(x), perm)


@lowers(ops.Broadcast)
def broadcast(emit: Emitter, op: ops.Broadcast, node: Node) -> Tensor:
    x = emit.plain(node.inputs[0])
    return emit.op.broadcast(x, emit.ints(op.shape)) if op.shape else x


@lowers(ops.Slice)
def strided_slice(emit: Emitter, op: ops.Slice, node: Node) -> Tensor:
    (x,) = node.inputs
    if not x.rank:
        return emit.plain(x)
    ends = slice_ends(op, x)
    layout = Layout(emit, [x])
    bounds = (emit.ints(layout.arranged(part)) for part in (op.starts, ends, op.steps))
    return layout.result(emit.op.slice(layout.of(x), *bounds))


@lowers(ops.Concat)
def concat(emit: Emitter, op: ops.Concat, node: Node) -> Tensor:
    layout = Layout(emit, node.inputs)
    return layout.result(emit.op.concat([layout.of(x) for x in node.inputs], layout.axis(op.axis)))


def between_zeros(emit: Emitter, x: Tensor, before: Any, after: Any, zero: Any = _ZERO) -> Tensor:
    """Not as a Pad, which OpenVINO would merge into a convolution that cannot take so much."""

    def zeros(axis: int, width: int) -> Tensor:
        place = map(emit.ints, ([axis], [width], 0))
        return emit.op.broadcast(
            emit.constant(zero), emit.op.scatter_update(emit.shape_of(x), *place)
        )

    for axis, widths in enumerate(zip(before, after, strict=True)):
        first, last = ([zeros(axis, width)] if width else [] for width in widths)
        x = emit.op.concat([*first, x, *last], axis) if any(widths) else x
    return x


@lowers(ops.Pad)
def pad(emit: Emitter, op: ops.Pad, node: Node) -> Tensor:
    (x,) = node.inputs
    layout = Layout(emit, [x])
    result = layout.of(x)
    if op.mode == "constant" and x.rank:
        sides = layout.arranged(op.before), layout.arranged(op.after)
        if x.dtype.kind == "f" and op.value == 0 and not op.symbols:
            return layout.result(between_zeros(emit, result, *sides, np.array(op.value, x.dtype)))
        before, after = map(emit.ints, sides)
        fill = emit.constant(op.value, x.dtype)
        return layout.result(emit.op.pad(result, before, after, "constant", fill))
    # OpenVINO's other modes lack `wrap`, and padding that is longer than the axis.
    for axis, sources in pad_sources(op, x):
        result = emit.gather(result, sources, layout.axis(axis))
    return layout.result(result)
