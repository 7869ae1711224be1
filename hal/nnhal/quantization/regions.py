"""Decides, from the levels of the layers, those of the operators between them, and the ranges."""

from collections.abc import Collection, Iterator, Mapping

from nnhal import ops
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.types import FLOAT32
from nnhal.quantization.claims import SELECTING, Claims, Form, is_light
from nnhal.quantization.editing import readers_of, results_of
from nnhal.quantization.products import is_product
from nnhal.quantization.schemes import Level

Levels = Mapping[Node, Level]
INTEGER_LEVELS = (Level.INT8, Level.INT16)


def activations_of(node: Node) -> list[Value]:
    return [x for x in node.inputs if x.dtype == FLOAT32 and x.data is None]


class Regions:
    """`layers` have a level of their own, and the `followers` take one from their neighbours.

    A layer is a product, or another operator that the device takes only in integers.
    """

    def __init__(self, graph: Graph, claims: Claims, level: Level, excluded: Collection[Value]):
        self.graph, self.claims = graph, claims
        self.readers, self.results = readers_of(graph), results_of(graph)
        self.producers = {y: node for node in graph.walk() for y in node.outputs}
        able = [
            node
            for node in graph.walk()
            if node.outputs and node.output not in excluded and claims.form(node, level)
        ]
        self.followers = dict.fromkeys(filter(is_light, able))
        self.layers = [
            node
            for node in able
            if is_product(node) or (self.is_forced(node) and not is_light(node))
        ]
        self.first = self.spread(dict.fromkeys(self.layers, level))
        self._owners: dict[Value, Value] = {}
        self._tie()

    def is_forced(self, node: Node) -> bool:
        return node.output in self.claims.needs_integers

    def spread(self, chosen: Levels) -> dict[Node, Level]:
        """The levels of all nodes that compute in integers.

        A follower does so between layers that do. One that the device refuses in floats needs no
        more than one such layer on each side that has any.
        """
        levels = {node: level for node, level in chosen.items() if level in INTEGER_LEVELS}
        ahead: dict[Node, Level | None] = {}

        def around(
            node: Node, others: list[Node | None], found: Mapping[Node, Level | None]
        ) -> list[Level]:
            absent = None if self.is_forced(node) else Level.FLOAT
            known = (found.get(other, absent) if other else absent for other in others)
            seen = (
                levels.get(other, Level.FLOAT) if other and other in chosen else level
                for other, level in zip(others, known, strict=True)
            )
            return [level for level in seen if level is not None]

        for node in reversed(self.followers):
            readers: list[Node | None] = [*self.readers[node.output]]
            later = around(node, readers + [None] * (node.output in self.results), ahead)
            ahead[node] = min(later, default=None)
            if not self.is_forced(node):
                ahead[node] = max(ahead[node] or Level.FLOAT, self._wanted(node.output, chosen))
        behind: dict[Node, Level | None] = {}
        for node in self.followers:
            earlier = around(node, [*map(self.producers.get, activations_of(node))], behind)
            own = (min if self.is_forced(node) else max)(earlier, default=None)
            sides = [level for level in (own, ahead[node]) if level is not None]
            behind[node] = level = max(sides, default=min(levels.values(), default=Level.FLOAT))
            if level in INTEGER_LEVELS and self.claims.form(node, level):
                levels[node] = level
            else:
                behind[node] = Level.FLOAT
        return levels

    def _wanted(self, tensor: Value, chosen: Levels) -> Level:
        """The highest level among the layers that read it. An output is wanted in floats."""
        if tensor in self.results:
            return Level.FLOAT
        own = (chosen[reader] for reader in self.readers[tensor] if reader in chosen)
        return max(
            (level if level >= Level.INT8 else Level.FLOAT for level in own), default=Level.INT8
        )

    def is_stored(self, tensor: Value, levels: Levels) -> bool:
        """Whether the node that computes `tensor` gives it quantized."""
        node = self.producers.get(tensor)
        if node is None or node not in levels or tensor.dtype != FLOAT32:
            return False
        if Form.FLOATS not in self.claims.form(node, levels[node]) or node in self.followers:
            return True
        layers = {reader: Level.FLOAT for reader in self.readers[tensor] if is_product(reader)}
        same = any(levels.get(reader) == levels[node] for reader in self.readers[tensor])
        chosen = {reader: levels.get(reader, level) for reader, level in layers.items()}
        return same and self._wanted(tensor, chosen) <= levels[node]

    def keeps_range(self, node: Node) -> bool:
        form = self.claims.form(node, self.first[node])
        return (
            bool(activations_of(node))
            and node.output.dtype == FLOAT32
            and (
                (isinstance(node.op, SELECTING) and node in self.followers)
                or form & ~Form.FLOATS == Form.SAME_RANGE
            )
        )

    def _tie(self) -> None:
        """Nothing is rounded again by a clamp, a concatenation or a move."""
        nodes = [node for node in self.graph.walk() if node in self.first]
        for node in nodes:
            inputs, joins = activations_of(node), isinstance(node.op, ops.Clamp | ops.Concat)
            if len(inputs) == 1 and self.keeps_range(node) and not joins:
                self._owners[node.output] = inputs[0]
        for node in nodes:
            for x in activations_of(node) if isinstance(node.op, ops.Clamp | ops.Concat) else ():
                alone = self.readers[x] == [node] and x not in self.results
                if alone and x not in self._owners:
                    self._owners[x] = node.output

    def owner(self, tensor: Value) -> Value:
        """The tensor whose range `tensor` has."""
        while tensor in self._owners:
            tensor = self._owners[tensor]
        return tensor

    def needs(self, node: Node) -> Iterator[Value]:
        """The tensors whose statistics a node in `first` needs, at any level."""
        yield from map(self.owner, activations_of(node))
        if is_product(node):
            yield node.inputs[0]
        higher = [level for level in INTEGER_LEVELS if self.claims.form(node, level)]
        stored = self.is_stored(node.output, self.first) or any(
            Form.FLOATS not in self.claims.form(node, level) for level in higher
        )
        if stored and node.output.dtype == FLOAT32:
            yield self.owner(node.output)
