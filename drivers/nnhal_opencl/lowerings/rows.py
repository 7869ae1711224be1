"""Reductions, softmax and normalisation: the kernels in which work-items share a row."""

import math
from collections.abc import Sequence
from enum import IntFlag
from typing import Any

from nnhal import ops
from nnhal.driver import DType, Node
from nnhal_opencl.lowerings.registry import COMBINATIONS, lowers
from nnhal_opencl.plan import Launch, Plan, dense
from nnhal_opencl.sources import Program, computed_as, macros

_REDUCTIONS = {
    ops.ReduceSum: "add",
    ops.ReduceMean: "add",
    ops.ReduceProd: "mul",
    ops.ReduceMax: "max",
    ops.ReduceMin: "min",
}
# How many elements a lane should have to itself, before more lanes pay off.
_PER_LANE = 8
# How many work-items keep a GPU busy.
_ENOUGH_ITEMS = 1 << 14


class SoftmaxFlags(IntFlag):
    """As in `rows.cl`."""

    LOGARITHM = 1
    CAUSAL = 2
    ZERO_MASKED_ROWS = 4
    BOOLEAN_MASK = 8
    ADDED_MASK = 16


def over_rows(
    plan: Plan,
    kernel: str,
    dtype: DType,
    shape: Sequence[Any],
    axes: Sequence[int],
    arguments: Sequence[Any],
    more_strides: Sequence[Sequence[int]] = (),
) -> None:
    """Rows lie along `axes` of a dense tensor. The walks also follow `more_strides`."""
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    strides = [dense(shape), *more_strides]
    count, length = (math.prod(shape[axis] for axis in part) for part in (kept, axes))
    rows, along = (
        plan.walk([shape[a] for a in part], *([own[a] for a in part] for own in strides))
        for part in (kept, axes)
    )
    adjacent = bool(axes) and strides[0][axes[-1]] == 1
    # Where rows lie side by side, one lane each reads memory best, if there are enough of them.
    spread = adjacent or count < _ENOUGH_ITEMS
    best = min(1 << max(length // _PER_LANE, 1).bit_length() - 1, 64) if spread else 1
    if plan.device.is_cpu and length <= 4096:
        best = min(best, 4)
    program = Program("rows", macros(dtype))
    variants: dict[str, Launch] = {}
    for size in plan.group_sizes():
        for lanes in (min(wanted, size) for wanted in (best, 1, 8, 32)):
            given = (count, lanes, rows, along, length, *arguments)
            launch = Launch(program, kernel, given, -(-count * lanes // size), size)
            variants.setdefault(f"{size}/{lanes}", launch)
    problem = f"rows.{kernel} {dtype} 2^{count.bit_length()} 2^{length.bit_length()} {adjacent}"
    plan.add(problem, count * length, variants)


@lowers(*_REDUCTIONS)
def reduce(plan: Plan, op: ops.ReduceSum, node: Node) -> None:
    (x,), averages = node.inputs, isinstance(op, ops.ReduceMean)
    arguments = COMBINATIONS[_REDUCTIONS[type(op)]], averages, plan[x], plan[node.output]
    over_rows(plan, "reduce", x.dtype, x.shape, op.axes, arguments)


@lowers(ops.ArgMax, ops.ArgMin)
def arg_extreme(plan: Plan, op: ops.ArgMax | ops.ArgMin, node: Node) -> None:
    (x,) = node.inputs
    arguments = isinstance(op, ops.ArgMax), plan[x], plan[node.output]
    over_rows(plan, "arg_extreme", x.dtype, x.shape, [op.axis], arguments)


@lowers(ops.Softmax, ops.LogSoftmax)
def softmax(plan: Plan, op: ops.Softmax | ops.LogSoftmax, node: Node) -> None:
    (x,), flags = node.inputs, SoftmaxFlags.LOGARITHM * isinstance(op, ops.LogSoftmax)
    arguments = flags, computed_as(x.dtype).type(1), plan[x], None, plan[node.output]
    over_rows(plan, "softmax", x.dtype, x.shape, [op.axis], arguments)


@lowers(ops.LayerNorm, ops.RmsNorm, ops.GroupNorm)
def standardize(plan: Plan, op: ops.LayerNorm | ops.RmsNorm | ops.GroupNorm, node: Node) -> None:
    x, scale, *bias = node.inputs
    *leading, channels = x.type.static_shape
    shape = [math.prod(leading), 1, 1, channels]
    if isinstance(op, ops.GroupNorm):
        shape = [leading[0], math.prod(leading[1:]), op.groups, channels // op.groups]
    tensors = plan[x], plan[scale], plan[bias[0]] if bias else None, plan[node.output]
    arguments = bool(bias), computed_as(x.dtype).type(op.epsilon), *tensors
    over_rows(plan, "standardize", x.dtype, shape, [1, 3], arguments, [(0, 0, shape[3], 1)])
