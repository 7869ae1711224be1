"""Running totals and sorting."""

import math
from collections.abc import Iterator

import numpy as np

from nnhal import ops
from nnhal.driver import Node, Value
from nnhal_opencl.lowerings.registry import COMBINATIONS, lowers
from nnhal_opencl.plan import Memory, Plan


def _lines(plan: Plan, x: Value, axis: int) -> tuple[int, int, int, Memory]:
    """The sizes before, of and after `axis`, and the walk to the start of each line along it."""
    shape = x.type.static_shape
    outer, length, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    return outer, length, inner, plan.walk((outer, inner), (length * inner, 1))


@lowers(ops.Cumulative)
def cumulative(plan: Plan, op: ops.Cumulative, node: Node) -> None:
    (x,) = node.inputs
    outer, length, inner, rows = _lines(plan, x, op.axis)
    arguments = COMBINATIONS[op.combine], rows, length, inner, plan[x], plan[node.output]
    plan.each("ordering.accumulate", x.dtype, outer * inner, *arguments)


def _partners(length: int) -> Iterator[int]:
    """A bitonic network that sorts every run upward: a mirror, then halving distances."""
    for level in range(max((length - 1).bit_length(), 1)):
        yield (2 << level) - 1
        yield from (1 << bit for bit in reversed(range(level)))


@lowers(ops.TopK)
def top_k(plan: Plan, op: ops.TopK, node: Node) -> None:
    (x,), (values, indices) = node.inputs, node.outputs
    outer, length, inner, rows = _lines(plan, x, op.axis)
    order = plan.scratch(outer * length * inner, np.int32)
    for index, partner in enumerate(_partners(length)):
        arguments = rows, length, inner, op.largest, partner, index == 0, plan[x], order
        plan.each("ordering.sort_round", x.dtype, x.type.size, *arguments)
    walk = plan.walk((outer, op.k, inner), (length * inner, 0, 1), (length * inner, 1, length))
    tensors = plan[x], order, plan[values], plan[indices]
    plan.each("ordering.take_sorted", x.dtype, values.type.size, walk, inner, *tensors)
