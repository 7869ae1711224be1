"""All that a model consists of."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nnhal.errors import InvalidModelError
from nnhal.graph.nodes import Graph, Value
from nnhal.graph.sizing import solution_order
from nnhal.graph.validation import validate


@dataclass(frozen=True)
class Program:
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
        for role, names, values in (
            ("input", self.input_names, graph.inputs),
            ("output", self.output_names, graph.outputs),
        ):
            if len(set(names)) != len(names) or len(names) + count != len(values):
                raise InvalidModelError(f"each {role} needs a name of its own: {list(names)}")
        before = graph.inputs[len(self.input_names) :]
        after = graph.outputs[len(self.output_names) :]
        for (name, first), old, new in zip(self.states.items(), before, after, strict=True):
            kept = (new.dtype, new.rank, new.quantization) == (
                old.dtype,
                old.rank,
                old.quantization,
            )
            if first.data is None or first.type != old.type or not kept:
                raise InvalidModelError(f"the state '{name}' changes from {old.type} to {new.type}")
        shapes = [dim for value in graph.inputs for dim in value.shape]
        known = {symbol for symbol, *_ in solution_order(shapes)}
        for value in graph.inputs:
            if value.type.symbols - known:
                raise InvalidModelError(f"the sizes of the input {value.type} cannot be solved for")
        validate(graph, known)
        names = tuple(name for node in graph.walk() for name in node.origins)
        if len(names) != sum(1 for _ in graph.walk()) or sorted(names) != sorted(self.sources):
            raise InvalidModelError("each operator needs a name of its own, and a source")

    def describe(self, names: tuple[str, ...]) -> str:
        """Operators for a message, each with its source."""
        return ", ".join(
            f"{name} ({self.sources[name]})" if self.sources.get(name) else name for name in names
        )
