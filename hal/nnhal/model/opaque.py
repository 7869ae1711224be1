"""A custom operator whose package is absent, known only by what its file stored."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

from nnhal.errors import InvalidModelError, UnsupportedError
from nnhal.graph.attributes import Attribute
from nnhal.graph.cached import cached_property
from nnhal.graph.dims import Sizes, Symbol
from nnhal.graph.evaluation import evaluate, round_to
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.operator import Composite
from nnhal.graph.size_check import SizeCheck
from nnhal.graph.sizing import SizedGraph
from nnhal.graph.types import Array, TensorType, compatible
from nnhal.ops.builder import GraphBuilder


@dataclasses.dataclass(frozen=True, eq=False)
class StoredDefinition:
    """What a file tells of one node. It holds for that node's types alone."""

    name: str
    version: int
    package: str
    attributes: tuple[tuple[Attribute, Any], ...]
    decomposition: Graph

    @cached_property
    def check(self) -> SizeCheck:
        return SizeCheck(
            node for node in self.decomposition.nodes if node.symbols <= self.decomposition.symbols
        )


@dataclasses.dataclass(frozen=True, repr=False)
class OpaqueOperator(Composite):
    """It has the operator's name, version and attributes, so that a driver can still claim it."""

    _stored: StoredDefinition
    _sizes: tuple[tuple[str, int], ...] | None = None

    def __post_init__(self) -> None:
        stored = self._stored
        vars(self).update(
            {attribute.name: value for attribute, value in stored.attributes},
            name=stored.name,
            namespace=stored.name.rpartition(".")[0],
            version=stored.version,
            number=0,
            since=1,
            dtypes=(stored.decomposition.inputs[0].dtype,),
        )

    def __repr__(self) -> str:
        return f"{self.name}({self.attributes})"

    def schema(self) -> tuple[Attribute, ...]:  # type: ignore[override]
        return tuple(attribute for attribute, _ in self._stored.attributes)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return self._stored.decomposition.symbols if self._sizes is None else frozenset()

    def sized(self, sizes: Sizes) -> Self:
        own = tuple(sorted((symbol.name, sizes[symbol.name]) for symbol in self.symbols))
        return dataclasses.replace(self, _sizes=own) if own else self

    def _types(self, values: Sequence[Value]) -> tuple[TensorType, ...]:
        return tuple(v.type.sized(dict(self._sizes)) if self._sizes else v.type for v in values)

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        expected = self._types(self._stored.decomposition.inputs)
        if not compatible(inputs, expected):
            listed = ", ".join(map(str, expected))
            raise InvalidModelError(f"its stored decomposition is for the inputs {listed}")
        if self._sizes and (problem := self._stored.check.problem(dict(self._sizes))):
            raise InvalidModelError(problem[1])
        return self._types(self._stored.decomposition.outputs)

    def reference(self, *inputs: Array) -> tuple[Array, ...]:
        graph = sized_decomposition(self)
        if needs_host(self):
            raise UnsupportedError(
                f"without its package, {self.name} runs only in a compiled model"
            )
        arrays = {v: round_to(x, v.type) for v, x in zip(graph.inputs, inputs, strict=True)}

        def read(values: Sequence[Value]) -> list[Array]:
            return [arrays[value] if value.data is None else value.data for value in values]

        for node in graph.nodes:
            results = evaluate(node, read(node.inputs))
            arrays.update(zip(node.outputs, results, strict=True))
        return tuple(read(graph.outputs))

    def decompose(self, b: GraphBuilder, *inputs: Value) -> list[Value]:
        graph = sized_decomposition(self)
        new = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            operands = (new.get(value, value) for value in node.inputs)
            results = b.apply(node.op, *operands, quantized=_quantized(node))
            new.update(zip(node.outputs, results, strict=True))
        return [new.get(value, value) for value in graph.outputs]


def _quantized(node: Node) -> TensorType | None:
    typed = node.outputs and node.output.quantization and not node.op.subgraphs
    return node.output.type if typed else None


def needs_host(op: OpaqueOperator) -> bool:
    """Whether the decomposition has control flow or data-dependent sizes, which no driver runs."""
    return any(
        inner.subgraphs or inner.binds or (isinstance(inner, OpaqueOperator) and needs_host(inner))
        for inner in (node.op for node in op._stored.decomposition.nodes)
    )


def sized_decomposition(op: OpaqueOperator) -> Graph:
    return (
        SizedGraph(op._stored.decomposition, dict(op._sizes))
        if op._sizes
        else op._stored.decomposition
    )


def stored_definition(op: OpaqueOperator) -> StoredDefinition:
    return op._stored
