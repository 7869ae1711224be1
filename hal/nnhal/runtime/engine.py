"""All of a compiled model that its instances share."""

import os
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from nnhal.caching import keys, placements
from nnhal.caching.folder import Folder
from nnhal.caching.partitions import Partitions, shipping_name
from nnhal.compilation.options import Options, TuningMode
from nnhal.compilation.placement import Placement, place
from nnhal.compilation.selection import DeviceFailure, Selection
from nnhal.compilation.support import sample_sizes
from nnhal.errors import InvalidArgumentError
from nnhal.execution.binding import Binder
from nnhal.execution.plan import Plan
from nnhal.execution.steps import Workspace
from nnhal.graph.dims import Sizes
from nnhal.graph.nodes import Graph
from nnhal.graph.types import Array
from nnhal.model import file
from nnhal.model.model import Model, attached_to, digest_of, program_of
from nnhal.passes.pipeline import simplify
from nnhal.tuning.tuner import Tuning, measure

_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


class Arrangement:
    """One placement, ready to run. A device's failure replaces it with another."""

    def __init__(self, workspace: Workspace, placement: Placement) -> None:
        self.workspace, self.placement, self.program = workspace, placement, placement.program
        # Steps and their workspace refer to each other, and weights must not wait for a collection.
        weakref.finalize(self, workspace.close).atexit = False
        self.plan = Plan(workspace, placement.graph, placement.places)
        self.shared_outputs = self.plan.shared_outputs()
        self.runs = 0


class Engine:
    def __init__(self, model: Model, options: Options) -> None:
        self._model = model
        self.selection = Selection(options, model)
        self.cache = Folder(options.cache_dir) if options.cache_dir else None
        self.tuning_cache = Folder(options.tuning_cache_dir) if options.tuning_cache_dir else None
        self.partitions = Partitions(self.selection, self.cache, attached_to(model))
        self.placement_found = False
        self.tuning = Tuning()
        self.tuning_source: Literal["hit", "measured", "off"] = "off"
        self._lock = threading.Lock()
        if options.tuning_mode is not TuningMode.OFF:
            self._tune(options)
        self.current = self._arrange()
        self.binder = Binder(self.current.program)
        _engines.add(self)

    @cached_property
    def _simplified(self) -> Graph:
        return simplify(program_of(self._model).graph, self.selection.pins)

    def _tune(self, options: Options) -> None:
        folder, selection = self.tuning_cache, self.selection
        if folder:
            # Example sizes, at which a symbolic model is timed, are part of the digest.
            key = {**keys.placement_key(selection, self._model), "mode": options.tuning_mode}
            entry = ("tuning", digest_of(self._model), key)
            if (data := folder.get_bytes(*entry)) is not None:
                self.tuning, self.tuning_source = Tuning.model_validate_json(data.tobytes()), "hit"
                self.tuning.apply(selection)
                return
        self.tuning = measure(program_of(self._model), self._simplified, selection)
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
            program_of(self._model), graph, selection, self.tuning.preferred(graph, selection)
        )
        if folder:
            placements.store(folder, digest_of(self._model), key, placement)
        return placement

    def _arrange(self) -> Arrangement:
        while True:
            try:
                stored = self.partitions.prepare if self.partitions.active else None
                placement = self._place()
                workspace = Workspace(placement.program, self.selection.options.profile, stored)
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
                self.current = self._arrange()

    def prepare(self, sizes: Sizes) -> None:
        while True:
            current = self.current
            try:
                return current.plan.prepare(sizes)
            except DeviceFailure as failure:
                self._recover(current, failure)

    def run(self, inputs: Sequence[Array], sizes: dict[str, int]) -> list[Array]:
        """The graph's outputs, each in memory of its own."""
        while True:
            current = self.current
            try:
                outputs = current.plan.run(inputs, sizes)
                break
            except DeviceFailure as failure:
                self._recover(current, failure)
        for index in current.shared_outputs:
            outputs[index] = outputs[index].copy()
        current.runs += 1
        return outputs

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
        file.write(program_of(self._model), path, attached)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self.current.workspace.forget()


def _after_fork() -> None:
    for engine in _engines:
        engine.after_fork()


os.register_at_fork(after_in_child=_after_fork)
