"""Replaces nodes of a model, which keeps a name and a source for each of its operators."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

from nnhal import ops
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.model.network import Network
from nnhal.model.passes.rewriter import Rebuilder

# It adds nodes, the last of which gives the result that it returns, or returns None to add none.
Edit = Callable[[Rebuilder, Node], Value | None]


def edited(network: Network, edit: Edit) -> Network:
    """Of the nodes that replace one, the costliest takes its name. Unused constants go."""
    sources = dict(network.sources)

    def replacement(node: Node) -> Sequence[Node]:
        b = Rebuilder()
        if edit(b, node) is None:
            return [node]
        *nodes, last = b.take()
        nodes.append(replace(last, outputs=node.outputs))
        heir, (name,) = max(nodes, key=lambda new: new.op.effort), node.origins
        unused = (other for i in count(1) if (other := f"{name}_{i}") not in sources)
        names = [name if new is heir else next(unused) for new in nodes]
        sources.update(dict.fromkeys(names, sources[name]))
        return [replace(new, origins=(own,)) for new, own in zip(nodes, names, strict=True)]

    def rebuilt(graph: Graph) -> Graph:
        nodes: list[Node] = []
        for node in graph.nodes:
            inner = {name: rebuilt(subgraph) for name, subgraph in node.op.subgraphs.items()}
            nodes += [_with_subgraphs(node, inner)] if inner else replacement(node)
        return Graph(graph.inputs, tuple(nodes), graph.outputs).pruned()

    graph = rebuilt(network.graph)
    kept = {name: sources[name] for node in graph.walk() for name in node.origins}
    return replace(network, graph=graph, sources=kept)


def captured(node: Node, subgraph: Graph) -> list[tuple[Value, Value]]:
    """The subgraph's inputs that always hold an input of the node, each with that input."""
    carried = len(node.outputs) if isinstance(node.op, ops.While) else 0
    return list(zip(subgraph.inputs[carried:][::-1], node.inputs[::-1], strict=False))[::-1]


def _with_subgraphs(node: Node, subgraphs: dict[str, Graph]) -> Node:
    """Without the operands that they no longer read, which would keep float weights alive."""
    read: set[Value] = set()
    for graph in subgraphs.values():
        used = {*graph.outputs, *(x for inner in graph.nodes for x in inner.inputs)}
        read.update(outer for inner, outer in captured(node, graph) if inner in used)
    inputs, narrowed = node.inputs, {}
    for name, graph in subgraphs.items():
        pairs = captured(node, graph)
        kept = [pair for pair in pairs if pair[1] in read]
        inputs = (*node.inputs[: len(node.inputs) - len(pairs)], *(outer for _, outer in kept))
        own = graph.inputs[: len(graph.inputs) - len(pairs)]
        narrowed[name] = replace(graph, inputs=(*own, *(inner for inner, _ in kept)))
    return replace(node, op=node.op.replace(**narrowed), inputs=inputs)
