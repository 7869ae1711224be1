"""A driver's graph as JSON, in the terms of the model file, with its constants kept elsewhere."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from nnhal.errors import InvalidModelError, UnsupportedError
from nnhal.graph.nodes import Graph, Value
from nnhal.graph.operator import HostOperator
from nnhal.graph.types import TensorType
from nnhal.graph.validation import validate
from nnhal.model import container, schema
from nnhal.model.decoding import Decoder
from nnhal.model.encoding import Encoder

_BETWEEN = ", "


def encode_graph(graph: Graph, store: Callable[[Value], str]) -> dict[str, Any]:
    """What `json` can write. `store` keeps a constant's data, and gives a name for it."""
    named = graph.mapped(lambda node: replace(node, origins=(_BETWEEN.join(node.origins),)))
    encoder = Encoder(defaultdict(str), store)
    encoded = encoder.graph(named)
    record = schema.StandaloneRecord(symbols=encoder.symbols, values=encoder.values, graph=encoded)
    return record.model_dump(mode="json", exclude_defaults=True)


def decode_graph(encoded: Mapping[str, Any], fetch: Callable[[str, TensorType], Value]) -> Graph:
    """The graph, validated. `fetch` gives the constant that has a name from `store` and a type."""
    try:
        record = schema.StandaloneRecord.model_validate(encoded)
        decoder = Decoder(record, fetch)
        graph = decoder.graph(record.graph)
        if absent := decoder.unknown + decoder.missing:
            raise UnsupportedError("these operators are not installed:\n  " + "\n  ".join(absent))
        validate(graph)
    except container.DAMAGE as error:
        raise InvalidModelError(f"a graph is malformed: {error!s:.300}") from None
    computed = {value for node in graph.nodes for value in node.outputs}
    for_host = graph.symbols or any(isinstance(node.op, HostOperator) for node in graph.nodes)
    if for_host or len(computed.intersection(graph.outputs)) != len(graph.outputs):
        raise InvalidModelError("a graph is not one that a driver could be given")
    return graph.mapped(
        lambda node: replace(node, origins=tuple(filter(None, node.origins[0].split(_BETWEEN))))
    )
