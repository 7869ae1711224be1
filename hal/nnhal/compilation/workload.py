"""A rough measure of how much arithmetic a graph does."""

from nnhal import ops
from nnhal.graph import dims
from nnhal.graph.dims import Dim
from nnhal.graph.nodes import Graph, Node
from nnhal.graph.sizing import typical_sizes


def operations(graph: Graph) -> int:
    """Multiply-adds and elementwise results, for typical sizes and one round of each loop."""
    counts = [_count(node) for node in graph.walk()]
    return sum(dims.static(counts, typical_sizes(dims.symbols_of(counts))))


def _count(node: Node) -> Dim:
    results = sum(value.type.size for value in node.outputs)
    if isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.Linear | ops.Lstm | ops.Gru):
        return results * dims.product(node.inputs[1].shape[1:])
    if isinstance(node.op, ops.MatMul):
        return results * node.inputs[0].shape[-1]
    return results * 2 * node.inputs[1].shape[2] if isinstance(node.op, ops.Attention) else results
