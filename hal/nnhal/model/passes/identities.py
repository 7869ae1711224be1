"""Removes operators that do nothing, and merges neighbours of one kind.

Every rule holds for NaN, infinities and signed zeros too: `x + 0` and `x * 0` are left alone.
"""

import math

from nnhal import ops
from nnhal.graph.nodes import Node, Value
from nnhal.graph.types import HALVES
from nnhal.model.passes.rewriter import Rewriter, rule


@rule(ops.Reshape, ops.Broadcast, ops.Cast, ops.Pad)
def same_type(b: Rewriter, node: Node, op: ops.Operator) -> Value | None:
    return node.inputs[0] if node.inputs[0].type == node.output.type else None


@rule(ops.Slice)
def whole_slice(b: Rewriter, node: Node, op: ops.Slice) -> Value | None:
    (x,) = node.inputs
    whole = x.shape == op.shape and set(op.starts) <= {0} and set(op.steps) <= {1}
    return x if whole else None


@rule(ops.Reshape, quantized=True)
def reshape_twice(b: Rewriter, node: Node, op: ops.Reshape) -> Value | None:
    first = b.producer(node.inputs[0], ops.Reshape, quantized=True)
    if not first or len({v.quantization for v in (*first.inputs, *node.inputs, node.output)}) > 1:
        return None
    target = node.output.type if node.quantized else None
    return b.apply(op, first.inputs[0], quantized=target)[0]


@rule(ops.Concat)
def empty_parts(b: Rewriter, node: Node, op: ops.Concat) -> Value | None:
    parts = [part for part in node.inputs if part.shape[op.axis] != 0] or node.inputs[:1]
    if len(parts) == 1:
        return parts[0]
    return b.concat(*parts, axis=op.axis) if len(parts) < len(node.inputs) else None


@rule(ops.Mul, ops.Div, ops.Pow)
def small_constant(b: Rewriter, node: Node, op: ops.Operator) -> Value | None:
    x, y = node.inputs
    if isinstance(op, ops.Mul) and b.number(x) == 1:
        x, y = y, x
    if x.shape != node.output.shape:
        return None
    if isinstance(op, ops.Pow) and b.number(y) == 2:
        return b.mul(x, x)
    if isinstance(op, ops.Pow) and b.number(y) == 3 and x.dtype not in HALVES:
        return b.mul(b.mul(x, x), x)
    return x if b.number(y) == 1 else None


@rule(ops.Maximum, ops.Minimum)
def bound_as_clamp(b: Rewriter, node: Node, op: ops.Operator) -> Value | None:
    for x, y in (node.inputs, node.inputs[::-1]):
        bound = b.number(y)
        if isinstance(bound, float) and not math.isnan(bound) and x.shape == node.output.shape:
            return b.clamp(x, low=bound) if isinstance(op, ops.Maximum) else b.clamp(x, high=bound)
    return None


@rule(ops.Clamp)
def clamp_twice(b: Rewriter, node: Node, op: ops.Clamp) -> Value | None:
    if (op.low, op.high) == (-math.inf, math.inf):
        return node.inputs[0]
    first = b.sole_producer(node.inputs[0], ops.Clamp)
    if not first:
        return None
    b.fuse()
    low, high = (min(max(end, op.low), op.high) for end in (first.op.low, first.op.high))
    return b.clamp(first.inputs[0], low=low, high=high)


# These also apply to what a composite decomposes into, since they make no composite.
BASIC = (same_type, whole_slice, reshape_twice, empty_parts)
RULES = (*BASIC, small_constant, bound_as_clamp, clamp_twice)
