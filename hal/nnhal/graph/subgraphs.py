"""Cuts some nodes out of a graph."""

from collections import Counter
from collections.abc import Mapping, Sequence

from nnhal.graph.nodes import Graph, Node, Value


def enclose(nodes: Sequence[Node], readers: Mapping[Value, int] | None = None) -> Graph:
    """`nodes` as a graph, whose outputs are the results that they are not alone in reading.

    `readers` counts each value's uses in the graph that the nodes come from.
    """
    made = dict.fromkeys(value for node in nodes for value in node.outputs)
    read = Counter(value for node in nodes for value in node.inputs)
    return Graph(
        tuple(value for value in read if value.data is None and value not in made),
        tuple(nodes),
        tuple(v for v in made if v not in read or (readers or read)[v] > read[v]),
    )
