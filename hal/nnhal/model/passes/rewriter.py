"""The engine of all passes: one walk over a graph, in which rules replace nodes."""

from __future__ import annotations

import itertools
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from nnhal.graph.nodes import Graph, Node, Operator, Value
from nnhal.graph.types import Array
from nnhal.model.decomposition import DecompositionBuilder
from nnhal.model.passes.widening import Rounded

# Equal constants up to this size are merged, so that the nodes which read them can be too.
_SMALL_BYTES = 64
# Rules that undo each other must not make a compilation endless.
_MOST_GENERATIONS = 12
# Each fusion copies its parts' origins, so a chain that fuses without end would be quadratic.
_MOST_ORIGINS = 256
_symbol_names = map("#{}".format, itertools.count())


@dataclass(frozen=True)
class Rule:
    """`apply(b, node, op)` gives what replaces the node's outputs, or None to leave it."""

    apply: Callable[[Rewriter, Node, Any], Value | Sequence[Value] | None]
    operators: tuple[type[Operator], ...]
    quantized: bool


def rule(*operators: type[Operator], quantized: bool = False) -> Callable[[Any], Rule]:
    """Makes a rule for these operators. It meets quantized nodes only if it asks for them."""
    return lambda function: Rule(function, operators, quantized)


class Rebuilder(DecompositionBuilder):
    """Builds what replaces nodes of a graph, whose sizes it leaves as they are."""

    def __init__(self, origins: tuple[str, ...] = ()) -> None:
        super().__init__(origins, _symbol_names)

    def _with_short_sizes(self, x: Value) -> Value:
        return x

    def take(self) -> tuple[Node, ...]:
        """The nodes that were added since the last call."""
        nodes, self._nodes = tuple(self._nodes), []
        self._producers.clear()
        self._independent.clear()
        return nodes

    @contextmanager
    def with_origins_of(self, node: Node) -> Iterator[None]:
        outer, self.origins = self.origins, node.origins
        try:
            yield
        finally:
            self.origins = outer


class Rewriter(Rebuilder):
    """Rules look back from a node at what feeds it. The nodes that they add meet the rules too.

    `pins` gives devices by operator name; a rule cannot see past a change of pin.
    """

    def __init__(self, rules: Sequence[Rule], pins: Mapping[str, str]) -> None:
        super().__init__()
        self._rules, self._pins = rules, pins
        self._rules_by_kind: dict[type[Operator], list[Rule]] = {}
        self._pin: str | None = None
        self._uses: Counter[Value] = Counter()
        self._kept: dict[Node, None] = {}
        self._kept_producers: dict[Value, Node] = {}
        self._replacements: dict[Value, Value] = {}
        self._seen: dict[Hashable, Node] = {}
        self._small: dict[Hashable, Value] = {}
        self._fusing = False
        # How many rewrites lie between the graph as it came and the node at hand.
        self.generation = 0

    def producer(self, value: Value, *kinds: type[Operator], quantized: bool = False) -> Any:
        """The node that computes `value`, if its operator is one of `kinds`."""
        node = self._kept_producers.get(value)
        if node is None or not isinstance(node.op, kinds) or (node.quantized and not quantized):
            return None
        return (
            node if self._pin_of(node) == self._pin and len(node.origins) < _MOST_ORIGINS else None
        )

    def sole_producer(self, value: Value, *kinds: type[Operator], quantized: bool = False) -> Any:
        """As `producer`, if `value` has no second user."""
        return self.producer(value, *kinds, quantized=quantized) if self._uses[value] == 1 else None

    def uses(self, value: Value) -> int:
        return self._uses[value]

    def exists(self, op: Operator, *inputs: Value) -> bool:
        """Whether the graph computes `op` of `inputs` already."""
        return self._seen.get((op, inputs, None, self._pin)) in self._kept

    def fuse(self) -> None:
        """Says that the rule's nodes also stand for all those that it makes unneeded."""
        self._fusing = True

    def number(self, value: Value) -> float | None:
        """The number in a constant of one element."""
        data = self.data(value)
        return data.item() if data is not None and data.size == 1 else None

    def data(self, value: Value) -> Array | None:
        spoilt = isinstance(value, Rounded) and not value.in_range
        return None if value.quantization or spoilt else value.data

    def run(self, graph: Graph, constants: Mapping[Value, Value] | None = None) -> Graph:
        """`constants` are those of the graph's inputs whose content is known."""
        self._uses.update(value for node in graph.nodes for value in node.inputs)
        self._uses.update(graph.outputs)
        for old, new in (constants or {}).items():
            self._redirect(old, new)
        pending = deque((node, 0) for node in graph.nodes)
        while pending:
            node, self.generation = pending.popleft()
            added = self._visit(self._updated(node))
            pending.extendleft((new, self.generation + 1) for new in reversed(added))
        outputs = tuple(map(self._current, graph.outputs))
        return Graph(graph.inputs, tuple(self._kept), outputs).pruned()

    def _pin_of(self, node: Node) -> str | None:
        return self._pins.get(node.origins[0]) if node.origins else None

    def _current(self, value: Value) -> Value:
        while value in self._replacements:
            value = self._replacements[value]
        if value.data is not None and value.data.nbytes <= _SMALL_BYTES and type(value) is Value:
            return self._small.setdefault((value.type, value.data.tobytes()), value)
        return value

    def _updated(self, node: Node) -> Node:
        inputs, op = tuple(map(self._current, node.inputs)), node.op
        for name, graph in node.op.subgraphs.items():
            # A loop's own values come first, and change from round to round.
            fixed = len(graph.inputs) - len(node.outputs) * (len(graph.inputs) == len(inputs))
            pairs = itertools.islice(zip(graph.inputs[::-1], inputs[::-1], strict=False), fixed)
            constants = {old: new for old, new in pairs if new.data is not None}
            op = op.replace(**{name: Rewriter(self._rules, self._pins).run(graph, constants)})
        if inputs == node.inputs and op is node.op:
            return node
        return Node(op, inputs, node.outputs, node.origins)

    def _visit(self, node: Node) -> Sequence[Node]:
        """Keeps `node`, or gives the nodes that take its place."""
        self._pin, quantized = self._pin_of(node), node.quantized
        if (kind := type(node.op)) not in self._rules_by_kind:
            self._rules_by_kind[kind] = [r for r in self._rules if issubclass(kind, r.operators)]
        for candidate in self._rules_by_kind[kind] if self.generation < _MOST_GENERATIONS else ():
            if candidate.quantized or not quantized:
                self.origins, self._fusing = node.origins, False
                results = candidate.apply(self, node, node.op)
                added = self.take()
                if results is not None:
                    return self._swap(
                        node, [results] if isinstance(results, Value) else results, added
                    )
        typed = node.output.type if quantized and node.outputs else None
        twin = self._seen.get(key := (node.op, node.inputs, typed, self._pin))
        if twin is not None and twin in self._kept:
            self._fusing = False
            return self._swap(node, twin.outputs, ())
        self._seen[key] = node
        self._kept[node] = None
        self._kept_producers.update(dict.fromkeys(node.outputs, node))
        return ()

    def _redirect(self, old: Value, new: Value) -> None:
        self._replacements[old] = new
        self._uses[new] += self._uses.pop(old, 0)

    def _swap(self, node: Node, results: Sequence[Value], added: Sequence[Node]) -> Sequence[Node]:
        self._uses.update(value for new in added for value in new.inputs)
        for old, new in zip(node.outputs, results, strict=True):
            self._redirect(old, new)
        gone = [node]
        for dead in gone:
            for value in dead.inputs:
                self._uses[value] -= 1
                producer = self._kept_producers.get(value)
                if producer and self._is_unneeded(producer):
                    del self._kept[producer]
                    gone.append(producer)
        if not self._fusing:
            return added
        origins = tuple(dict.fromkeys(name for dead in gone[::-1] for name in dead.origins))
        return [Node(new.op, new.inputs, new.outputs, origins) for new in added]

    def _is_unneeded(self, node: Node) -> bool:
        if node not in self._kept or node.op.binds or node.op.has_effect:
            return False
        return not any(self._uses[value] for value in node.outputs)
