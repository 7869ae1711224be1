"""Runs a graph's nodes in order, on what stands for their operands while the model is built."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from nnhal import InvalidModelError, UnsupportedError, Value
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.graph.frames import WhileNode, without_cycles
from nnhal_tensorflow.graph.operands import Edge, Refusal, Refused, Variable, refused_among
from nnhal_tensorflow.graph.protos import Body, Library, Node, Port
from nnhal_tensorflow.lowerings.control import branch
from nnhal_tensorflow.translation.dispatch import lower

_SWITCHES = ("Switch", "RefSwitch")
_MERGES = ("Merge", "RefMerge")


@dataclass(frozen=True)
class _Dormant:
    """An edge in a branch of a TensorFlow 1 condition that is not being taken.

    With a `predicate`, only a run can tell, and the edge is live when that equals `side`.
    """

    predicate: Value | None = None
    side: bool = False


@dataclass(frozen=True)
class _Function:
    b: GraphBuilder
    library: Library
    bodies: Library | Mapping[str, Body]
    name: str
    prefix: str
    callers: tuple[str, ...]

    def __call__(self, arguments: Sequence[Edge]) -> list[Edge]:
        if self.name in self.callers:
            raise UnsupportedError(f"the function '{self.name}' calls itself")
        body = self.bodies[self.name]
        given = dict(zip(body.arguments, arguments, strict=True))
        callers = (*self.callers, self.name)
        return Frame(self.b, self.library, body, given, self.prefix, callers).results()

    def passes_through(self, position: int) -> bool:
        body = self.bodies[self.name]
        port = body.results[position]
        for node in reversed(body.schedule):
            if node.name == port.node and node.operator == "Identity":
                port = node.inputs[0]
        return port == body.arguments[position]


@dataclass
class Frame:
    """One call of a body. `prefix` goes before its nodes' names in the operators' sources."""

    b: GraphBuilder
    library: Library
    body: Body
    given: Mapping[Port, Edge]
    prefix: str = ""
    callers: tuple[str, ...] = ()
    assumed: Mapping[Value, bool] = field(default_factory=dict)
    outputs: dict[str, Sequence[Edge | _Dormant] | Refused | _Dormant] = field(default_factory=dict)

    def results(self) -> list[Edge]:
        self.body = without_cycles(self.body)
        self._run(self.body.schedule)
        return [self._live(port) for port in self.body.results]

    def _refused(self, name: str, reason: str) -> Refused:
        return Refused((Refusal(self.body.nodes[name].operator, self.prefix + name, reason),))

    def _edge(self, port: Port) -> Edge | _Dormant:
        if port in self.given:
            return self.given[port]
        if port.node not in self.outputs:
            raise InvalidModelError(f"the graph has a cycle through '{port.node}'")
        outputs = self.outputs[port.node]
        if isinstance(outputs, Refused | _Dormant):
            return outputs
        if port.output >= len(outputs):
            return self._refused(port.node, f"its output {port.output} is not supported")
        return outputs[port.output]

    def _live(self, port: Port) -> Edge:
        edge = self._edge(port)
        if isinstance(edge, _Dormant):
            return self._refused(port.node, "it is inside a branch that may not be taken")
        return edge

    def _run(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            edges = [self._edge(port) for port in node.inputs]
            awaited = [self.outputs.get(name) for name in node.after]
            dormant = [edge for edge in (*edges, *awaited) if isinstance(edge, _Dormant)]
            operands = [edge for edge in edges if not isinstance(edge, _Dormant)]
            if node.operator in _MERGES:
                self.outputs[node.name] = self._merge(node, edges)
            elif dormant:
                self.outputs[node.name] = _Dormant() if _Dormant() in dormant else dormant[0]
            elif node.operator in _SWITCHES:
                self.outputs[node.name] = self._switch(node, operands)
            else:
                self.outputs[node.name] = self._lower(node, operands)

    def _lower(self, node: Node, operands: list[Edge]) -> list[Edge] | Refused:
        scope, slash, last = node.name.rpartition("/")
        # The names of plain calls would only be noise in every source.
        inner = self.prefix + (scope + slash if "PartitionedCall" in last else node.name + "/")
        bodies: Library | Mapping[str, Body] = self.library
        if isinstance(node, WhileNode):
            bodies, inner = node.functions, self.prefix
        function = partial(
            _Function, self.b, self.library, bodies, prefix=inner, callers=self.callers
        )
        return lower(self.b, node, self.prefix + node.name, operands, function, self.library)

    def _switch(self, node: Node, operands: list[Edge]) -> list[Edge | _Dormant] | Refused:
        if len(operands) != 2:
            raise InvalidModelError(f"Switch ({node.name}) must have two inputs")
        data, predicate = operands
        predicate = self.b.read(predicate) if isinstance(predicate, Variable) else predicate
        if not isinstance(predicate, Value):
            return refused_among(operands) or self._refused(node.name, "it has no predicate")
        taken = self.assumed.get(predicate, self.b.number(predicate))
        if taken is None:
            return [_Dormant(predicate, False), _Dormant(predicate, True)]
        return [_Dormant(), data] if taken else [data, _Dormant()]

    def _merge(self, node: Node, edges: list[Edge | _Dormant]) -> list[Edge] | Refused | _Dormant:
        if refused := refused_among(edges):
            return refused
        for position, edge in enumerate(edges):
            if not isinstance(edge, _Dormant):
                return [edge, self.b.constant(position, "int32")]
        open_ = [*dict.fromkeys(e for e in edges if isinstance(e, _Dormant) and e.predicate)]
        if len(open_) < 2:
            return open_[0] if open_ else _Dormant()
        predicate = open_[0].predicate
        if predicate is None or any(edge.predicate is not predicate for edge in open_):
            return self._refused(node.name, "it joins the branches of different conditions")
        variables = [edge for edge in self.given.values() if isinstance(edge, Variable)]
        sides = (partial(self._assuming, node, predicate, side) for side in (True, False))
        with self.b.source(self.prefix + node.name):
            return branch(self.b, predicate, next(sides), next(sides), variables)

    def _assuming(self, merge: Node, predicate: Value, side: bool) -> list[Edge]:
        """The outputs of `merge` once the dormant nodes before it have run on one side."""

        def dormant(node: Node) -> bool:
            outputs = self.outputs.get(node.name, _Dormant())
            edges = outputs if isinstance(outputs, Sequence) else [outputs]
            return node is merge or any(isinstance(edge, _Dormant) for edge in edges)

        inside = replace(self, assumed={**self.assumed, predicate: side}, outputs={**self.outputs})
        inside._run(filter(dormant, self.body.needed([Port(merge.name)], self.given)))
        return [inside._live(Port(merge.name, output)) for output in (0, 1)]
