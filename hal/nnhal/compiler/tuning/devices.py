"""Finds the placement that runs a model fastest, by running candidates."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from nnhal.compiler.lowering import lower
from nnhal.compiler.placement import place
from nnhal.compiler.selection import DeviceFailure, Selection
from nnhal.compiler.support import sample_sizes
from nnhal.compiler.tuning import segments
from nnhal.compiler.tuning.samples import draw
from nnhal.compiler.tuning.stopwatch import Stopwatch
from nnhal.driver.access import OpenDevice
from nnhal.errors import Error
from nnhal.graph.nodes import Graph, Value
from nnhal.graph.subgraphs import enclose
from nnhal.graph.types import BOOL, Array, TensorType
from nnhal.model.network import Network
from nnhal.runtime.host import Host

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
        for first, state in zip(network.states.values(), graph.inputs[count:], strict=True):
            zeros = np.zeros(state.type.sized(self._sizes).static_shape, state.dtype)
            arrays.append(np.asarray(first.data, order="C") if first.type == state.type else zeros)
        self._frame: dict[Value, Array] = dict(zip(graph.inputs, arrays, strict=True))

    def run(self) -> None:
        if len(self._devices) < 2 or not self._graph.nodes:
            return
        for name in (device.info.name for device in self._devices):
            if not self._selection.traits[name].computes:
                self.notes.append(f"placement was not measured, since {name} executes nothing")
                return
        choices = {device.info.name: [device] * len(self._graph.nodes) for device in self._devices}
        runs: dict[str, Callable[[], object]] = {}

        def enter(name: str) -> None:
            self._stopwatch.announce(f"the whole model on {name}")
            if run := self._ready(self._graph, choices[name]):
                runs[name] = run

        def race() -> None:
            times = self._stopwatch.race(list(runs.values()), _ROUNDS)
            self.milliseconds |= {name: t * 1e3 for name, t in zip(runs, times, strict=True)}

        for name in list(choices):
            if self._stopwatch.left or not runs:
                enter(name)
        race()
        split = self._split([choices[name][0] for name in runs]) if len(runs) > 1 else None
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

    def _ready(self, graph: Graph, choice: Sequence[OpenDevice]) -> Callable[[], object] | None:
        """What runs `graph` as a model of its own, and has run once; or None if it cannot."""
        selection, preferred = self._selection, dict(zip(graph.nodes, choice, strict=True))
        try:
            # An empty input for each symbol brings its value.
            given = {
                Value(TensorType(BOOL, (0, s))): np.empty((0, self._sizes[s.name]), BOOL)
                for s in graph.symbols
            }
            given |= {value: self._frame[value] for value in graph.inputs}
            part = Graph(tuple(given), graph.nodes, graph.outputs)
            names = (tuple(map(str, range(len(side)))) for side in (part.inputs, part.outputs))
            network = Network(part, next(names), next(names), {}, self._network.sources, None)
            loaded = lower(place(network, part, selection, selection.order, preferred))
            run = partial(
                Host({}, selection.cores).open(loaded).instance().run_in_order,
                [*given.values()],
            )
            self._frame.update(zip(graph.outputs, run(), strict=True))
        except (Error, DeviceFailure, KeyError) as failure:
            reason = failure.error if isinstance(failure, DeviceFailure) else failure
            if graph is self._graph:
                self.notes.append(f"tuning could not time {choice[0].info.name}: {reason}")
            return None
        return run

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
                timed = self._ready(part, [device] * len(part.nodes))
                own.append(self._stopwatch.fastest(timed) if timed else math.inf)
        path = segments.cheapest([t[: len(runs)] for t in times], [t[len(runs) :] for t in times])
        return [devices[index] for index, run in zip(path, runs, strict=True) for _ in run]
