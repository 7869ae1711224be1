"""Which nodes a graph needs, and in what order."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import onnx

from nnhal import InvalidModelError


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def reads(node: onnx.NodeProto) -> set[str]:
    """The names that the node uses, with those that its subgraphs take from outside."""
    names = set(node.input)
    for graph in subgraphs(node):
        used = {info.name for info in graph.output}.union(*map(reads, graph.node))
        used.difference_update(*(inner.output for inner in graph.node))
        names |= used - {item.name for item in graph.input} - {t.name for t in graph.initializer}
    return names - {""}


def needed(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes that `outputs` depend on, in the file's order wherever that can run."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producers.setdefault(name, index) != index:
                raise InvalidModelError(f"two nodes give the tensor '{name}'")
    waits: dict[int, set[int]] = {}
    users = defaultdict[int, list[int]](list)
    pending = [producers[name] for name in outputs if name in producers]
    while pending:
        index = pending.pop()
        if index not in waits:
            waits[index] = {producers[name] for name in reads(nodes[index]) if name in producers}
            pending += waits[index]
            for producer in waits[index]:
                users[producer].append(index)
    ready = sorted(index for index, producers in waits.items() if not producers)
    order = []
    while ready:
        index = heapq.heappop(ready)
        order.append(nodes[index])
        for user in users[index]:
            waits[user].remove(index)
            if not waits[user]:
                heapq.heappush(ready, user)
    if len(order) < len(waits):
        raise InvalidModelError("the graph has a cycle")
    return order
