"""An operator that hands tensors to Python while a model runs, even within control flow."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import ClassVar

from nnhal.graph.nodes import Graph, Node, Operator, Value
from nnhal.graph.operator import family
from nnhal.graph.types import Array, TensorType
from nnhal.quantization.editing import Expansion, expanded

# It gets the probe's index and its inputs, and gives its result.
Listener = Callable[[int, Sequence[Array]], Array]


@family
class Probe(Operator):
    """Like a custom operator with no kernel, it runs on `reference`. No file ever has one."""

    name, namespace, number, since = "nnhal.Probe", "nnhal", 0, 1
    moves_data, effort = True, 0
    listeners: ClassVar[dict[int, Listener]] = {}

    listener: int
    index: int

    @property
    def has_effect(self) -> bool:
        return True

    def infer(self, x: TensorType, *others: TensorType) -> TensorType:
        return x

    def reference(self, *inputs: Array) -> Array:
        return self.listeners[self.listener](self.index, inputs)


@contextmanager
def listening(listener: Listener) -> Iterator[int]:
    """Gives the number by which probes find `listener`."""
    Probe.listeners[id(listener)] = listener
    try:
        yield id(listener)
    finally:
        del Probe.listeners[id(listener)]


def with_probes(graph: Graph, tensors: Collection[Value], listener: int) -> Graph:
    """Each tensor passes through a probe with its position, so it is seen while it is at hand."""
    indices = {tensor: index for index, tensor in enumerate(tensors)}

    def start() -> Expansion:
        passed: dict[Value, Value] = {}

        def probes(values: Sequence[Value], node: Node) -> Iterator[Node]:
            for x in values:
                if x in indices and x not in passed:
                    passed[x] = Value(x.type)
                    probe = Probe(listener=listener, index=indices[x])
                    yield Node(probe, (x,), (passed[x],), node.origins)

        def expansion(node: Node) -> Iterator[Node]:
            yield from probes(node.inputs, node)
            yield replace(node, inputs=tuple(passed.get(x, x) for x in node.inputs))
            yield from probes(node.outputs, node)

        return expansion

    return expanded(graph, start)
