"""Finds the placement that runs a model fastest, by running candidates."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise

import numpy as np

from nnhal.compiler.placement import place
from nnhal.compiler.selection import DeviceFailure, Selection
from nnhal.compiler.support import enclose, sample_sizes
from nnhal.compiler.tuning import segments
from nnhal.compiler.tuning.samples import draw
from nnhal.compiler.tuning.stopwatch import Stopwatch
from nnhal.driver.access import OpenDevice
from nnhal.errors import Error
from nnhal.execution.plan import Plan
from nnhal.execution.steps import Frame, Workspace
from nnhal.graph.nodes import Graph
from nnhal.model.network import Network

SPLIT = "split"
# A split must win by more than noise could explain.
_SPLIT_MARGIN = 0.97
_ROUNDS = 5


class Search:
    """`choice` has a device for each node, or is None. `milliseconds` has each candidate's time."""

    def __init__(
        self, network: Network, graph: Graph, selection: Selection, stopwatch: Stopwatch
    ) -> None:
        self._network, self._graph, self._selection = network, graph, selection
        self._stopwatch = stopwatch
        self.choice: list[OpenDevice] | None = None
        self.milliseconds: dict[str, float] = {}
        self.notes: list[str] = []
        named = selection.options.devices or ()
        self._devices = [
            d for d in selection.order if d.info.name != "reference" or "reference" in named
        ]
        self._sizes = sample_sizes(graph)
        generator = np.random.default_rng(0)
        count = len(network.input_names)
        arrays = [draw(value.type.sized(self._sizes), generator) for value in graph.inputs[:count]]
        arrays += [np.asarray(value.data, order="C") for value in network.states.values()]
        self._frame: Frame = dict(zip(graph.inputs, arrays, strict=True))

    def run(self) -> None:
        if len(self._devices) < 2 or not self._graph.nodes:
            return
        for name in (device.info.name for device in self._devices):
            if not self._selection.traits[name].computes:
                self.notes.append(f"placement was not measured, since {name} executes nothing")
                return
        choices = {device.info.name: [device] * len(self._graph.nodes) for device in self._devices}
        with ExitStack() as stack:
            plans: dict[str, Plan] = {}

            def enter(name: str) -> None:
                self._stopwatch.announce(f"the whole model on {name}")
                if plan := stack.enter_context(self._ready(self._graph, choices[name])):
                    plans[name] = plan

            def race() -> None:
                runs = [partial(self._run, plan) for plan in plans.values()]
                for name, seconds in zip(plans, self._stopwatch.race(runs, _ROUNDS), strict=True):
                    self.milliseconds[name] = seconds * 1e3

            for name in list(choices):
                if self._stopwatch.left or not plans:
                    enter(name)
            race()
            split = self._split([choices[name][0] for name in plans]) if len(plans) > 1 else None
            if split and len(set(split)) > 1 and self._stopwatch.left:
                choices[SPLIT] = split
                enter(SPLIT)
                race()
        handicapped = {
            n: t / (_SPLIT_MARGIN if n == SPLIT else 1) for n, t in self.milliseconds.items()
        }
        if handicapped:
            self.choice = choices[min(handicapped, key=handicapped.__getitem__)]
        if not self._stopwatch.left:
            self.notes.append("tuning stopped at its budget, with the best that it had found")

    @contextmanager
    def _ready(self, graph: Graph, choice: Sequence[OpenDevice]) -> Iterator[Plan | None]:
        """A plan that has run once, or None if it cannot."""
        workspace, plan = Workspace(self._network), None
        try:
            try:
                preferred = dict(zip(graph.nodes, choice, strict=True))
                placement = place(self._network, graph, self._selection, preferred)
                plan = Plan(workspace, placement.graph, placement.places)
                results = plan.run([self._frame[value] for value in graph.inputs], self._sizes)
                self._frame.update(zip(graph.outputs, map(_dense, results), strict=True))
            except (Error, DeviceFailure, KeyError) as failure:
                reason = failure.error if isinstance(failure, DeviceFailure) else failure
                plan = None
                if graph is self._graph:
                    self.notes.append(f"tuning could not time {choice[0].info.name}: {reason}")
            yield plan
        finally:
            workspace.close()

    def _run(self, plan: Plan) -> None:
        plan.run([self._frame[value] for value in plan.graph.inputs], self._sizes)

    def _split(self, devices: Sequence[OpenDevice]) -> list[OpenDevice] | None:
        runs = segments.cut(self._graph)
        spans = [*runs, *(range(a.start, b.stop) for a, b in pairwise(runs))]
        readers = Counter(value for node in self._graph.nodes for value in node.inputs)
        readers.update(self._graph.outputs)
        parts = [enclose(self._graph.nodes[span.start : span.stop], readers) for span in spans]
        # The end-to-end comparison that follows needs time too.
        reserve = self._stopwatch.left / 4
        times: list[list[float]] = [[] for _ in devices]
        for device, own in zip(devices, times, strict=True):
            self._stopwatch.settle()
            for part in parts:
                if self._stopwatch.left <= reserve:
                    self.notes.append("the tuning budget was too short to look for a split")
                    return None
                self._stopwatch.announce(
                    f"part {len(own) + 1} of {len(parts)} on {device.info.name}"
                )
                with self._ready(part, [device] * len(part.nodes)) as plan:
                    own.append(
                        self._stopwatch.fastest(partial(self._run, plan)) if plan else math.inf
                    )
        path = segments.cheapest([t[: len(runs)] for t in times], [t[len(runs) :] for t in times])
        return [devices[index] for index, run in zip(path, runs, strict=True) for _ in run]


def _dense(array: np.ndarray) -> np.ndarray:
    return np.asarray(array, order="C")
