"""A rough measure of how much arithmetic a graph does."""

from nnhal.graph.nodes import Graph
from nnhal.graph.sizing import typical_sizes
from nnhal.ops.work import arithmetic


def operations(graph: Graph) -> int:
    """Multiply-adds and elementwise results, for typical sizes and one round of each loop."""
    return sum(
        arithmetic(node, typical_sizes(node.symbols.union(node.op.binds))) for node in graph.walk()
    )
