"""Turns a record and its tensors back into a network."""

import builtins
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from nnhal.errors import InvalidModelError, UnsupportedError
from nnhal.graph import custom, dims, limits
from nnhal.graph.attributes import Attribute, Kind, as_dim
from nnhal.graph.dims import Dim, Symbol
from nnhal.graph.nodes import Graph, Node, Operator, Value
from nnhal.graph.types import BOOL, Array, Quantization, TensorType, as_dtype
from nnhal.graph.validation import validate
from nnhal.model import container, orders, schema, structure
from nnhal.model.network import Network
from nnhal.model.opaque import OpaqueOperator, StoredDefinition
from nnhal.ops import OPERATORS

_FUNCTIONS: dict[str, Callable[..., Dim]] = dims.FUNCTIONS | {
    "+": lambda *terms: sum(terms),
    "*": lambda *factors: dims.product(factors),
}


def decode(record: schema.ModelRecord, tensors: Mapping[str, Array]) -> Network:
    """Checks the weights, but leaves validating the graph to the caller."""
    limits.OPERATORS.check(len(record.graph.nodes), "the model")
    for name, checksum in record.checksums.items():
        if container.checksum(tensors[name]) != checksum:
            raise InvalidModelError("its weights do not match their checksum")
    checked = {name: tensors[name] for name in record.checksums}
    for name, order in record.orders.items():
        checked[name] = orders.restored(checked[name], order)
    decoder = Decoder(record, lambda name, tensor: _constant(tensor, checked[name]))
    graph = decoder.graph(record.graph)
    if decoder.unknown:
        raise UnsupportedError(
            "the model has operators that this version of nnhal does not know:\n  "
            + "\n  ".join(decoder.unknown)
            + "\nUpgrade nnhal."
        )
    if decoder.missing:
        raise UnsupportedError(
            "the model has custom operators that it stores no decomposition for:\n  "
            + "\n  ".join(decoder.missing)
            + "\nInstall the packages that define them."
        )
    return Network(
        graph,
        record.inputs,
        record.outputs,
        {name: decoder.values[index] for name, index in record.states.items()},
        decoder.sources,
        structure.decode(record.structure, len(record.outputs)),
    )


def _constant(tensor: TensorType, data: Array) -> Value:
    malformed = data.dtype == BOOL and data.view("uint8").max(initial=0) > 1
    if malformed or (data.dtype, data.shape) != (tensor.dtype, tensor.shape):
        raise InvalidModelError(f"a constant's data is not a {tensor}")
    return Value(tensor, data)


class Decoder:
    """`fetch` gives the constant that has a name and a type."""

    def __init__(
        self, record: schema.StandaloneRecord, fetch: Callable[[str, TensorType], Value]
    ) -> None:
        self._fetch = fetch
        # Equal types and operators are shared, and with them what they have worked out.
        self._types: dict[str, TensorType] = {}
        self._operators: dict[tuple[str, str], Operator] = {}
        self.symbols = {name: Symbol(name, **dict(r)) for name, r in record.symbols.items()}
        self.values = [self.value(value) for value in record.values]
        self.sources: dict[str, str] = {}
        self.unknown: list[str] = []
        self.missing: list[str] = []
        self._depth = 0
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
        key = f"{record.dtype!r}{record.shape}"
        if key not in self._types:
            shape = tuple(map(self.dim, record.shape))
            self._types[key] = TensorType(as_dtype(record.dtype), shape)
        if not record.quantization:
            return self._types[key]
        quantization = Quantization(**dict(record.quantization))
        return dataclasses.replace(self._types[key], quantization=quantization)

    def value(self, record: schema.ValueRecord) -> Value:
        tensor = self.type(record.type)
        return Value(tensor) if record.tensor is None else self._fetch(record.tensor, tensor)

    def pick(self, indices: list[int]) -> tuple[Value, ...]:
        return tuple(self.values[index] for index in indices)

    def node(self, record: schema.NodeRecord) -> Node | None:
        """None for an operator that cannot be had, which is then in `unknown` or `missing`."""
        if record.custom is None and record.op not in OPERATORS:
            self.unknown.append(f"{record.name} ({record.source}): {record.op}")
            return None
        op = self.built_in(record) if record.custom is None else self.custom(record, record.custom)
        self.sources[record.name] = record.source
        if op is None:
            return None
        return Node(op, self.pick(record.inputs), self.pick(record.outputs), (record.name,))

    def built_in(self, record: schema.NodeRecord) -> Operator:
        definition = OPERATORS[record.op]
        # Each subgraph's text would be spelt out again at every level above it.
        if any(attribute.kind == "graph" for attribute in definition.schema()):
            return self._operator(definition, record)
        if (key := (record.op, repr(record.attributes))) not in self._operators:
            self._operators[key] = self._operator(definition, record)
        return self._operators[key]

    def _operator(self, definition: builtins.type[Operator], record: schema.NodeRecord) -> Operator:
        attributes: dict[str, Any] = dict(record.attributes)
        for attribute in definition.schema():
            if attribute.name in attributes and (convert := self._attributes.get(attribute.kind)):
                items = [convert(item) for item in attribute.items(attributes[attribute.name])]
                attributes[attribute.name] = items if attribute.many else items[0]
        return definition(**attributes)

    def custom(self, record: schema.NodeRecord, stored: schema.CustomRecord) -> Operator | None:
        if not custom.NAME.fullmatch(record.op) or stored.kinds.keys() != record.attributes.keys():
            raise InvalidModelError(f"{record.name}: its name or its attributes are malformed")
        attributes = [_custom_attribute(name, kind) for name, kind in stored.kinds.items()]
        if definition := custom.versions(record.op).get(stored.version):
            _require_same_attributes(definition, attributes)
            return definition(**record.attributes)
        if stored.decomposition is None:
            reason = custom.absence(record.op, stored.version, stored.package)
            where = f"{record.name} ({record.source})" if record.source else record.name
            self.missing.append(f"{where}: {reason}")
            return None
        self._depth += 1
        limits.NESTING.check(self._depth, "the model")
        graph = self.graph(stored.decomposition)
        self._depth -= 1
        if self.missing or self.unknown:
            return None
        if not (graph.inputs and graph.outputs) or any(
            inner.origins != (record.name,) for inner in graph.walk()
        ):
            raise InvalidModelError(f"{record.name}: its decomposition is malformed")
        validate(graph, graph.symbols)
        values = tuple((a, a.convert(record.attributes[a.name])) for a in attributes)
        return OpaqueOperator(
            StoredDefinition(record.op, stored.version, stored.package, values, graph)
        )

    def graph(self, record: schema.GraphRecord) -> Graph:
        nodes = tuple(filter(None, map(self.node, record.nodes)))
        return Graph(self.pick(record.inputs), nodes, self.pick(record.outputs))


def _custom_attribute(name: str, kind: str) -> Attribute:
    item = next((known for known in custom.KINDS if kind in (known, f"{known}[]")), None)
    if item is None or kind == "str[]" or not custom.can_name_attribute(name):
        raise InvalidModelError(f"a custom operator cannot have the attribute {name!r}: {kind!r}")
    return Attribute(name, item, kind != item, (), dataclasses.MISSING)


def _require_same_attributes(definition: type[Operator], stored: list[Attribute]) -> None:
    """A definition may have gained attributes, if they have defaults."""
    had = {(a.name, a.kind, a.many) for a in stored}
    has = {(a.name, a.kind, a.many): a.default is dataclasses.MISSING for a in definition.schema()}
    needs = {attribute for attribute, required in has.items() if required}
    if differing := sorted({name for name, *_ in (had - has.keys()) | (needs - had)}):
        raise UnsupportedError(
            f"the installed version {definition.version} of {definition.name} differs from the "
            f"model's in the attributes {', '.join(differing)}. Install the package that the model "
            "was made with, or convert the model again."
        )
