"""Turns a record and its tensors back into a program."""

from collections.abc import Callable, Mapping
from typing import Any

from nnhal.errors import InvalidModelError, UnsupportedError
from nnhal.graph import dims
from nnhal.graph.attributes import Kind, as_dim
from nnhal.graph.dims import Dim, Symbol
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.types import BOOL, Array, Quantization, TensorType, as_dtype
from nnhal.model import container, schema, structure
from nnhal.model.program import Program
from nnhal.ops import OPERATORS

_FUNCTIONS: dict[str, Callable[..., Dim]] = dims.FUNCTIONS | {
    "+": lambda *terms: sum(terms),
    "*": lambda *factors: dims.product(factors),
}


def decode(record: schema.ModelRecord, tensors: Mapping[str, Array]) -> Program:
    """Checks the weights, but leaves validating the graph to the caller."""
    for name, checksum in record.checksums.items():
        if container.checksum(tensors[name]) != checksum:
            raise InvalidModelError("its weights do not match their checksum")
    decoder = _Decoder(record, {name: tensors[name] for name in record.checksums})
    graph = decoder.graph(record.graph)
    if decoder.unknown:
        raise UnsupportedError(
            "the model has operators that this version of nnhal does not know:\n  "
            + "\n  ".join(decoder.unknown)
            + "\nUpgrade nnhal."
        )
    return Program(
        graph,
        record.inputs,
        record.outputs,
        {name: decoder.values[index] for name, index in record.states.items()},
        decoder.sources,
        structure.decode(record.structure, len(record.outputs)),
    )


class _Decoder:
    def __init__(self, record: schema.ModelRecord, tensors: Mapping[str, Array]) -> None:
        self.symbols = {name: Symbol(name, **dict(r)) for name, r in record.symbols.items()}
        self.values = [self.value(value, tensors) for value in record.values]
        self.sources: dict[str, str] = {}
        self.unknown: list[str] = []
        self._attributes: dict[Kind, Callable[[Any], Any]] = {
            "dim": self.dim,
            "symbol": self.dim,
            "type": lambda fields: self.type(schema.TypeRecord.model_validate(fields)),
            "graph": lambda fields: self.graph(schema.GraphRecord.model_validate(fields)),
        }

    def dim(self, encoded: Any) -> Dim:
        if isinstance(encoded, list):
            return _FUNCTIONS[encoded[0]](*map(self.dim, encoded[1:]))
        return self.symbols[encoded] if isinstance(encoded, str) else as_dim(encoded)

    def type(self, record: schema.TypeRecord) -> TensorType:
        quantization = Quantization(**dict(record.quantization)) if record.quantization else None
        return TensorType(as_dtype(record.dtype), tuple(map(self.dim, record.shape)), quantization)

    def value(self, record: schema.ValueRecord, tensors: Mapping[str, Array]) -> Value:
        tensor = self.type(record.type)
        if record.tensor is None:
            return Value(tensor)
        data = tensors[record.tensor]
        malformed = data.dtype == BOOL and data.view("uint8").max(initial=0) > 1
        if malformed or (data.dtype, data.shape) != (tensor.dtype, tensor.shape):
            raise InvalidModelError(f"a constant's data is not a {tensor}")
        return Value(tensor, data)

    def pick(self, indices: list[int]) -> tuple[Value, ...]:
        return tuple(self.values[index] for index in indices)

    def node(self, record: schema.NodeRecord) -> Node:
        definition = OPERATORS[record.op]
        attributes: dict[str, Any] = dict(record.attributes)
        for attribute in definition.schema():
            if attribute.name in attributes and (convert := self._attributes.get(attribute.kind)):
                items = [convert(item) for item in attribute.items(attributes[attribute.name])]
                attributes[attribute.name] = items if attribute.many else items[0]
        self.sources[record.name] = record.source
        op = definition(**attributes)
        return Node(op, self.pick(record.inputs), self.pick(record.outputs), (record.name,))

    def graph(self, record: schema.GraphRecord) -> Graph:
        self.unknown += [
            f"{node.name} ({node.source}): {node.op}"
            for node in record.nodes
            if node.op not in OPERATORS
        ]
        nodes = tuple(self.node(node) for node in record.nodes if node.op in OPERATORS)
        return Graph(self.pick(record.inputs), nodes, self.pick(record.outputs))
