"""Nodes with an empty operand or result. Providers handle those badly, and little is to compute."""

import numpy as np

from nnhal import ops
from nnhal.driver import Node, evaluate
from nnhal_onnxruntime.emitter import Emitter, Operand, Refusal
from nnhal_onnxruntime.lowerings.movement import concat

_GATHERS = (ops.Gather, ops.GatherElements, ops.GatherNd)


def without_elements(emit: Emitter, node: Node) -> Operand | list[str]:
    op, y = node.op, node.output
    # A guard reports any index into nothing.
    if y.type.size == 0 or isinstance(op, _GATHERS):
        return [emit.constant(np.zeros(v.type.static_shape, v.dtype)) for v in node.outputs]
    if isinstance(op, ops.Concat):
        return concat(emit, op, node)
    if isinstance(op, ops.ScatterElements | ops.ScatterNd):
        return node.inputs[0]
    if isinstance(op, ops.Linear | ops.Conv | ops.ConvTranspose) and len(node.inputs) == 3:
        return emit("Expand", node.inputs[2], emit.ints(y.shape))
    if isinstance(op, ops.Attention) and node.inputs[2].type.size:
        raise Refusal("the queries have no features")
    zeros = [np.zeros(x.type.static_shape, x.dtype) for x in node.inputs]
    return [emit.constant(result) for result in evaluate(node, zeros)]
