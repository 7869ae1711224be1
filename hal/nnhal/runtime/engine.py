"""All of a compiled model that its instances share."""

import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from nnhal.compiler.cache import keys, placements
from nnhal.compiler.cache.folder import Folder
from nnhal.compiler.cache.partitions import Partitions, shipping_name
from nnhal.compiler.options import Options, TuningMode
from nnhal.compiler.placement import Placement, place
from nnhal.compiler.selection import DeviceFailure, Selection
from nnhal.compiler.sharing import LEVELS, claim_on, new_line
from nnhal.compiler.support import sample_sizes
from nnhal.compiler.tuning.tuner import Tuning, measure
from nnhal.errors import InvalidArgumentError
from nnhal.execution.binding import Binder
from nnhal.execution.plan import Plan
from nnhal.execution.shortcut import Shortcut
from nnhal.execution.steps import Workspace
from nnhal.graph.cached import cached_property
from nnhal.graph.dims import Sizes
from nnhal.graph.nodes import Graph
from nnhal.graph.types import Array
from nnhal.model import file
from nnhal.model.model import Model, attached_to, digest_of, network_of
from nnhal.model.passes.pipeline import simplify
from nnhal.runtime.pace import Pace
from nnhal.scheduling.request import Request

_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


class Arrangement:
    """One placement, ready to run. A device's failure replaces it with another."""

    def __init__(self, workspace: Workspace, placement: Placement) -> None:
        self.workspace, self.placement, self.network = workspace, placement, placement.network
        # Steps and their workspace refer to each other, and weights must not wait for a collection.
        weakref.finalize(self, workspace.close).atexit = False
        self.plan = Plan(workspace, placement.graph, placement.places)
        self.shared_outputs = self.plan.shared_outputs()
        claims = [step.claim for step in workspace.device_steps if step.claim]
        self.first_claim = claims[0] if claims else None
        self.interruptible = all(claim.interruptible for claim in claims)
        self.runs = 0

    def run(
        self,
        inputs: Sequence[Array],
        sizes: Sizes,
        request: Request,
        buffers: Mapping[int, Array] | None,
    ) -> list[Array]:
        into = None
        # A driver that is abandoned at the deadline must not have the caller's memory.
        if buffers and (self.interruptible or not request.execution.deadline_ns):
            values = self.plan.graph.outputs
            into = {
                values[i]: array for i, array in buffers.items() if i not in self.shared_outputs
            }
        outputs = self.plan.run(inputs, dict(sizes), request, into)
        for index in self.shared_outputs:
            if not (buffers and index in buffers):
                outputs[index] = outputs[index].copy()
        self.runs += 1
        return outputs


class Engine:
    def __init__(self, model: Model, options: Options) -> None:
        self._model = model
        self.selection = Selection(options, model)
        self.cache = Folder(options.cache_dir) if options.cache_dir else None
        self.tuning_cache = Folder(options.tuning_cache_dir) if options.tuning_cache_dir else None
        self.partitions = Partitions(self.selection, self.cache, attached_to(model))
        self.users: weakref.WeakSet[object] = weakref.WeakSet()
        self.pending: set[object] = set()
        self.placement_found = False
        self.tuning = Tuning()
        self.tuning_source: Literal["hit", "measured", "off"] = "off"
        self._lock = threading.Lock()
        self.priority, self.line = LEVELS[options.priority], new_line(self.selection)
        self.shortcut: Shortcut | None = None
        self._shortened: Sizes | None = None
        if options.tuning_mode is not TuningMode.OFF:
            self._tune(options)
        self.current = self._arrange()
        self.binder = Binder(self.current.network)
        self.pace = Pace(self.current.placement.graph)
        _engines.add(self)

    @cached_property
    def _simplified(self) -> Graph:
        return simplify(network_of(self._model).graph, self.selection.pins)

    def _tune(self, options: Options) -> None:
        folder, selection = self.tuning_cache, self.selection
        if folder:
            # Example sizes, at which a symbolic model is timed, are part of the digest.
            key = {**keys.placement_key(selection, self._model), "mode": options.tuning_mode}
            entry = ("tuning", digest_of(self._model), key)
            if found := folder.get_parsed(*entry, lambda data: Tuning.parse(data, selection)):
                self.tuning, self.tuning_source = found, "hit"
                self.tuning.apply(selection)
                return
        self.tuning = measure(network_of(self._model), self._simplified, selection)
        self.tuning_source = "measured"
        if folder:
            folder.put_bytes(*entry, self.tuning.model_dump_json().encode())

    def _place(self) -> Placement:
        folder, selection = self.cache, self.selection
        if folder:
            key = {**keys.placement_key(selection, self._model), "tuning": self.tuning.placement}
            placement = placements.fetch(folder, digest_of(self._model), key, selection)
            self.placement_found = placement is not None
            if placement:
                return placement
        graph = self._simplified
        placement = place(
            network_of(self._model), graph, selection, self.tuning.preferred(graph, selection)
        )
        if folder:
            placements.store(folder, digest_of(self._model), key, placement)
        return placement

    def _arrange(self) -> Arrangement:
        while True:
            try:
                stored = self.partitions.prepare if self.partitions.active else None
                placement = self._place()
                profile, claim = self.selection.options.profile, partial(claim_on, self.selection)
                workspace = Workspace(placement.network, profile, stored, claim)
                arrangement = Arrangement(workspace, placement)
                self._prepare_ahead(arrangement)
                return arrangement
            except DeviceFailure as failure:
                self.selection.drop(failure)

    def _prepare_ahead(self, arrangement: Arrangement) -> None:
        """Packs the weights now rather than in the first call, wherever sizes are at hand."""
        for step in arrangement.workspace.device_steps:
            step.prepare({})
        graph = arrangement.placement.graph
        known = {s.name: s.example for s in graph.symbols if s.example is not None}
        # A stored partition brings its packed weights along, which then serve every other shape.
        sizes = sample_sizes(graph) if self.partitions.active else known
        with suppress(InvalidArgumentError):
            arrangement.plan.prepare(sizes)

    def _recover(self, failed: Arrangement, failure: DeviceFailure) -> None:
        with self._lock:
            if self.current is failed:
                self.selection.drop(failure)
                self.shortcut = self._shortened = None
                self.current = self._arrange()

    def prepare(self, sizes: Sizes) -> None:
        while True:
            current = self.current
            try:
                return current.plan.prepare(sizes)
            except DeviceFailure as failure:
                self._recover(current, failure)

    def run(
        self,
        inputs: Sequence[Array],
        sizes: Sizes,
        request: Request,
        buffers: Mapping[int, Array] | None = None,
    ) -> list[Array]:
        """The graph's outputs, each in memory of its own unless `buffers` has its position.

        Such an output is that buffer, or is still to be copied there.
        """
        while True:
            current = self.current
            try:
                return current.run(inputs, sizes, request, buffers)
            except MemoryError as error:
                raise InvalidArgumentError(f"there is not enough memory to run: {error}") from error
            except DeviceFailure as failure:
                self._recover(current, failure)

    def shorten(self, sizes: Sizes) -> None:
        """Makes a shortcut for these sizes, at which runs are brief, if the plan allows one."""
        if sizes != self._shortened:
            current, self._shortened = self.current, sizes
            with suppress(DeviceFailure):
                self.shortcut = Shortcut.of(current.network, current.plan, sizes, self.priority)

    def save(self, path: Path) -> None:
        attached = {}
        # The sizes that whoever loads the file prepares first.
        with suppress(InvalidArgumentError):
            self.prepare(sample_sizes(self.current.placement.graph))
        for step in self.current.workspace.device_steps:
            if step.device.exports:
                content = keys.content_of(step.graph)
                for sizes, partition in step.shippable():
                    if (data := partition.export()) is not None:
                        name = shipping_name(step.device, content, sizes)
                        attached[name] = np.frombuffer(data, np.uint8)
        file.write(network_of(self._model), path, attached)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self.pending = set()
        self.shortcut = self._shortened = None
        self.current.workspace.forget()


def _after_fork() -> None:
    for engine in _engines:
        engine.after_fork()


os.register_at_fork(after_in_child=_after_fork)
