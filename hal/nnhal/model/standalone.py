"""A driver's graph as JSON, in the terms of the model file, with its constants kept elsewhere."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from nnhal.errors import InvalidModelError, UnsupportedError
from nnhal.graph.nodes import Graph, Value
from nnhal.graph.operator import HostOperator
from nnhal.graph.types import Array, TensorType
from nnhal.graph.validation import validate
from nnhal.model import container, schema
from nnhal.model.decoding import _Decoder
from nnhal.model.encoding import _Encoder
from nnhal.model.program import Program

_FIELDS = ("symbols", "values", "graph")
_BETWEEN = ", "


def encode_graph(graph: Graph, store: Callable[[Value], str]) -> dict[str, Any]:
    """What `json` can write. `store` keeps a constant's data, and gives a name for it."""
    named = graph.mapped(lambda node, _: replace(node, origins=(_BETWEEN.join(node.origins),)))
    encoder = _Naming(Program(named, (), (), {}, defaultdict(str), None))
    encoded = encoder.graph(named)
    encoder.name_constants(store)
    record = schema.ModelRecord.model_construct(
        symbols=encoder.symbols, values=encoder.values, graph=encoded
    )
    return record.model_dump(mode="json", include=set(_FIELDS), exclude_defaults=True)


def decode_graph(encoded: Mapping[str, Any], fetch: Callable[[str, TensorType], Value]) -> Graph:
    """The graph, validated. `fetch` gives the constant that has a name from `store` and a type."""
    blank: dict[str, Any] = {
        "inputs": (),
        "outputs": (),
        "states": {},
        "structure": None,
        "checksums": {},
    }
    try:
        record = schema.ModelRecord.model_validate({**encoded, **blank})
        decoder = _Fetching(record, fetch)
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
        lambda node, _: replace(node, origins=tuple(filter(None, node.origins[0].split(_BETWEEN))))
    )


class _Naming(_Encoder):
    def tensor(self, array: Array) -> str:
        return ""

    def name_constants(self, store: Callable[[Value], str]) -> None:
        for value, index in self._indices.items():
            if value.data is not None:
                self.values[index].tensor = store(value)


class _Fetching(_Decoder):
    def __init__(
        self, record: schema.ModelRecord, fetch: Callable[[str, TensorType], Value]
    ) -> None:
        self._fetch = fetch
        super().__init__(record, {})

    def value(self, record: schema.ValueRecord, tensors: Mapping[str, Array]) -> Value:
        tensor = self.type(record.type)
        return Value(tensor) if record.tensor is None else self._fetch(record.tensor, tensor)
