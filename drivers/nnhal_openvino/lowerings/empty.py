"""Nodes with an empty operand or result. Plugins handle those badly, and little is to compute."""

import numpy as np

from nnhal import ops
from nnhal.driver import Node, evaluate
from nnhal_openvino.emitter import Emitter, Refusal, Tensor
from nnhal_openvino.lowerings.movement import concat

_GATHERS = (ops.Gather, ops.GatherElements, ops.GatherNd)


def without_elements(emit: Emitter, node: Node) -> Tensor:
    op, y = node.op, node.output
    if y.type.size == 0:
        return [None] * len(node.outputs)
    if isinstance(op, _GATHERS):
        # A guard reports any index into nothing.
        return emit.constant(np.zeros(y.type.static_shape, y.dtype))
    if isinstance(op, ops.Concat):
        return concat(emit, op, node)
    if isinstance(op, ops.ScatterElements | ops.ScatterNd):
        return emit.plain(node.inputs[0])
    if isinstance(op, ops.Linear | ops.Conv | ops.ConvTranspose) and len(node.inputs) == 3:
        return emit.op.broadcast(emit.plain(node.inputs[2]), emit.ints(y.shape))
    if isinstance(op, ops.Attention) and node.inputs[2].type.size:
        raise Refusal("the queries have no features")
    zeros = [np.zeros(x.type.static_shape, x.dtype) for x in node.inputs]
    return [emit.constant(result) for result in evaluate(node, zeros)]
