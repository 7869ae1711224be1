"""Finds the nodes that only count a loop's rounds. The host runs them, to spare a copy."""

from collections.abc import Iterable

from nnhal import ops
from nnhal.graph.nodes import Graph, Node, Value


def counting_nodes(loop: ops.While) -> set[Node]:
    """All that the condition depends on, if that is only single integers and flags, or none."""
    carried, found = len(loop.body.outputs), set[Node]()
    pending, seen = [(loop.condition, loop.condition.outputs[0])], set[int]()
    while pending:
        graph, value = pending.pop()
        nodes, inputs = _sources(graph, value)
        values = [value, *(x for node in nodes for x in node.inputs + node.outputs)]
        if not all(x.type.size == 1 and x.dtype.kind in "biu" for x in values):
            return set()
        found.update(nodes)
        fresh = {position for position in inputs if position < carried} - seen
        pending += [(loop.body, loop.body.outputs[position]) for position in fresh]
        seen |= fresh
    return found


def _sources(graph: Graph, value: Value) -> tuple[list[Node], Iterable[int]]:
    """The nodes that `value` comes from, and the positions of the graph's inputs."""
    needed, nodes = {value}, []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            nodes.append(node)
            needed.update(node.inputs)
    return nodes, [position for position, x in enumerate(graph.inputs) if x in needed]
