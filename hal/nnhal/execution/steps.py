"""The kinds of step that a plan is made of, but for control flow."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnhal.compiler.selection import DeviceFailure, locate
from nnhal.driver.access import Context, OpenDevice, Partition
from nnhal.driver.contract import Execution, Settings
from nnhal.driver.isolation.proxy import KeepsCrashing
from nnhal.driver.isolation.supervisor import caller
from nnhal.errors import DriverError, Error, InvalidArgumentError
from nnhal.execution.certainty import suits_all_sizes
from nnhal.execution.recent import Recent
from nnhal.graph import limits
from nnhal.graph.dims import Sizes, Symbol
from nnhal.graph.evaluation import evaluate
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.size_check import SizeCheck
from nnhal.graph.sizing import SizedGraph
from nnhal.graph.types import Array
from nnhal.model.network import Network
from nnhal.ops.work import reference_cost
from nnhal.scheduling.request import Request
from nnhal.scheduling.scheduler import Claim

Frame = dict[Value, Array]
# A shape that a call brings is stored only while a step has fewer stored ones than this.
_SHAPES_STORED = 2
# Values of a shape step that are this small are remembered for the next sizes.
_REMEMBERED_BYTES = 256


class Workspace:
    """What the steps of one compiled model share. Contexts belong to one process.

    `stored` prepares a partition by way of the caches; its flag says whether to store a new one.
    Without `claim`, the steps do not wait for turns at their devices.
    """

    def __init__(
        self,
        network: Network,
        profile: bool = False,
        stored: Callable[[Context, Graph, bool], Partition] | None = None,
        claim: Callable[[OpenDevice], Claim] | None = None,
    ) -> None:
        self.network, self.profile, self.stored, self.claim = network, profile, stored, claim
        self.steps: list[Step] = []
        self._contexts: dict[OpenDevice, Context] = {}
        self._lock = threading.Lock()

    @property
    def device_steps(self) -> list[DeviceStep]:
        return [step for step in self.steps if isinstance(step, DeviceStep)]

    def context(self, device: OpenDevice, settings: Settings | None = None) -> Context:
        with self._lock:
            if device not in self._contexts:
                self._contexts[device] = device.context(settings)
            return self._contexts[device]

    def forget(self) -> None:
        """Lets go of all that was prepared. A later run would prepare again."""
        self._contexts, self._lock = {}, threading.Lock()
        for step in self.steps:
            step.forget()

    def close(self) -> None:
        self.forget()
        self.steps = []


class Step(ABC):
    """Computes the outputs of `graph` from its inputs."""

    def __init__(self, workspace: Workspace, graph: Graph) -> None:
        self.graph = graph
        self._network = workspace.network
        self._check = SizeCheck(graph.nodes, suits_all_sizes)
        self._symbols = sorted(symbol.name for symbol in graph.symbols)
        workspace.steps.append(self)
        self.forget()

    def forget(self) -> None:
        self._recent: Recent[Any] = Recent(self._weigh)

    @staticmethod
    def _weigh(prepared: Any) -> int:
        return 0

    def prepare(self, sizes: Sizes) -> None:
        """Gets ready for these sizes, if they are all that the step needs."""
        if all(name in sizes for name in self._symbols):
            self._prepared(sizes)

    def _prepared(self, sizes: Sizes) -> Any:
        key = tuple([sizes[name] for name in self._symbols])
        prepared = self._recent.get(key)
        if prepared is not None:
            return prepared
        own = dict(zip(self._symbols, key, strict=True))
        if problem := self._check.problem(own):
            node, reason = problem
            given = ", ".join(sorted(f"{s.name}={own[s.name]}" for s in node.symbols))
            raise InvalidArgumentError(f"{self._name(node)} cannot take {given}: {reason}")
        return self._recent.put(key, self._make(own))

    def _name(self, node: Node) -> str:
        return self._network.describe(node.origins)

    @abstractmethod
    def _make(self, sizes: Sizes) -> Any: ...

    @abstractmethod
    def run(self, frame: Frame, sizes: dict[str, int], request: Request) -> None:
        """Adds its outputs to `frame`, and the symbols that it binds to `sizes`."""

    def _evaluate(self, node: Node, frame: Frame, op: Any) -> list[Array]:
        try:
            results = evaluate(node, operands(frame, node.inputs), op)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{self._name(node)}: {error}") from None
        return [np.asarray(result, order="C") for result in results]


def operands(frame: Frame, values: Sequence[Value]) -> list[Array]:
    return [frame[value] if value.data is None else value.data for value in values]


def bind(sizes: dict[str, int], symbol: Symbol, size: int, where: str) -> None:
    low, high = symbol.bounds
    if not low <= size <= high:
        limit = f"at least {low}" if size < low else f"at most {high}"
        raise InvalidArgumentError(f"{where}: the size {symbol} must be {limit}, but is {size}")
    sizes[symbol.name] = size


class DeviceStep(Step):
    """One partition. In a profiled model, `total_ns` and `node_ns` add up its runs' times."""

    def __init__(self, workspace: Workspace, graph: Graph, device: OpenDevice) -> None:
        super().__init__(workspace, graph)
        self.device, self._workspace = device, workspace
        self.claim = workspace.claim(device) if workspace.claim else None
        self.total_ns = 0
        self.node_ns = np.zeros(len(graph.nodes), np.uint64) if workspace.profile else None
        self._stored_sizes: list[Sizes] = []

    def prepare(self, sizes: Sizes) -> None:
        if all(name in sizes for name in self._symbols) and not self._check.problem(sizes):
            self._mark_stored({name: sizes[name] for name in self._symbols})
        super().prepare(sizes)

    def _mark_stored(self, sizes: Sizes) -> None:
        self._stored_sizes += [sizes] * (sizes not in self._stored_sizes)

    def shippable(self) -> list[tuple[Sizes, Partition]]:
        """The partitions that are worth storing, prepared again if they were forgotten."""
        return [(sizes, self._prepared(sizes)) for sizes in self._stored_sizes]

    def partition(self, sizes: Sizes) -> Partition:
        partition: Partition = self._prepared(sizes)
        return partition

    def _make(self, sizes: Sizes) -> Partition:
        # Each stored partition holds the weights, so a decoder's every length cannot be stored.
        if len(self._stored_sizes) < _SHAPES_STORED:
            self._mark_stored(sizes)
        try:
            graph = SizedGraph(self.graph, sizes) if sizes else self.graph
            context, stored = self._workspace.context(self.device), self._workspace.stored
            if stored is None:
                return context.prepare(graph)
            return stored(context, graph, sizes in self._stored_sizes)
        except Error as error:
            raise DeviceFailure.of(self.device, error, self._where(error)) from error.__cause__

    def run(self, frame: Frame, sizes: dict[str, int], request: Request) -> None:
        if self.claim:
            request.occupy(self.claim)
        token = caller.set(execution := request.execution)
        try:
            partition = self._prepared(sizes)
        finally:
            caller.reset(token)
        try:
            if self.node_ns is None:
                self._execute(partition, frame, request, execution)
            else:
                timings, start = np.zeros_like(self.node_ns), time.perf_counter_ns()
                self._execute(partition, frame, request, replace(execution, timings_ns=timings))
                self.total_ns += time.perf_counter_ns() - start
                self.node_ns += timings
        except KeepsCrashing as error:
            failure = DriverError(str(error))
            raise DeviceFailure.of(self.device, failure, self._where(error)) from None
        except Error as error:
            raise locate(error, self._where(error)) from error.__cause__

    def _execute(
        self, partition: Partition, frame: Frame, request: Request, execution: Execution
    ) -> None:
        """An output that is in `frame` already is the caller's buffer for it."""
        inputs, values = [frame[value] for value in self.graph.inputs], self.graph.outputs
        if frame.keys().isdisjoint(values):
            outputs = partition.run(inputs, execution)
        else:
            outputs = [
                frame[value]
                if value in frame and frame[value].shape == tensor.shape
                else np.empty(tensor.static_shape, tensor.dtype)
                for value, tensor in zip(values, partition.output_types, strict=True)
            ]
            request.lend()
            partition._fill(inputs, tuple(outputs), execution)
            request.take_back()
        frame.update(zip(values, outputs, strict=True))

    def _where(self, error: Error) -> str:
        where = f"device '{self.device.info.name}'"
        if error.operation is not None and 0 <= error.operation < len(self.graph.nodes):
            return f"{self._name(self.graph.nodes[error.operation])} on {where}"
        return where


class ShapeStep(Step):
    """Nodes that depend on shapes alone. Their results are kept for each set of sizes.

    Many are conditions that new sizes seldom change, so a node with the same inputs as at the last
    sizes is not computed again.
    """

    @staticmethod
    def _weigh(prepared: Frame) -> int:
        return sum(array.nbytes for array in prepared.values())

    def __init__(self, workspace: Workspace, graph: Graph, earlier: Sequence[ShapeStep]) -> None:
        super().__init__(workspace, graph)
        # Its inputs are the results of earlier steps of this kind, whose sizes then count too.
        self._earlier = list(dict.fromkeys(earlier))
        self._symbols = sorted(set(self._symbols).union(*(s._symbols for s in self._earlier)))
        self._dependencies = [
            (node, {s.name for s in node.op.symbols}, [x for x in node.inputs if x.data is None])
            for node in graph.nodes
        ]
        self._last: tuple[Sizes, Frame] = {}, {}

    def prepare(self, sizes: Sizes) -> None:
        """Leaves to a run what is too much for a compilation."""
        given = all(name in sizes for name in self._symbols)
        if given and sum(reference_cost(n, sizes) for n in self.graph.nodes) <= limits.FOLDING.most:
            super().prepare(sizes)

    def _make(self, sizes: Sizes) -> Frame:
        frame: Frame = {}
        for step in self._earlier:
            frame.update(step._prepared(sizes))
        last_sizes, last = self._last
        changed = {name for name, size in sizes.items() if last_sizes.get(name) != size}
        same: set[Value] = set()
        for node, symbols, variables in self._dependencies:
            unchanged = last_sizes and changed.isdisjoint(symbols) and same.issuperset(variables)
            if unchanged and all(value in last for value in node.outputs):
                frame.update({value: last[value] for value in node.outputs})
                same.update(node.outputs)
                continue
            results = self._evaluate(node, frame, node.op.sized(sizes))
            for value, array in zip(node.outputs, results, strict=True):
                frame[value], old = array, last.get(value)
                if (
                    old is not None
                    and old.shape == array.shape
                    and old.tobytes() == array.tobytes()
                ):
                    same.add(value)
        self._last = sizes, {v: x for v, x in frame.items() if x.nbytes <= _REMEMBERED_BYTES}
        return {value: frame[value] for value in self.graph.outputs}

    def run(self, frame: Frame, sizes: dict[str, int], request: Request) -> None:
        frame.update(self._prepared(sizes))


class HostStep(Step):
    """One host operator, or one cast."""

    def _make(self, sizes: Sizes) -> Any:
        return self.graph.nodes[0].op.sized(sizes)

    def run(self, frame: Frame, sizes: dict[str, int], request: Request) -> None:
        (node,) = self.graph.nodes
        op = self._prepared(sizes)
        request.check()
        results = self._evaluate(node, frame, op)
        frame.update(zip(node.outputs, results, strict=True))
        measured = op.measure(operands(frame, node.inputs), results) if op.binds else ()
        for symbol, size in zip(op.binds, measured, strict=True):
            bind(sizes, symbol, size, self._name(node))
