"""Finds or makes the programs of one model: the first, and one more when a device fails."""

import os
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import _nnhal
from nnhal.compiler.cache import keys
from nnhal.compiler.cache.folder import Folder, Key, Stale, fingerprint
from nnhal.compiler.cache.partitions import Partitions
from nnhal.compiler.cache.programs import load
from nnhal.compiler.lowering import lower
from nnhal.compiler.options import Options, Priority, TuningMode
from nnhal.compiler.placement import place
from nnhal.compiler.report import Verdict
from nnhal.compiler.selection import DeviceFailure, Selection
from nnhal.compiler.trial.verdicts import hold_trials
from nnhal.compiler.tuning.tuner import Tuning, measure
from nnhal.driver.access import OpenDevice
from nnhal.errors import DeviceMemoryError, Error, InvalidArgumentError
from nnhal.forks import reset_in_child
from nnhal.graph.cached import cached_property
from nnhal.graph.nodes import Graph
from nnhal.model import container
from nnhal.model.model import Model, compiled_in, digest_of, network_of
from nnhal.model.passes.pipeline import simplify
from nnhal.program.program import Program
from nnhal.runtime.host import Host, Loaded

_LEVELS = {Priority.LOW: -1, Priority.MEDIUM: 0, Priority.HIGH: 1}


class Compilation(Host):
    """`found` says whether the program was a stored one."""

    def __init__(self, model: Model, options: Options) -> None:
        self._model = model
        self.selection = selection = Selection(options, model)
        selection.warn_of_certificates()
        super().__init__(
            {d: selection.traits[n] for n, d in selection.devices.items()}, selection.cores
        )
        self.notes: list[str] = []
        self.cache = Folder(options.cache_dir, self.notes) if options.cache_dir else None
        self.found, self._started = False, False
        self._shipped = compiled_in(model)
        self.stores = bool(self.cache or self._shipped)
        self.partitions = Partitions(selection, self.cache, self._shipped_program(), self.notes)
        self.trials: dict[str, Verdict] = {}
        self.tuning = Tuning()
        self.tuning_source: Literal["hit", "measured", "off"] = "off"
        # The lists of devices that there is a program for.
        self._orders: list[Sequence[OpenDevice]] = []
        self._lock = threading.Lock()
        reset_in_child(self, "compilations")

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def start(self) -> _nnhal.Instance:
        """Packs the weights now rather than in the first call, wherever sizes are at hand."""
        options = self.selection.options
        if self.selection.unnamed:
            self.trials = hold_trials(self._model, self.selection, self.notes)
        if options.tuning_mode is not TuningMode.OFF:
            self._tune()
        model = self.open(
            self._program(),
            _LEVELS[options.priority],
            options.profile,
            self.stores,
            options.device_timeout,
            options.prepared_bytes,
        )
        instance = self.instance(model)
        instance.prepare(None)
        program: Program = model.current().program
        # A stored partition brings its packed weights along, which then serve every other shape.
        if shapes := program.sample_shapes if self.stores else program.notes.example_shapes:
            with suppress(InvalidArgumentError):
                instance.prepare(shapes)
        self._started = True
        return instance

    def instance(self, model: _nnhal.Model) -> _nnhal.Instance:
        seed = self.selection.options.seed
        return model.instance(int.from_bytes(os.urandom(8)) if seed is None else seed)

    def add(self, model: _nnhal.Model, loaded: Loaded, preferred: bool) -> None:
        super().add(model, loaded, preferred)
        for partition, sizes in self.partitions.shipped_shapes(loaded.program):
            model.mark_stored(loaded, partition, sizes)

    @cached_property
    def simplified(self) -> Graph:
        return simplify(network_of(self._model).graph, self.selection.pins)

    def layers_of(self, ops: Sequence[str]) -> list[str]:
        """The layers of the source model that these operators came from."""
        sources = network_of(self._model).sources
        return list(dict.fromkeys(filter(None, map(sources.get, ops))))

    def _tune(self) -> None:
        selection, path = self.selection, self.selection.options.tuning_cache_dir
        folder = Folder(path, self.notes) if path else None
        if folder:
            # Example sizes, at which a symbolic model is timed, are part of the digest.
            key = {
                **keys.placement_key(selection, selection.order),
                "mode": selection.options.tuning_mode,
            }
            entry = ("tuning", digest_of(self._model), key)
            if found := folder.get(*entry, lambda stored: Tuning.parse(stored[0], selection)):
                self.tuning, self.tuning_source = found, "hit"
                self.tuning.apply(selection)
                return
        self.tuning = measure(network_of(self._model), self.simplified, selection)
        self.tuning_source = "measured"
        if folder:
            folder.put(*entry, [self.tuning.attachment()])

    def _key(self, order: Sequence[OpenDevice]) -> Key:
        return {**keys.placement_key(self.selection, order), "tuning": self.tuning.placement}

    def shipping_key(self, digest: str, order: Sequence[OpenDevice]) -> str:
        """It leaves out the processor, on which nothing in a program for `cpu` depends."""
        others = [
            d for d in self.selection.devices.values() if d.info.name not in ("cpu", "reference")
        ]
        key = {**self._key(order), **keys.device_key(self.selection, others)}
        return fingerprint(
            digest,
            [d.info.name for d in order],
            key | {"threads": 0, "deviations": 0, "targets": 0},
        )

    def _shipped_program(self) -> Program | None:
        try:
            return self._shipped and Program.stored(self._shipped.programs[0])
        except (Error, *container.DAMAGE) as error:
            self.notes.append(f"the program in the model's file cannot be used: {error!s:.200}")
            return None

    def _stored(self, order: Sequence[OpenDevice]) -> Loaded | None:
        digest, key, shipped = digest_of(self._model), self._key(order), self.partitions.shipped
        if shipped and self._shipped and self._shipped.key == self.shipping_key(digest, order):
            with suppress(Stale, Error, *container.DAMAGE):
                return load(shipped, self.selection)
        if not self.cache:
            return None
        return self.cache.get(
            "placement", digest, key, lambda stored: load(Program.stored(stored), self.selection)
        )

    def _program(self, avoided: Sequence[OpenDevice] = ()) -> Loaded:
        """For the devices that have not failed, but for `avoided`."""
        selection = self.selection
        while True:
            self._orders.append(order := [d for d in selection.order if d not in avoided])
            loaded = self._stored(order) if self.stores else None
            self.found = loaded is not None
            if loaded:
                return loaded
            network, graph = network_of(self._model), self.simplified
            try:
                placement = place(
                    network, graph, selection, order, self.tuning.preferred(graph, selection)
                )
            except DeviceFailure as failure:
                if not selection.drop(failure.device, failure.error):
                    raise failure.error from failure.error.__cause__
                continue
            loaded = lower(placement, keys.custom_builds(network.graph))
            if self.cache:
                entry = ("placement", digest_of(self._model), self._key(order))
                self.cache.put(*entry, loaded.program.attachments())
            return loaded

    def prepare_stored(
        self, preparation: object, loaded: Loaded, partition: int, values: tuple[int, ...]
    ) -> bool:
        return self.stores and self.partitions.prepare(preparation, loaded, partition, values)

    def fall_back(
        self, model: _nnhal.Model, device: int, lasting: bool, avoided: int, error: Error
    ) -> bool:
        failed, selection = self.devices[device], self.selection
        out_of_memory = isinstance(error, DeviceMemoryError)
        with self._lock:
            if failed in selection.order and (lasting or not (self._started or out_of_memory)):
                if not selection.drop(failed, error):
                    return False
                self.add(model, self._program(), preferred=True)
            elif not (failed in selection.dropped or selection.can_replace(failed)):
                return False
            others = [d for number, d in enumerate(self.devices) if avoided >> number & 1]
            order = [d for d in selection.order if d not in others]
            # NumPy in float64 would need more memory still.
            if not [d for d in order if not (out_of_memory and d.info.name == "reference")]:
                return lasting
            if order not in self._orders:
                warnings.warn(f"a call goes to other devices: {error}", stacklevel=3)
                self.notes.append(f"calls that do not fit go to other devices, as after: {error}")
                self.add(model, self._program(others), preferred=False)
        return True

    def close(self) -> None:
        # An error that the caller still holds would keep a worker.
        self.selection.drivers.rest()
