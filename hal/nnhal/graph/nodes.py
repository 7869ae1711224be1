"""Values, the nodes that compute them, and graphs of nodes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from nnhal.graph.cached import cached_property
from nnhal.graph.dims import Shape, Symbol
from nnhal.graph.types import Array, DType, Quantization, TensorType

if TYPE_CHECKING:
    from nnhal.graph.operator import Operator

_ids = itertools.count(1)


@dataclass(eq=False, slots=True)
class Value:
    """A tensor in a graph. A constant has read-only `data`, and an `id` that stays with it."""

    type: TensorType
    data: Array | None = field(default=None, repr=False)
    id: int = field(default_factory=_ids.__next__)

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def quantization(self) -> Quantization | None:
        return self.type.quantization


def constant(data: Array, quantization: Quantization | None = None) -> Value:
    """A constant that takes over `data`, with no copy."""
    data = data.view()
    data.flags.writeable = False
    return Value(TensorType(data.dtype, data.shape, quantization), data)


@dataclass(eq=False, frozen=True)
class Node:
    """One use of an operator. `origins` names the entries of `model.ops` that it stands for."""

    op: Operator
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    origins: tuple[str, ...] = ()

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def quantized(self) -> bool:
        return any(value.type.quantization for value in self.inputs + self.outputs)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """The symbols that must have values before the node can run."""
        types = (value.type.symbols for value in self.inputs + self.outputs)
        inner = (graph.symbols for graph in self.op.subgraphs.values())
        return self.op.symbols.union(*types, *inner).difference(self.op.binds)


@dataclass(eq=False, frozen=True)
class Graph:
    """Nodes in an order in which they can run."""

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """The symbols that the graph uses and none of its nodes binds."""
        borders = (value.type.symbols for value in self.inputs + self.outputs)
        used = frozenset[Symbol]().union(*borders, *(node.symbols for node in self.nodes))
        return used.difference(*(node.op.binds for node in self.nodes))

    def walk(self) -> Iterator[Node]:
        """Every node, those of subgraphs included."""
        for node in self.nodes:
            yield node
            for subgraph in node.op.subgraphs.values():
                yield from subgraph.walk()

    def mapped(self, change: Callable[[Node, Node], Node]) -> Graph:
        """`change(node, original)` replaces each node; `node` has its subgraphs changed already."""
        nodes = []
        for node in self.nodes:
            inner = {name: graph.mapped(change) for name, graph in node.op.subgraphs.items()}
            nodes.append(
                change(replace(node, op=node.op.replace(**inner)) if inner else node, node)
            )
        return Graph(self.inputs, tuple(nodes), self.outputs)

    def pruned(self) -> Graph:
        """The graph without the nodes that neither an output nor a check depends on."""
        live = set(self.outputs)
        symbols = set[Symbol]().union(*(value.type.symbols for value in self.outputs))
        kept = []
        for node in reversed(self.nodes):
            needed = not (live.isdisjoint(node.outputs) and symbols.isdisjoint(node.op.binds))
            if needed or node.op.has_effect:
                kept.append(node)
                live.update(node.inputs)
                symbols.update(node.symbols)
        return Graph(self.inputs, tuple(reversed(kept)), self.outputs)
