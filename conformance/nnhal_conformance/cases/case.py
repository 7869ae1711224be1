"""A graph with its inputs, and the smaller or different cases that derive from one."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

import nnhal
from nnhal.driver import Array, Graph, Node, TensorType, Value, element_type, evaluate, type_name

Precision = Literal["exact", "relaxed"]
Preference = Literal["latency", "throughput", "low_power"]
Decoy = Literal["reversed", "poison", "loud", "zeros", "middle", "first", "last", "sequence"]
Neighbours = Literal["none", "poison", "lookalikes", "each"]


@dataclass(frozen=True)
class RunSettings:
    """How a case is run. `check` names a check of the contract to make beside that of results."""

    precision: Precision = "exact"
    threads: int = 1
    check: str | None = None
    # Buffers are moved by one element, which undoes any alignment, and inputs are read-only.
    shifted: bool = False
    # A run on other data comes first, instead of between the two that count.
    decoy_first: bool = False
    # What that data is. A `sequence` is many runs, each of which comes close to the real one.
    decoy: Decoy = "reversed"
    # What else has run in the context. With `each`, every lookalike gets a context of its own.
    neighbours: Neighbours = "none"
    preference: Preference = "latency"


@dataclass(frozen=True)
class Case:
    """`usual` tells whether profiles demand the case."""

    graph: Graph
    inputs: tuple[Array, ...]
    settings: RunSettings = RunSettings()
    usual: bool = True

    @property
    def values(self) -> list[Value]:
        """Every tensor, once."""
        nodes = self.graph.nodes
        return list(dict.fromkeys(x for node in nodes for x in node.inputs + node.outputs))

    @property
    def types(self) -> frozenset[str]:
        return frozenset(type_name(value.type) for value in self.values)

    @property
    def size(self) -> tuple[int, int, int]:
        """What shrinking makes smaller."""
        shapes = [value.type.static_shape for value in self.values]
        elements = sum(int(np.prod(shape)) for shape in shapes)
        return len(self.graph.nodes), elements, sum(map(len, shapes))

    def describe(self) -> str:
        """One line for each node."""
        names = {value: f"t{i}" for i, value in enumerate(self.values)}

        def typed(value: Value) -> str:
            return f"{names[value]}: {'constant ' * (value.data is not None)}{value.type}"

        lines = []
        for node in self.graph.nodes:
            attributes = (f"{name}={value}" for name, value in node.op.attributes.items())
            arguments = ", ".join([*map(typed, node.inputs), *attributes])
            lines.append(f"{node.op.name}({arguments}) -> {', '.join(map(typed, node.outputs))}")
        return "\n".join(lines)

    def digest(self) -> bytes:
        """Equal for cases that ask the same of a device."""
        places = {value: place for place, value in enumerate(self.values)}
        tensors = [(type_name(x.type), x.shape, x.quantization, x.data is None) for x in places]
        nodes = [(node.op, [places[x] for x in node.inputs]) for node in self.graph.nodes]
        text = f"{tensors} {nodes} {self.settings.precision} {self.settings.check}"
        digest = hashlib.sha1(text.encode(), usedforsecurity=False)
        for array in (*self.inputs, *(x.data for x in self.values if x.data is not None)):
            digest.update(array.reshape(-1)[:1024].tobytes())
        return digest.digest()

    def evaluated(self) -> dict[Value, Array]:
        """The reference's data for every tensor."""
        arrays = {x: x.data for x in self.values if x.data is not None}
        arrays.update(zip(self.graph.inputs, self.inputs, strict=True))
        for node in self.graph.nodes:
            results = evaluate(node, [arrays[x] for x in node.inputs])
            arrays.update(zip(node.outputs, results, strict=True))
        return arrays

    def only(self, kept: Collection[Node]) -> Case:
        """The case for some of the nodes. What the others gave them becomes an input."""
        nodes = tuple(node for node in self.graph.nodes if node in kept)
        made = [value for node in nodes for value in node.outputs]
        read = dict.fromkeys(value for node in nodes for value in node.inputs)
        inputs = tuple(value for value in read if value.data is None and value not in made)
        wanted = {x for node in self.graph.nodes if node not in kept for x in node.inputs}
        wanted.update(self.graph.outputs)
        outputs = tuple(value for value in made if value in wanted or value not in read)
        arrays = self.evaluated()
        data = tuple(np.array(arrays[value], order="C") for value in inputs)
        return replace(self, graph=Graph(inputs, nodes, outputs), inputs=data)

    def without(self, cells: Collection[tuple[str, str]]) -> Case:
        """A graph without its nodes of these operators and types, unless none would be left."""
        kept = [n for n in self.graph.nodes if (n.op.name, element_type(n)) not in cells]
        return self.only(kept) if 0 < len(kept) < len(self.graph.nodes) else self

    def mapped(self, change: Callable[[Value, Array], Array]) -> Case:
        """The case with `change(value, data)` for each input and constant.

        A constant whose data stays keeps its identity. Raises `nnhal.InvalidModelError` where the
        new shapes do not fit together.
        """
        new: dict[Value, Value] = {}
        inputs = []
        for value, array in zip(self.graph.inputs, self.inputs, strict=True):
            inputs.append(change(value, array))
            new[value] = Value(_resized(value.type, inputs[-1].shape))
        for value in self.values:
            if value.data is not None:
                data = change(value, value.data)
                same = data is value.data
                new[value] = value if same else constant(_resized(value.type, data.shape), data)
        reshaped = any(value.shape != other.shape for value, other in new.items())
        nodes = []
        for node in self.graph.nodes:
            operands = tuple(new[value] for value in node.inputs)
            types = [value.type for value in node.outputs]
            if reshaped:
                inferred = node.op.output_types([value.type for value in operands])
                types = [a.with_shape(b.shape) for a, b in zip(types, inferred, strict=True)]
            new.update(zip(node.outputs, map(Value, types), strict=True))
            nodes.append(Node(node.op, operands, tuple(new[value] for value in node.outputs)))
        ends = [tuple(new[x] for x in side) for side in (self.graph.inputs, self.graph.outputs)]
        return replace(self, graph=Graph(ends[0], tuple(nodes), ends[1]), inputs=tuple(inputs))


def constant(tensor: TensorType, data: Array) -> Value:
    view = data.view()
    view.flags.writeable = False
    return Value(tensor, view)


def _resized(tensor: TensorType, shape: tuple[int, ...]) -> TensorType:
    quantization = tensor.quantization
    if quantization is None or quantization.axis is None:
        return tensor if shape == tensor.shape else tensor.with_shape(shape)
    count = shape[quantization.axis]
    scales, zeros = quantization.scales[:count], quantization.zero_points[:count]
    return TensorType(tensor.dtype, shape, nnhal.Quantization(scales, zeros, quantization.axis))
