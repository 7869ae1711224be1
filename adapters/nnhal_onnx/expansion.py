"""Refuses a file whose functions would inline to more than nnhal's limits, before they do."""

from collections.abc import Iterable

import onnx

from nnhal.adapter import limits
from nnhal_onnx.ordering import subgraphs
from nnhal_onnx.resolution import domain_of


def check_expansion(model: onnx.ModelProto) -> None:
    functions = {(domain_of(f), f.name, f.overload): f for f in model.functions}
    counts: dict[object, int] = {}

    def count(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        limits.NESTING.check(depth, "the model")
        total = 0
        for node in nodes:
            key = (domain_of(node), node.op_type, node.overload)
            if key in functions and key not in counts:
                # A function that calls itself is refused when it is lowered.
                counts[key] = 0
                counts[key] = count(functions[key].node, depth + 1)
            total += 1 + counts.get(key, 0) + sum(count(g.node, depth + 1) for g in subgraphs(node))
        return total

    limits.OPERATORS.check(count(model.graph.node, 0), "the model, with its functions inlined,")
