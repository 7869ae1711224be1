"""Convolution and pooling."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnhal import ops
from nnhal.driver import Node
from nnhal_opencl.fusion import Fused
from nnhal_opencl.lowerings.movement import permuted
from nnhal_opencl.lowerings.products import Product, epilogue
from nnhal_opencl.lowerings.registry import COMBINATIONS, lowers, lowers_fused
from nnhal_opencl.plan import Memory, Plan

# Groups with fewer outputs would leave most of a tile empty.
_NARROW = 8


def _geometry(
    plan: Plan, op: ops.Conv | ops.MaxPool | ops.AveragePool, node: Node, window: Sequence[Any]
) -> Memory:
    """The `Geometry` of `geometry.cl`."""

    def member(axes: Sequence[Any], absent: int, last: Any = 0) -> list[Any]:
        return [*[*reversed(axes), absent, absent, absent][:3], last]

    counted = (op.counted_before, op.counted_after) if isinstance(op, ops.AveragePool) else ((), ())
    members = [member(x.shape[1:-1], 1, x.shape[-1]) for x in (node.inputs[0], node.output)]
    members += [member(axes, 1) for axes in (window, op.strides, op.dilations)]
    members += [member(axes, 0) for axes in (op.before, *counted)]
    return plan.constant(members, np.int32)


@lowers(ops.MaxPool, ops.AveragePool)
def pool(plan: Plan, op: ops.MaxPool | ops.AveragePool, node: Node) -> None:
    (x,), y = node.inputs, node.output
    combination = COMBINATIONS["max" if isinstance(op, ops.MaxPool) else "add"]
    geometry = _geometry(plan, op, node, op.window)
    plan.each("windows.pool", y.dtype, y.type.size, geometry, combination, plan[x], plan[y])


def _taps(plan: Plan, op: ops.Conv, window: Sequence[int], depth: int) -> Memory:
    """For each weight of one output, its offset within the window and its channel."""
    *positions, channels = np.indices((*window, depth)).reshape(len(window) + 1, -1)
    table = np.zeros((len(channels), 4), np.int32)
    for column, (taps, gap) in enumerate(zip(positions[::-1], op.dilations[::-1], strict=True)):
        table[:, column] = taps * gap
    table[:, 3] = channels
    return plan.constant(table)


@lowers_fused(ops.Conv)
def conv(plan: Plan, op: ops.Conv, fused: Fused) -> None:
    node, (x, weights), y = fused.node, fused.node.inputs[:2], fused.result
    outputs, *window, depth = weights.type.static_shape
    width, terms = outputs // op.groups, math.prod(window) * depth
    geometry = _geometry(plan, op, node, window)
    if op.groups > 1 and width < _NARROW:
        tensors = plan[x], permuted(plan, weights, (outputs, terms), (1, 0)), plan[y]
        arguments = geometry, depth, width, *tensors, *epilogue(plan, y.dtype, fused)
        plan.each("windows.narrow_convolution", y.dtype, y.type.size, *arguments)
        return
    product = Product(y.dtype, math.prod(y.type.static_shape[:-1]), width, terms)
    if op.groups > 1 or max(*window, *op.strides) > 1 or any(op.before + op.after):
        product.batches, product.steps = [op.groups], [[depth], [terms * width], [width]]
        product.window, product.c_pitch = (geometry, _taps(plan, op, window, depth)), outputs
    matrix = product.weights(plan, weights, (op.groups, width, terms), (0, 2, 1))
    product.launch(plan, plan[x], matrix, plan[y], fused)
