"""Runs a composite's decomposition, and holds a custom one to its prototype."""

from collections.abc import Iterator, Sequence

from nnhal.errors import InvalidModelError, UnsupportedError
from nnhal.graph.dims import Symbol
from nnhal.graph.nodes import Graph, Node, Operator, Value, own_faults
from nnhal.graph.operator import Composite
from nnhal.graph.types import compatible
from nnhal.ops.builder import GraphBuilder


def apply_decomposition(b: GraphBuilder, op: Composite, inputs: Sequence[Value]) -> list[Value]:
    with own_faults(op, "decompose"):
        given = op.decompose(b, *inputs)
        results = [given] if isinstance(given, Value) else list(given)
        found = [value.type for value in results]
    if op.namespace and not compatible(
        found, expected := op.output_types([x.type for x in inputs])
    ):
        raise InvalidModelError(
            f"the decomposition of {op.name} gives {', '.join(map(str, found))}, but its "
            f"prototype says {', '.join(map(str, expected))}"
        )
    return results


class DecompositionBuilder(GraphBuilder):
    """A builder whose nodes stand for `origins`, operators of a model that exists already."""

    def __init__(self, origins: tuple[str, ...], symbol_names: Iterator[str]) -> None:
        super().__init__()
        self.origins, self._symbol_names = origins, symbol_names

    def _origins(self, op: Operator) -> tuple[str, ...]:
        return self.origins

    def new_symbol(self, min: int | None = 0, max: int | None = None) -> Symbol:
        return Symbol(next(self._symbol_names), min, max)


def decomposition_of(node: Node, symbol_names: Iterator[str]) -> Graph | None:
    """The node's decomposition, with an input of its own for each of the node's, or None.

    It works on real numbers, and reads the node's constants directly.
    """
    if not isinstance(node.op, Composite):
        return None
    b = DecompositionBuilder(node.origins, symbol_names)
    inputs = tuple(Value(x.type.real) for x in node.inputs)
    pairs = zip(node.inputs, inputs, strict=True)
    try:
        outputs = apply_decomposition(
            b, node.op, [new if x.data is None or x.quantization else x for x, new in pairs]
        )
    except UnsupportedError:
        return None
    return Graph(inputs, tuple(b._nodes), tuple(outputs)).pruned()
