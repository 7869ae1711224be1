"""Counts what follows from a model's constants alone, before any of it is computed."""

from collections.abc import Iterable

from nnhal.graph import limits
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.sizing import typical_sizes
from nnhal.model.standin import StandIn, remains_of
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

    def spend_on(self, graph: Graph, constants: Iterable[Value] = ()) -> None:
        """`constants` are those of the graph's inputs that follow from constants."""
        known = set(constants)
        for node in graph.nodes:
            given = [value.data is not None or value in known for value in node.inputs]
            stored = [remains_of(node.op).parts] if isinstance(node.op, StandIn) else []
            for inner in (*node.op.subgraphs.values(), *stored):
                pairs = zip(inner.inputs[::-1], given[::-1], strict=False)
                self.spend_on(inner, (value for value, is_given in pairs if is_given))
            if all(given) and not (node.op.binds or node.op.subgraphs):
                self.spend(node)
                known.update(node.outputs)


def check_folding(graph: Graph) -> None:
    budget = FoldingBudget()
    budget.credit(value for node in graph.walk() for value in node.inputs)
    budget.spend_on(graph)
