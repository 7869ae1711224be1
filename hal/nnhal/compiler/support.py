"""Asks a device about symbolic nodes, by showing it sample sizes."""

import itertools
from collections.abc import Iterator, Sequence

from nnhal.driver.access import OpenDevice
from nnhal.graph.dims import Sizes
from nnhal.graph.nodes import Graph, Node
from nnhal.graph.size_check import SizeCheck
from nnhal.graph.sizing import SizedGraph, typical_sizes, within_bounds
from nnhal.graph.subgraphs import enclose

NO_SAMPLE = "its sizes depend on the data in a way that leaves no sample to ask the device about"
_TYPICAL = (64, 224, 4, 1)
_MOST_TRIES = 3000


def ask(device: OpenDevice, nodes: Sequence[Node]) -> list[str | None]:
    """For each node, None if the device claims it, else the reason."""
    if not nodes:
        return []
    graph = enclose(nodes)
    if not graph.symbols:
        return device.support(graph)
    check = SizeCheck(nodes)
    for sizes in _samples(graph):
        if not check.problem(sizes):
            return device.support(SizedGraph(graph, sizes))
    if len(nodes) == 1:
        return [NO_SAMPLE]
    half = len(nodes) // 2
    return ask(device, nodes[:half]) + ask(device, nodes[half:])


def sample_sizes(graph: Graph) -> dict[str, int]:
    """Sizes at which to prepare or time a model. An input's leading symbol is a batch, of 1."""
    batches = {value.shape[0] for value in graph.inputs if value.rank > 1}
    ones = typical_sizes(graph.symbols.intersection(batches), 1)
    guesses = [typical_sizes(graph.symbols, size) | ones for size in _TYPICAL]
    check = SizeCheck(node for node in graph.nodes if node.symbols <= graph.symbols)
    return next((sizes for sizes in guesses if not check.problem(sizes)), guesses[-1])


def _samples(graph: Graph) -> Iterator[Sizes]:
    symbols = sorted(graph.symbols, key=str)
    for size in _TYPICAL:
        yield typical_sizes(symbols, size)
    if len(graph.nodes) == 1:
        (node,) = graph.nodes
        types = [value.type for value in node.inputs + node.outputs]
        own = [dim for tensor in types for dim in (tensor.size, *tensor.shape)]
        sizes = dict.fromkeys([1, 0, *(dim for dim in own if isinstance(dim, int)), 2, 3])
        # All symbols but one at 1 or at 0 fits most operators; the full search comes after.
        sparse = (
            [size if i == odd else rest for i in range(len(symbols))]
            for rest in (1, 0)
            for odd in range(len(symbols))
            for size in sizes
        )
        choices = itertools.chain(sparse, itertools.product(sizes, repeat=len(symbols)))
        for choice in itertools.islice(choices, _MOST_TRIES):
            yield {s.name: within_bounds(s, size) for s, size in zip(symbols, choice, strict=True)}
