"""Finds the addition and the clamp that a convolution or a linear layer can do as it stores."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from nnhal import ops
from nnhal.driver import Graph, Node, Value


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
    """Every node is in one entry. An entry has the place of its last node."""
    uses = Counter([*graph.outputs, *(value for node in graph.nodes for value in node.inputs)])
    entries: dict[Value, Fused] = {}

    def head(value: Value) -> Fused | None:
        """The entry that computes `value`, if more can be joined to it."""
        entry = entries.get(value)
        if entry is None or uses[value] != 1 or (entry.low, entry.high) != (-math.inf, math.inf):
            return None
        # Joining would drop the rounding of a float16 result.
        able = isinstance(entry.node.op, ops.Conv | ops.Linear) and value.dtype != np.float16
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

    for index, node in enumerate(graph.nodes):
        if entry := joined(node):
            del entries[entry.result]
            entries[node.output] = replace(entry, result=node.output)
        else:
            entries[node.output] = Fused(index, node, node.output)
    return list(entries.values())
