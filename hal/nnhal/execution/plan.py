"""A placed graph as a list of steps, and the steps that run other such lists."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from nnhal import ops
from nnhal.compiler.partitioning import partition
from nnhal.compiler.placement import Host, Place
from nnhal.compiler.support import enclose
from nnhal.errors import InvalidArgumentError
from nnhal.execution.steps import DeviceStep, Frame, HostStep, ShapeStep, Step, Workspace, operands
from nnhal.graph import dims
from nnhal.graph.dims import Sizes, Symbol
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.types import Array
from nnhal.scheduling.request import Request


class Plan:
    def __init__(self, workspace: Workspace, graph: Graph, places: Mapping[Node, Place]) -> None:
        self.graph = graph
        self.steps: list[Step] = []
        self._shape_steps: dict[Value, ShapeStep] = {}
        readers = Counter(value for node in graph.nodes for value in node.inputs)
        readers.update(graph.outputs)
        for place, nodes in partition(graph, places):
            for group in [[node] for node in nodes] if place is Host.DATA else [nodes]:
                self.steps.append(self._step(workspace, enclose(group, readers), place, places))
        last = {v: step for step in self.steps for v in step.graph.inputs + step.graph.outputs}
        spent: dict[Step, list[Value]] = {step: [] for step in self.steps}
        for value in last.keys() - graph.outputs:
            spent[last[value]].append(value)
        self._schedule = list(spent.items())

    def _step(
        self, workspace: Workspace, graph: Graph, place: Place, places: Mapping[Node, Place]
    ) -> Step:
        if place is Host.SHAPES:
            step = ShapeStep(workspace, graph, [self._shape_steps[x] for x in graph.inputs])
            self._shape_steps.update(dict.fromkeys(graph.outputs, step))
            return step
        if place is not Host.DATA:
            return DeviceStep(workspace, graph, place)
        op = graph.nodes[0].op
        if op.subgraphs:
            return (_If if isinstance(op, ops.If) else _While)(workspace, graph, places)
        return HostStep(workspace, graph)

    def prepare(self, sizes: Sizes) -> None:
        for step in self.steps:
            step.prepare(sizes)

    def run(
        self,
        inputs: Sequence[Array],
        sizes: dict[str, int],
        request: Request | None = None,
        into: Frame | None = None,
    ) -> list[Array]:
        """The outputs, which may be inputs, constants or each other: see `shared_outputs`.

        `into` has buffers in which to compute some of the other outputs.
        """
        request = request or Request()
        frame = dict(zip(self.graph.inputs, inputs, strict=True))
        if into:
            frame.update(into)
        for step, spent in self._schedule:
            step.run(frame, sizes, request)
            for value in spent:
                del frame[value]
        return operands(frame, self.graph.outputs)

    def shared_outputs(self) -> set[int]:
        """The positions of the outputs that must be copied before a caller may have them."""
        own = {v for step in self.steps if isinstance(step, DeviceStep) for v in step.graph.outputs}
        outputs = self.graph.outputs
        firsts = {value: i for i, value in reversed([*enumerate(outputs)]) if value in own}
        return set(range(len(outputs))).difference(firsts.values())


class _Control(Step):
    def __init__(self, workspace: Workspace, graph: Graph, places: Mapping[Node, Place]) -> None:
        super().__init__(workspace, graph)
        (self._node,) = graph.nodes
        subgraphs = self._node.op.subgraphs
        self._plans = {name: Plan(workspace, inner, places) for name, inner in subgraphs.items()}

    def _make(self, sizes: Sizes) -> bool:
        return True

    def _inputs(self, frame: Frame) -> list[Array]:
        # A folded constant may be a strided view, and a subgraph hands its inputs to devices.
        return [np.asarray(array, order="C") for array in operands(frame, self._node.inputs)]

    def _flag(self, condition: Array) -> bool:
        if condition.size != 1:
            raise InvalidArgumentError(
                f"{self._name(self._node)}: the condition has {condition.size} elements, not one"
            )
        return bool(condition.item())

    def _settle(self, results: Sequence[Array], sizes: dict[str, int]) -> list[Array]:
        """Reads the sizes that depend on the path off `results`, and checks the others."""
        for value, array in zip(self._node.outputs, results, strict=True):
            for dim, size in zip(value.shape, array.shape, strict=True):
                if isinstance(dim, Symbol) and dim in self._node.op.binds:
                    sizes[dim.name] = size
        for value, array in zip(self._node.outputs, results, strict=True):
            if array.shape != dims.static(value.shape, sizes):
                raise InvalidArgumentError(
                    f"{self._name(self._node)}: expected {value.type}, got {list(array.shape)}"
                )
        return [np.asarray(array, order="C") for array in results]


class _If(_Control):
    def run(self, frame: Frame, sizes: dict[str, int], request: Request) -> None:
        condition, *inputs = self._inputs(frame)
        plan = self._plans["then" if self._flag(condition) else "otherwise"]
        results = self._settle(plan.run(inputs, sizes, request), sizes)
        frame.update(zip(self._node.outputs, results, strict=True))


class _While(_Control):
    def run(self, frame: Frame, sizes: dict[str, int], request: Request) -> None:
        inputs, count = self._inputs(frame), len(self._node.outputs)
        carried, fixed = self._settle(inputs[:count], sizes), inputs[count:]
        condition, body = self._plans["condition"], self._plans["body"]
        while self._flag(condition.run(carried + fixed, sizes, request)[0]):
            request.check()
            carried = self._settle(body.run(carried + fixed, sizes, request), sizes)
        frame.update(zip(self._node.outputs, carried, strict=True))
