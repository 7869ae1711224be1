"""Builds the model of a graph whose inputs, variables and outputs have been found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nnhal import Error, Model, Value
from nnhal.adapter import Array, Caller, DType, Refusals, Shape
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.graph.operands import Edge, Refusal, Refused, Table, Variable
from nnhal_tensorflow.graph.protos import Body, Library, Node, Port
from nnhal_tensorflow.translation.interpreter import Frame


@dataclass(frozen=True)
class Input:
    name: str
    dtype: DType
    shape: Shape


@dataclass(frozen=True)
class Program:
    """`bound` are the ports that hold variables, tables and constants from outside the graph."""

    nodes: Mapping[str, Node]
    library: Library
    inputs: Mapping[Port, Input | Refused]
    outputs: Mapping[str, Port]
    bound: Mapping[Port, Variable | Table | Refused | Array] = field(default_factory=dict)
    effects: Sequence[str] = ()
    way_out: str = "Rewrite these with other operators, or compute them outside the model."

    def build(self, structure: Any = None, caller: Caller | None = None) -> Model:
        body = Body(self.nodes, [*self.inputs, *self.bound], [*self.outputs.values()], self.effects)
        assigned: list[Variable] = []
        # Which variables are states shows only on the way, and may open other branches.
        while True:
            b = GraphBuilder(assigned)
            try:
                self._lower(b, body)
            except Error:
                if len(b.assigned) == len(assigned):
                    raise
            if len(b.assigned) == len(assigned):
                return b.build(structure, caller)
            assigned = list(b.assigned)

    def _lower(self, b: GraphBuilder, body: Body) -> None:
        given: dict[Port, Edge] = {}
        for port, entry in self.inputs.items():
            if isinstance(entry, Refused):
                b.lose_effect(entry)
                given[port] = entry
            else:
                given[port] = b.input(entry.name, entry.dtype, entry.shape)
        for port, held in self.bound.items():
            given[port] = held if isinstance(held, Variable | Table | Refused) else b.constant(held)
        causes: list[Refusal] = []
        results = Frame(b, self.library, body, given).results()
        for name, result in zip(self.outputs, results, strict=True):
            result = b.read(result) if isinstance(result, Variable) else result
            if isinstance(result, Value):
                b.output(name, result)
            elif isinstance(result, Refused):
                causes += result.causes
            else:
                causes.append(Refusal("output", name, "only real tensors can leave a model"))
        refusals = Refusals()
        for cause in causes + b.lost_effects:
            refusals.add(*cause)
        refusals.check(self.way_out)
        for variable, state in b.states.items():
            b.update(state, b.contents[variable])
