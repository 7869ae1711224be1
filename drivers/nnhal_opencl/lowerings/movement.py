"""Operators that rearrange elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnhal import ops
from nnhal.driver import DType, Node, Value, pad_sources
from nnhal_opencl.lowerings.registry import lowers
from nnhal_opencl.plan import Memory, Plan, broadcast, dense


def bits_of(dtype: DType) -> DType:
    """One build serves all element types of a width."""
    return np.dtype(f"u{dtype.itemsize}")


def copy(
    plan: Plan,
    dtype: DType,
    shape: Sequence[Any],
    source: tuple[Memory, Sequence[int]],
    target: tuple[Memory, Sequence[int]],
    starts: Sequence[int] = (),
) -> None:
    """Each side is a memory and its strides along `shape`."""
    walk = plan.walk(shape, source[1], target[1], starts=starts)
    plan.each("movement.copy", bits_of(dtype), math.prod(shape), walk, source[0], target[0])


def whole(plan: Plan, value: Value) -> tuple[Memory, list[int]]:
    return plan[value], dense(value.shape)


def permuted(
    plan: Plan, x: Value, shape: Sequence[Any], perm: Sequence[int], dtype: DType | None = None
) -> Memory:
    """`x` reshaped and transposed. A constant is rearranged once, and may change its type."""
    if x.data is not None:
        data = x.data if x.shape == tuple(shape) else x.data.reshape(shape)
        return plan.constant(data.transpose(perm), dtype or x.dtype, (x.id, *shape, *perm))
    result, strides = plan.scratch(math.prod(shape), x.dtype), dense(shape)
    moved, source = [shape[axis] for axis in perm], [strides[axis] for axis in perm]
    copy(plan, x.dtype, moved, (plan[x], source), (result, dense(moved)))
    return result


def take(
    plan: Plan,
    x: Memory,
    shape: Sequence[Any],
    axis: int,
    offsets: Memory,
    count: int,
    y: Memory,
    dtype: DType,
) -> None:
    """Fills `y` with `count` slices along `axis` of `x`, which has `shape`."""
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    walk = plan.walk((outer, count, inner), (shape[axis] * inner, 0, 1), (0, 1, 0))
    plan.each("movement.take", bits_of(dtype), outer * count * inner, walk, offsets, x, y)


@lowers(ops.Reshape)
def reshape(plan: Plan, op: ops.Reshape, node: Node) -> None:
    plan.alias(node.output, plan[node.inputs[0]])


@lowers(ops.Transpose)
def transpose(plan: Plan, op: ops.Transpose, node: Node) -> None:
    (x,) = node.inputs
    plan.alias(node.output, permuted(plan, x, x.shape, op.perm))


@lowers(ops.Broadcast)
def repeat(plan: Plan, op: ops.Broadcast, node: Node) -> None:
    (x,), y = node.inputs, node.output
    copy(plan, y.dtype, y.shape, (plan[x], broadcast(x.shape, y.rank)), whole(plan, y))


def _offset(position: Sequence[Any], x: Value) -> int:
    return sum(index * stride for index, stride in zip(position, dense(x.shape), strict=True))


@lowers(ops.Slice)
def strided_slice(plan: Plan, op: ops.Slice, node: Node) -> None:
    (x,), y = node.inputs, node.output
    if y.type.size:
        strides = [step * stride for step, stride in zip(op.steps, dense(x.shape), strict=True)]
        copy(plan, y.dtype, y.shape, (plan[x], strides), whole(plan, y), [_offset(op.starts, x)])


@lowers(ops.Concat)
def concat(plan: Plan, op: ops.Concat, node: Node) -> None:
    y, start = node.output, 0
    for x in node.inputs:
        copy(plan, y.dtype, x.shape, whole(plan, x), whole(plan, y), (0, start))
        start += math.prod(x.type.static_shape[op.axis :])


@lowers(ops.Pad)
def pad(plan: Plan, op: ops.Pad, node: Node) -> None:
    (x,), y = node.inputs, node.output
    if op.mode == "constant":
        with np.errstate(over="ignore"):
            fill = plan.constant(np.array(op.value).astype(y.dtype))
        copy(plan, y.dtype, y.shape, (fill, [0] * y.rank), whole(plan, y))
        copy(plan, y.dtype, x.shape, whole(plan, x), whole(plan, y), (0, _offset(op.before, y)))
        return
    memory, shape = plan[x], list(x.type.static_shape)
    for axis, sources in pad_sources(op, x):
        padded = [*shape[:axis], len(sources), *shape[axis + 1 :]]
        result = plan.scratch(math.prod(padded), y.dtype)
        offsets = plan.constant(sources * dense(shape)[axis], np.int32)
        take(plan, memory, shape, axis, offsets, len(sources), result, y.dtype)
        memory, shape = result, padded
    plan.alias(y, memory)
