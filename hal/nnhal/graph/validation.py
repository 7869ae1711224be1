"""Checks that a graph is well formed."""

from collections.abc import Hashable, Iterable, Sequence

from nnhal.errors import InvalidModelError
from nnhal.graph import dims, limits
from nnhal.graph.dims import Symbol
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.types import compatible


def validate(graph: Graph, known: Iterable[Symbol] = ()) -> None:
    """`known` are the symbols that have values when the graph starts."""
    _validate(graph, set(known), 0)


def _validate(graph: Graph, bound: set[Symbol], depth: int) -> None:
    limits.NESTING.check(depth, "the model")
    own: set[Symbol] = set()
    defined: set[Value] = set()
    checked: set[Hashable] = set()

    def define(values: Sequence[Value]) -> None:
        for value in values:
            if value in defined or value.data is not None:
                raise InvalidModelError("a tensor is defined twice")
            defined.add(value)

    def use(values: Sequence[Value], symbols: frozenset[Symbol]) -> None:
        if any(value.data is None and value not in defined for value in values):
            raise InvalidModelError("a tensor is used before it is computed, or outside its graph")
        if missing := symbols - bound:
            raise InvalidModelError(f"nothing gives a value to {sorted(map(str, missing))}")

    define(graph.inputs)
    for node in graph.nodes:
        try:
            use(node.inputs, node.symbols)
            # Networks repeat their layers.
            signature = node.op, len(node.inputs), *(x.type for x in node.inputs + node.outputs)
            if signature not in checked:
                check_node(node)
                checked.add(signature)
            define(node.outputs)
            own.update(set(node.op.binds) - bound)
            bound.update(node.op._binds_on_entry)
            for subgraph in node.op.subgraphs.values():
                _validate(subgraph, bound, depth + 1)
            bound.update(node.op.binds)
        except InvalidModelError as error:
            raise InvalidModelError(f"{', '.join(node.origins) or node.op.name}: {error}") from None
    use(graph.outputs, dims.symbols_of(dim for value in graph.outputs for dim in value.shape))
    bound -= own


def check_node(node: Node) -> None:
    """Checks the node's attributes, and its output types against those that it infers."""
    types = [value.type for value in node.inputs]
    node.op.check_arity(len(types))
    if node.op.canonical(*types) != node.op:
        raise InvalidModelError("its attributes are not in canonical form")
    inferred = node.op.output_types(types)
    declared = [value.type for value in node.outputs]
    # Only control flow infers a quantized type.
    seen = [b if a.quantization else b.real for a, b in zip(inferred, declared, strict=False)]
    if len(inferred) != len(declared) or not compatible(inferred, seen):
        raise InvalidModelError(
            f"gives {', '.join(map(str, inferred))}, not {', '.join(map(str, declared))}"
        )
    # Control flow reads its sizes off its outputs.
    if node.op.subgraphs and set(node.op.binds).difference(*(t.shape for t in declared)):
        raise InvalidModelError("a symbol of `sizes` is not a size of any output")
