"""Takes the place of a custom operator whose package is absent, with what its file stored."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from nnhal.errors import InvalidModelError, UnsupportedError
from nnhal.graph import dims
from nnhal.graph.attributes import Attribute
from nnhal.graph.cached import cached_property
from nnhal.graph.dims import Sizes, Symbol
from nnhal.graph.evaluation import evaluate, round_to
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.operator import Composite
from nnhal.graph.size_check import SizeCheck
from nnhal.graph.sizing import SizedGraph
from nnhal.graph.types import Array, TensorType

if TYPE_CHECKING:
    from nnhal.model.builder.builder import Builder


@dataclasses.dataclass(frozen=True, eq=False)
class Remains:
    """What a file tells of one node. `parts` is its decomposition, for that node's types alone."""

    name: str
    version: int
    package: str
    attributes: tuple[tuple[Attribute, Any], ...]
    parts: Graph

    @cached_property
    def check(self) -> SizeCheck:
        return SizeCheck(node for node in self.parts.nodes if node.symbols <= self.parts.symbols)


@dataclasses.dataclass(frozen=True, repr=False)
class StandIn(Composite):
    """It has the operator's name, version and attributes, so that a driver can still claim it."""

    _remains: Remains
    _sizes: tuple[tuple[str, int], ...] | None = None

    def __post_init__(self) -> None:
        remains = self._remains
        vars(self).update(
            {attribute.name: value for attribute, value in remains.attributes},
            name=remains.name,
            namespace=remains.name.rpartition(".")[0],
            version=remains.version,
            number=0,
            since=1,
            dtypes=(remains.parts.inputs[0].dtype,),
        )

    def __repr__(self) -> str:
        return f"{self.name}({self.attributes})"

    def schema(self) -> tuple[Attribute, ...]:  # type: ignore[override]
        return tuple(attribute for attribute, _ in self._remains.attributes)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return self._remains.parts.symbols if self._sizes is None else frozenset()

    def sized(self, sizes: Sizes) -> Self:
        own = tuple(sorted((symbol.name, sizes[symbol.name]) for symbol in self.symbols))
        return dataclasses.replace(self, _sizes=own) if own else self

    def _types(self, values: Sequence[Value]) -> tuple[TensorType, ...]:
        return tuple(v.type.sized(dict(self._sizes)) if self._sizes else v.type for v in values)

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        expected = self._types(self._remains.parts.inputs)
        if not alike(inputs, expected):
            listed = ", ".join(map(str, expected))
            raise InvalidModelError(f"its stored decomposition is for the inputs {listed}")
        if self._sizes and (problem := self._remains.check.problem(dict(self._sizes))):
            raise InvalidModelError(problem[1])
        return self._types(self._remains.parts.outputs)

    def reference(self, *inputs: Array) -> tuple[Array, ...]:
        parts = sized_parts(self)
        if needs_host(self):
            raise UnsupportedError(
                f"without its package, {self.name} runs only in a compiled model"
            )
        arrays = {v: round_to(x, v.type) for v, x in zip(parts.inputs, inputs, strict=True)}

        def read(values: Sequence[Value]) -> list[Array]:
            return [arrays[value] if value.data is None else value.data for value in values]

        for node in parts.nodes:
            results = evaluate(node, read(node.inputs))
            arrays.update(zip(node.outputs, results, strict=True))
        return tuple(read(parts.outputs))

    def decompose(self, b: Builder, *inputs: Value) -> list[Value]:
        parts = sized_parts(self)
        new = dict(zip(parts.inputs, inputs, strict=True))
        for node in parts.nodes:
            operands = (new.get(value, value) for value in node.inputs)
            results = b.apply(node.op, *operands, quantized=_quantized(node))
            new.update(zip(node.outputs, results, strict=True))
        return [new.get(value, value) for value in parts.outputs]


def _quantized(node: Node) -> TensorType | None:
    typed = node.outputs and node.output.quantization and not node.op.subgraphs
    return node.output.type if typed else None


def alike(first: Sequence[TensorType], second: Sequence[TensorType]) -> bool:
    """Whether two lists of types may be equal, for some sizes."""
    kinds = [[(t.dtype, t.rank, t.quantization) for t in side] for side in (first, second)]
    return kinds[0] == kinds[1] and not any(
        any(map(dims.differ, a.shape, b.shape)) for a, b in zip(first, second, strict=True)
    )


def needs_host(op: StandIn) -> bool:
    """Whether the parts have control flow or sizes that the data decides, which no driver runs."""
    return any(
        part.subgraphs or part.binds or (isinstance(part, StandIn) and needs_host(part))
        for part in (node.op for node in op._remains.parts.nodes)
    )


def sized_parts(op: StandIn) -> Graph:
    return SizedGraph(op._remains.parts, dict(op._sizes)) if op._sizes else op._remains.parts


def remains_of(op: StandIn) -> Remains:
    return op._remains
