"""All that a model consists of."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from nnhal.errors import InvalidModelError
from nnhal.graph import limits
from nnhal.graph.nodes import Graph, Value
from nnhal.graph.sizing import solution_order
from nnhal.graph.validation import validate
from nnhal.model.opaque import OpaqueOperator, stored_definition
from nnhal.ops.builder.folding_budget import FoldingBudget


@dataclass(frozen=True)
class Network:
    """The graph's inputs and outputs are the named ones, followed by one for each state."""

    graph: Graph
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    # A constant for each state's first value.
    states: Mapping[str, Value]
    # For each operator's name, the layer or node that it came from.
    sources: Mapping[str, str]
    structure: Any

    def validate(self) -> None:
        graph, count = self.graph, len(self.states)
        nodes = list(islice(graph.walk(), limits.OPERATORS.most + 1))
        limits.OPERATORS.check(len(nodes), "the model")
        for name in (*self.input_names, *self.output_names, *self.states):
            if not isinstance(name, str):
                raise InvalidModelError(f"the name {name!r} is not a text")
        for role, names, values in (
            ("input", self.input_names, graph.inputs),
            ("output", self.output_names, graph.outputs),
        ):
            if len(set(names)) != len(names) or len(names) + count != len(values):
                raise InvalidModelError(f"each {role} needs a name of its own: {list(names)}")
        before = graph.inputs[len(self.input_names) :]
        after = graph.outputs[len(self.output_names) :]
        for (name, first), old, new in zip(self.states.items(), before, after, strict=True):
            if first.data is None or not (
                old.type.is_like(first.type) and old.type.admits(first.shape)
            ):
                raise InvalidModelError(f"the state '{name}' of {old.type} starts as {first.type}")
            if not new.type.is_like(old.type):
                raise InvalidModelError(f"the state '{name}' changes from {old.type} to {new.type}")
        shapes = [dim for value in graph.inputs[: len(self.input_names)] for dim in value.shape]
        known = {symbol for symbol, *_ in solution_order(shapes)}
        for value in graph.inputs:
            if value.type.symbols - known:
                raise InvalidModelError(f"the sizes of the input {value.type} cannot be solved for")
        validate(graph, known)
        budget = FoldingBudget()
        budget.credit(value for node in nodes for value in node.inputs)
        _check_folding(graph, (), budget)
        names = tuple(name for node in nodes for name in node.origins)
        if len(names) != len(nodes) or sorted(names) != sorted(self.sources):
            raise InvalidModelError("each operator needs a name of its own, and a source")

    def describe(self, names: tuple[str, ...]) -> str:
        """Operators for a message, each with its source."""
        return ", ".join(
            f"{name} ({self.sources[name]})" if self.sources.get(name) else name for name in names
        )


def _check_folding(graph: Graph, constants: Iterable[Value], budget: FoldingBudget) -> None:
    """`constants` are those of the graph's inputs that follow from constants."""
    known = set(constants)
    for node in graph.from_shapes(known):
        budget.spend(node)
        known.update(node.outputs)
    for node in graph.nodes:
        op = node.op
        stored = [stored_definition(op).decomposition] if isinstance(op, OpaqueOperator) else []
        for inner in (*op.subgraphs.values(), *stored):
            pairs = zip(inner.inputs[::-1], node.inputs[::-1], strict=False)
            _check_folding(inner, [v for v, x in pairs if x.data is not None or x in known], budget)
