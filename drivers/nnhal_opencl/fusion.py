"""Finds the addition and the clamp that a convolution or a linear layer can do as it stores."""

import math
from collections import Counter
from dataclasses import dataclass, replace

from nnhal import ops
from nnhal.driver import Graph, Node, Value, widen_float16


@dataclass(frozen=True)
class Fused:
    """`result = clamp(node + addend, low, high)`. `index` is the node's in its graph."""

    index: int
    node: Node
    result: Value
    addend: Value | None = None
    low: float = -math.inf
    high: float = math.inf


def fuse(graph: Graph) -> list[Fused]:
    """Every node is in one entry, with float16 widened. An entry has the place of its last node."""
    nodes = list(widen_float16(graph.nodes, graph.outputs))
    uses = Counter([*graph.outputs, *(value for _, node in nodes for value in node.inputs)])
    entries: dict[Value, Fused] = {}

    def head(value: Value) -> Fused | None:
        """The entry that computes `value`, if more can be joined to it."""
        entry = entries.get(value)
        if entry is None or uses[value] != 1 or (entry.low, entry.high) != (-math.inf, math.inf):
            return None
        able = isinstance(entry.node.op, ops.Conv | ops.Linear)
        return entry if able and not entry.node.quantized else None

    def joined(node: Node) -> Fused | None:
        if node.quantized:
            return None
        if isinstance(node.op, ops.Clamp) and (entry := head(node.inputs[0])):
            return replace(entry, low=node.op.low, high=node.op.high)
        if isinstance(node.op, ops.Add) and node.inputs[0].shape == node.inputs[1].shape:
            for own, other in (node.inputs, node.inputs[::-1]):
                if (entry := head(own)) and entry.addend is None:
                    return replace(entry, addend=other)
        return None

    for index, node in nodes:
        if entry := joined(node):
            del entries[entry.result]
            entries[node.output] = replace(entry, result=node.output)
        else:
            entries[node.output] = Fused(index, node, node.output)
    return list(entries.values())
