"""Turns a network into its record and its tensors."""

import hashlib
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnhal.graph import custom
from nnhal.graph.attributes import Kind
from nnhal.graph.dims import Call, Dim, Polynomial, Symbol
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.types import Array, Quantization, TensorType
from nnhal.model import container, schema, structure
from nnhal.model.decomposition import decomposition_of
from nnhal.model.network import Network
from nnhal.model.opaque import OpaqueOperator, sized_decomposition, stored_definition
from nnhal.model.orders import Order, preferred_orders


def encode(network: Network) -> tuple[schema.ModelRecord, dict[str, Array]]:
    tensors: dict[str, Array] = {}
    checksums: dict[str, str] = {}
    orders: dict[str, Order] = {}
    preferred = preferred_orders(network.graph)

    def store(constant: Value) -> str:
        """Names a tensor by its content, so that tied weights are stored once."""
        assert constant.data is not None
        dense = np.asarray(constant.data, order="C")
        digest = hashlib.sha256(f"{dense.dtype}{list(dense.shape)}".encode())
        digest.update(container.raw_bytes(dense))
        name = digest.hexdigest()
        if name not in tensors:
            tensors[name] = constant.data
            if order := preferred.get(constant):
                tensors[name], orders[name] = constant.data.transpose(order), order
            checksums[name] = container.checksum(tensors[name] if order else dense)
        return name

    encoder = Encoder(network.sources, store)
    graph = encoder.graph(network.graph)
    states = dict(zip(network.states, encoder.indices([*network.states.values()]), strict=True))
    record = schema.ModelRecord(
        graph=graph,
        states=states,
        symbols=encoder.symbols,
        values=encoder.values,
        inputs=network.input_names,
        outputs=network.output_names,
        structure=structure.encode(network.structure),
        checksums=checksums,
        orders=orders,
    )
    return record, tensors


def _without_empty_customs(record: schema.GraphRecord) -> dict[str, Any]:
    """A subgraph with no custom operator stays as version 1 of the format has it."""
    unused = {i: {"custom"} for i, node in enumerate(record.nodes) if node.custom is None}
    return record.model_dump(mode="json", exclude={"nodes": unused})


def _quantization(given: Quantization) -> schema.QuantizationRecord:
    # Scales are float32, which nine digits name exactly. As doubles they would take seventeen.
    scales = tuple(float(f"{scale:.9g}") for scale in given.scales)
    return schema.QuantizationRecord(scales=scales, zero_points=given.zero_points, axis=given.axis)


class Encoder:
    """`store` keeps a constant's data, and gives a name for it."""

    def __init__(self, sources: Mapping[str, str], store: Callable[[Value], str]) -> None:
        self._sources, self._store = sources, store
        self.symbols: dict[str, schema.SymbolRecord] = {}
        self.values: list[schema.ValueRecord] = []
        self._indices: dict[Value, int] = {}
        self._attributes: dict[Kind, Callable[[Any], Any]] = {
            "float": lambda number: number if math.isfinite(number) else repr(number),
            "dim": self.dim,
            "symbol": self.dim,
            "dtype": str,
            "type": lambda tensor: self.type(tensor).model_dump(mode="json"),
            "graph": lambda graph: _without_empty_customs(self.graph(graph)),
        }
        self._depth, self._numbers = 0, itertools.count()

    def dim(self, dim: Dim) -> Any:
        if isinstance(dim, Symbol):
            record = schema.SymbolRecord(min=dim.min, max=dim.max, example=dim.example)
            self.symbols.setdefault(dim.name, record)
            return dim.name
        if isinstance(dim, Polynomial):
            return ["+", *(["*", factor, *map(self.dim, m)] for m, factor in dim.terms.items())]
        return [dim.function, *map(self.dim, dim.args)] if isinstance(dim, Call) else dim

    def type(self, tensor: TensorType) -> schema.TypeRecord:
        return schema.TypeRecord(
            dtype=str(tensor.dtype),
            shape=[self.dim(dim) for dim in tensor.shape],
            quantization=_quantization(tensor.quantization) if tensor.quantization else None,
        )

    def indices(self, values: Sequence[Value]) -> list[int]:
        for value in values:
            if value not in self._indices:
                self._indices[value] = len(self.values)
                tensor = None if value.data is None else self._store(value)
                self.values.append(schema.ValueRecord(type=self.type(value.type), tensor=tensor))
        return [self._indices[value] for value in values]

    def node(self, node: Node) -> schema.NodeRecord:
        attributes = {}
        for attribute in node.op.schema():
            convert = self._attributes.get(attribute.kind, lambda item: item)
            items = [convert(item) for item in attribute.items(getattr(node.op, attribute.name))]
            attributes[attribute.name] = items if attribute.many else items[0]
        (name,) = node.origins
        return schema.NodeRecord(
            name=name,
            source=self._sources[name],
            op=node.op.name,
            attributes=attributes,
            inputs=self.indices(node.inputs),
            outputs=self.indices(node.outputs),
            custom=self.custom(node) if node.op.namespace else None,
        )

    def custom(self, node: Node) -> schema.CustomRecord:
        op, stem = node.op, f"#{node.origins[0]}.{self._depth}"
        graph: Graph | None
        if isinstance(op, OpaqueOperator):
            package, graph = stored_definition(op).package, sized_decomposition(op)
            graph = graph.mapped(lambda inner: replace(inner, origins=node.origins))
        else:
            package = custom.package_of(op.name)
            graph = decomposition_of(node, (f"{stem}.{number}" for number in self._numbers))
        self._depth += 1
        decomposition = None if graph is None else self.graph(graph)
        self._depth -= 1
        kinds = {a.name: a.kind + "[]" * a.many for a in op.schema()}
        return schema.CustomRecord(
            version=op.version, package=package, kinds=kinds, decomposition=decomposition
        )

    def graph(self, graph: Graph) -> schema.GraphRecord:
        return schema.GraphRecord(
            inputs=self.indices(graph.inputs),
            nodes=[self.node(node) for node in graph.nodes],
            outputs=self.indices(graph.outputs),
        )
