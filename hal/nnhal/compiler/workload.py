"""A rough measure of how much arithmetic a graph does."""

from nnhal.graph.nodes import Graph, Node
from nnhal.graph.sizing import typical_sizes
from nnhal.ops.work import arithmetic


def node_operations(node: Node) -> int:
    """Multiply-adds or elementwise results, for typical sizes."""
    return arithmetic(node, typical_sizes(node.symbols.union(node.op.binds)))


def operations(graph: Graph) -> int:
    """With one round of each loop."""
    return sum(map(node_operations, graph.walk()))
