"""Counts what follows from a model's constants alone, before any of it is computed."""

from collections.abc import Iterable

from nnhal.graph import limits
from nnhal.graph.nodes import Node, Value
from nnhal.graph.sizing import typical_sizes
from nnhal.ops.work import reference_cost


class FoldingBudget:
    def __init__(self) -> None:
        self._seen: set[object] = set()
        self._spare = self._spent = 0

    def credit(self, values: Iterable[Value]) -> None:
        """Allows for the stored constants among `values`, each once."""
        for data in (value.data for value in values):
            if data is not None and (address := data.__array_interface__["data"]) not in self._seen:
                self._seen.add(address)
                self._spare += data.size * limits.FOLDING_PER_STORED

    def spend(self, node: Node) -> None:
        """Symbols count with their examples, at which a compilation prepares the model."""
        self._spent += reference_cost(node, typical_sizes(node.symbols, 1))
        limits.FOLDING.check(self._spent, f"the model up to {', '.join(node.origins)}", self._spare)
