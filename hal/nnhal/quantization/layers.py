"""Finds the layers that have float weights, and gives those that share them the same matrix."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nnhal import ops
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.types import Array, is_float
from nnhal.quantization.constants import Constants
from nnhal.quantization.editing import readers_of

# A thinner matrix saves few bytes, and often decides much: a classifier, or a router of experts.
_LEAST_SIDE = 16


@dataclass(eq=False)
class Matrix:
    """`[outputs, inputs]`, or the rows of a table."""

    data: Array


@dataclass(frozen=True)
class Layer:
    """A `table` is gathered from. The others are factors, to the `right` or `left` of the input.

    A product has one matrix for each index of its third last axis, as a layer of experts does.
    """

    role: Literal["table", "right", "left"]
    matrices: tuple[Matrix, ...]


def find_layers(graph: Graph) -> dict[Node, Layer]:
    constants, layers = Constants(graph), {}
    alike: dict[tuple[object, ...], list[Matrix]] = defaultdict(list)
    readers = readers_of(graph)

    def shared(data: Array) -> Matrix:
        # An exporter may store a tied matrix twice, once transposed.
        others = alike[data.shape, data[-1, :64].astype(np.float64).tobytes()]
        found = next((other for other in others if _is_same(other.data, data)), None)
        if found is None:
            others.append(found := Matrix(data))
        return found

    for node in graph.walk():
        if node.quantized or all(map(constants.has, node.inputs)):
            continue
        for role, position in _places_of_weights(node):
            weights = node.inputs[position]
            data = constants.content(weights) if is_float(weights.dtype) else None
            if data is None or data.ndim < 2 or not data.size:
                continue
            if role == "table":
                stack = data.reshape(1, len(data), -1)
                if _rotates(node.output, readers):
                    continue
            elif math.prod(data.shape[:-3]) == 1:
                turned = isinstance(node.op, ops.MatMul) and role == "right"
                stack = data.reshape(-1, *data.shape[-2:]).swapaxes(1, 2 if turned else 1)
            else:
                continue
            if min(stack.shape[1:]) >= _LEAST_SIDE:
                layers[node] = Layer(role, tuple(map(shared, stack)))
    return layers


def _places_of_weights(node: Node) -> Iterator[tuple[Literal["table", "right", "left"], int]]:
    if isinstance(node.op, ops.Linear | ops.MixedLinear | ops.MatMul):
        yield "right", 1
    if isinstance(node.op, ops.MatMul):
        yield "left", 0
    if isinstance(node.op, ops.Gather) and node.op.axis == 0:
        yield "table", 0


def _is_same(a: Array, b: Array) -> bool:
    return a.__array_interface__ == b.__array_interface__ or np.array_equal(a, b)


def _rotates(rows: Value, readers: dict[Value, list[Node]]) -> bool:
    """Whether gathered rows are factors that several vectors share, as cosines of positions are."""
    pending, seen = [rows], {rows}
    for value in pending:
        for node in readers.get(value, ()):
            if isinstance(node.op, ops.RotaryEmbedding) and value in node.inputs[1:]:
                return True
            if isinstance(node.op, ops.Mul) and value.type.size != node.output.type.size:
                return True
            if (node.op.moves_data or isinstance(node.op, ops.Cast)) and node.output not in seen:
                seen.add(node.output)
                pending.append(node.output)
    return False
