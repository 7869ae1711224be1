"""Gathers and scatters. One kernel checks the indices and turns them into offsets."""

import math
from collections.abc import Sequence

import numpy as np

from nnhal import ops
from nnhal.driver import Node
from nnhal_opencl.lowerings.movement import bits_of, copy, take, whole
from nnhal_opencl.lowerings.registry import COMBINATIONS, lowers
from nnhal_opencl.plan import Memory, Plan, dense


def _resolve(plan: Plan, node: Node, axes: Sequence[int], wrap: bool) -> tuple[Memory, int]:
    """The offsets that the node's indices name along `axes` of its input, and their number."""
    x, indices = node.inputs[:2]
    count = math.prod(indices.type.static_shape) // len(axes)
    table = plan.constant([(x.shape[axis], dense(x.shape)[axis]) for axis in axes], np.int32)
    offsets = plan.scratch(count, np.int32)
    arguments = len(axes), table, wrap, plan[indices], offsets, plan.fault, plan.node
    plan.each("indexing.resolve", indices.dtype, count, *arguments)
    return offsets, count


def _rows(plan: Plan, node: Node, wrap: bool) -> tuple[Memory, int, int]:
    """As `_resolve`, for rows of indices, and the size of the slices that they name."""
    x, indices = node.inputs[:2]
    depth = indices.type.static_shape[-1]
    return *_resolve(plan, node, range(depth), wrap), math.prod(x.type.static_shape[depth:])


def _but(axis: int, items: Sequence[int], replacement: int) -> list[int]:
    return [replacement if i == axis else item for i, item in enumerate(items)]


@lowers(ops.Gather)
def gather(plan: Plan, op: ops.Gather, node: Node) -> None:
    x, y = node.inputs[0], node.output
    offsets, count = _resolve(plan, node, [op.axis], op.wrap_negative)
    take(plan, plan[x], x.shape, op.axis, offsets, count, plan[y], y.dtype)


@lowers(ops.GatherNd)
def gather_nd(plan: Plan, op: ops.GatherNd, node: Node) -> None:
    x, y = node.inputs[0], node.output
    offsets, count, size = _rows(plan, node, op.wrap_negative)
    take(plan, plan[x], (1, size), 0, offsets, count, plan[y], y.dtype)


@lowers(ops.GatherElements)
def gather_elements(plan: Plan, op: ops.GatherElements, node: Node) -> None:
    x, y = node.inputs[0], node.output
    offsets, count = _resolve(plan, node, [op.axis], op.wrap_negative)
    walk = plan.walk(y.shape, _but(op.axis, dense(x.shape), 0), dense(y.shape))
    plan.each("movement.take", bits_of(y.dtype), count, walk, offsets, plan[x], plan[y])


def _scatter(
    plan: Plan,
    node: Node,
    combine: str,
    offsets: Memory,
    lines: tuple[int, Memory],
    length: int,
    step: tuple[int, int],
) -> None:
    (x, _, updates), y, (count, walk) = node.inputs, node.output, lines
    copy(plan, y.dtype, y.shape, whole(plan, x), whole(plan, y))
    dtype = bits_of(y.dtype) if combine == "replace" else y.dtype
    arguments = walk, length, np.array(step, np.int32), offsets, plan[updates], plan[y]
    plan.each("indexing.scatter", dtype, count, COMBINATIONS[combine], *arguments)


@lowers(ops.ScatterElements)
def scatter_elements(plan: Plan, op: ops.ScatterElements, node: Node) -> None:
    offsets, _ = _resolve(plan, node, [op.axis], op.wrap_negative)
    shape = node.inputs[1].type.static_shape
    others, strides = _but(op.axis, shape, 1), dense(shape)
    lines = math.prod(others), plan.walk(others, dense(node.output.shape), strides, strides)
    _scatter(plan, node, op.combine, offsets, lines, shape[op.axis], (strides[op.axis],) * 2)


@lowers(ops.ScatterNd)
def scatter_nd(plan: Plan, op: ops.ScatterNd, node: Node) -> None:
    offsets, count, size = _rows(plan, node, op.wrap_negative)
    lines = size, plan.walk([size], [1], [0], [1])
    _scatter(plan, node, op.combine, offsets, lines, count, (1, size))
