"""Attention as two products around one kernel that scales, masks and normalises."""

import math

from nnhal import ops
from nnhal.driver import Node
from nnhal_opencl.lowerings.movement import permuted
from nnhal_opencl.lowerings.products import Product
from nnhal_opencl.lowerings.registry import lowers
from nnhal_opencl.lowerings.rows import SoftmaxFlags, over_rows
from nnhal_opencl.plan import Plan, broadcast


@lowers(ops.Attention)
def attention(plan: Plan, op: ops.Attention, node: Node) -> None:
    query, key, value, *masks = node.inputs
    batch, heads, length, depth = query.type.static_shape
    _, groups, keys, width = value.type.static_shape
    shape, dtype = (batch, heads, length, keys), query.dtype
    scores, weights = (plan.scratch(math.prod(shape), dtype) for _ in range(2))
    # The heads of a group share its keys, so their queries are the rows of one product.
    rows = heads // max(groups, 1) * length

    def product(columns: int, inner: int) -> Product:
        steps = [[rows * inner], [inner * columns], [rows * columns]]
        return Product(dtype, rows, columns, inner, [batch * groups], steps)

    transposed = permuted(plan, key, key.shape, (0, 1, 3, 2))
    product(keys, depth).launch(plan, plan[query], transposed, scores)

    flags = SoftmaxFlags.CAUSAL * op.causal + SoftmaxFlags.ZERO_MASKED_ROWS * op.zero_masked_rows
    mask, mask_strides = None, [0] * 4
    for given in masks:
        flags += SoftmaxFlags.BOOLEAN_MASK if given.dtype == bool else SoftmaxFlags.ADDED_MASK
        mask, mask_strides = plan[given], broadcast(given.shape, 4)
    arguments = flags, dtype.type(op.scale), scores, mask, weights
    over_rows(plan, "softmax", dtype, shape, [3], arguments, [mask_strides, (0, 0, 1, -1)])

    product(width, keys).launch(plan, weights, plan[value], plan[node.output])
