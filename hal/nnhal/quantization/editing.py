"""Replaces nodes of a model, which keeps a name and a source for each of its operators."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from nnhal import ops
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.operator import snake_case
from nnhal.model.network import Network
from nnhal.model.passes.rewriter import Rebuilder

# It adds nodes, the last of which gives the result that it returns, or returns None to add none.
Edit = Callable[[Rebuilder, Node], Value | None]
# The nodes that take the place of one, and define its outputs.
Expansion = Callable[[Node], Iterable[Node]]


def edited(node: Node, edit: Edit) -> Sequence[Node]:
    b = Rebuilder(node.origins)
    if edit(b, node) is None:
        return [node]
    *nodes, last = b.take()
    return [*nodes, replace(last, outputs=node.outputs)]


def expanded(graph: Graph, start: Callable[[], Expansion]) -> Graph:
    """`start` is called for the graph and for each subgraph. What is not used goes."""
    expansion, nodes = start(), list[Node]()
    for node in graph.nodes:
        inner = {name: expanded(subgraph, start) for name, subgraph in node.op.subgraphs.items()}
        nodes += [_with_subgraphs(node, inner)] if inner else expansion(node)
    return Graph(graph.inputs, tuple(nodes), graph.outputs).pruned()


def named(network: Network, graph: Graph) -> Network:
    """`network` with `graph`. The costliest of the nodes for one operator has its name."""
    efforts, counts, sources = Counter[str](), Counter[str](), dict[str, str]()
    for node in graph.walk():
        efforts[node.origins[0]] = max(efforts[node.origins[0]], node.op.effort)

    def rename(node: Node) -> Node:
        name, stem = node.origins[0], snake_case(node.op.name)
        if name in sources or node.op.effort < efforts[name]:
            while name in sources or name in network.sources:
                name = f"{stem}_{counts[stem]}"
                counts[stem] += 1
        sources[name] = network.sources[node.origins[0]]
        return replace(node, origins=(name,))

    graph = graph.mapped(rename)
    ordered = {name: sources[name] for node in graph.walk() for name in node.origins}
    return replace(network, graph=graph, sources=ordered)


def readers_of(graph: Graph) -> dict[Value, list[Node]]:
    """Also within subgraphs. Any value is a key."""
    readers = defaultdict(list)
    for node in graph.walk():
        for value in dict.fromkeys(node.inputs):
            readers[value].append(node)
    return readers


def results_of(graph: Graph) -> set[Value]:
    """The outputs of the graph and of its subgraphs."""
    inner = (subgraph for node in graph.walk() for subgraph in node.op.subgraphs.values())
    return {value for each in (graph, *inner) for value in each.outputs}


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
