"""Replaces float nodes by nodes on quantized tensors, with conversions where the two meet."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from nnhal import ops
from nnhal.graph.nodes import Node, Value
from nnhal.graph.types import FLOAT32, Quantization, TensorType
from nnhal.model.passes.quantization import has_room
from nnhal.quantization import rounding
from nnhal.quantization.products import gains, grouped, is_product
from nnhal.quantization.ranges import quantization_of
from nnhal.quantization.regions import Levels, Regions, activations_of
from nnhal.quantization.schemes import Level
from nnhal.quantization.statistics import Statistics


class Integers:
    """The ranges and the rounded weights of a graph, each made when it is first needed.

    With `bounded`, 8-bit products of matrices get weights that AVX2 multiplies as bytes.
    """

    def __init__(
        self, regions: Regions, statistics: Mapping[Value, Statistics], bounded: bool
    ) -> None:
        self.regions, self._statistics, self._bounded = regions, statistics, bounded
        self._ranges: dict[tuple[Value, Level], Quantization] = {}
        self._parameters: dict[tuple[Node, TensorType], rounding.Parameters] = {}
        self._readers: dict[Value, list[Node]] = {}
        for node in filter(is_product, regions.layers):
            self._readers.setdefault(regions.owner(node.inputs[0]), []).append(node)

    def type_of(self, tensor: Value, level: Level) -> TensorType:
        owner, scheme = self.regions.owner(tensor), self.regions.claims.schemes[level]
        if (owner, level) not in self._ranges:
            statistics = self._statistics[owner]
            weights = np.ones(statistics.channels)
            # A move between the owner and a reader may have put another axis last.
            layers = [node for node in self._readers.get(owner, ()) if node.inputs[0] is owner]
            if layers and statistics.channels == owner.shape[-1]:
                weights = sum((gains(grouped(node)) for node in layers), 0 * weights)
                weights += 0.1 * weights.mean()
            self._ranges[owner, level] = quantization_of(
                statistics, weights, scheme.dtype, scheme.symmetric
            )
        return TensorType(scheme.dtype, tensor.shape, self._ranges[owner, level])

    def parameters(self, node: Node, x: TensorType, level: Level) -> rounding.Parameters:
        if (node, x) not in self._parameters:
            assert x.quantization is not None
            bounded = self._bounded and level is Level.INT8 and rounding.gains_from_bounds(node)
            self._parameters[node, x] = rounding.rounded(
                node,
                self.regions.claims.schemes[level],
                x.quantization.scales[0],
                self._statistics[node.inputs[0]],
                bounded,
            )
        return self._parameters[node, x]


class Converter:
    """For the nodes of one graph, in order. Every float tensor stays defined, if perhaps unused."""

    def __init__(self, integers: Integers, levels: Levels) -> None:
        self._integers, self._levels, self._regions = integers, levels, integers.regions
        self._quantized: dict[tuple[Value, TensorType], Value] = {}

    def __call__(self, node: Node) -> Iterator[Node]:
        stored = self._regions.is_stored(node.output, self._levels)
        nodes = self.converted(node, stored)
        result = nodes.pop()
        yield from nodes
        if not stored:
            yield replace(result, outputs=node.outputs)
            return
        x, y = result.inputs[0], result.output
        if isinstance(node.op, ops.Clamp) and x.type == y.type and has_room(node.op, y.type):
            y = x
        else:
            yield result
        self._quantized[node.output, y.type] = y
        yield Node(ops.Dequantize(), (y,), node.outputs, node.origins)

    def converted(self, node: Node, stored: bool) -> list[Node]:
        """The conversions that the node's inputs still need, then the node with a new output."""
        integers, level, nodes = self._integers, self._levels[node], list[Node]()
        scheme = self._regions.claims.schemes[level]
        result = integers.type_of(node.output, level) if stored else node.output.type
        same = stored and self._regions.keeps_range(node)

        def operand(x: Value) -> Value:
            if x.dtype != FLOAT32:
                return x
            if x.data is not None and not same:
                return rounding.rounded_constant(x.data, scheme.dtype, scheme.symmetric)
            wanted = result.with_shape(x.shape) if same else integers.type_of(x, level)
            if (x, wanted) not in self._quantized:
                nodes.append(self._quantizing(x, wanted, node))
                self._quantized[x, wanted] = nodes[-1].output
            return self._quantized[x, wanted]

        if is_product(node):
            x = operand(node.inputs[0])
            parameters = integers.parameters(node, x.type, level)
            inputs: tuple[Value, ...] = (x, parameters.weights, parameters.bias)
        else:
            inputs = tuple(map(operand, node.inputs))
        if stored and not activations_of(node) and node.op.moves_data:
            result = inputs[0].type.with_shape(result.shape)
        return [*nodes, replace(node, inputs=inputs, outputs=(Value(result),))]

    def _quantizing(self, x: Value, wanted: TensorType, reader: Node) -> Node:
        """A product with a constant, as equalization leaves one, rounds its own result."""
        source, outputs = self._regions.producers.get(x), (Value(wanted),)
        scales = source and isinstance(source.op, ops.Mul) and source.inputs[1].data is not None
        only_rounded = all(node in self._levels for node in self._regions.readers[x])
        if source and scales and only_rounded and source not in self._levels:
            return replace(source, outputs=outputs)
        return Node(ops.Quantize(), (x,), outputs, reader.origins)
