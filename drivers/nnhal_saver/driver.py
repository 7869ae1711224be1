"""The driver: records each call, then passes it to another device or answers it with zeros."""

import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nnhal
from nnhal.driver import (
    Array,
    Buffer,
    Context,
    DeviceInfo,
    Driver,
    Execution,
    Graph,
    OpenDevice,
    Settings,
    Traits,
    code_digest,
)
from nnhal_saver import folder, memory
from nnhal_saver.entries import announce, recorded
from nnhal_saver.journal import Journal
from nnhal_saver.memory import SavedPartition
from nnhal_saver.options import SaverOptions


@dataclass
class _Context:
    journal: Journal
    number: int
    forward: Context | None


class SaverDriver(Driver):
    name = "saver"
    version = nnhal.__version__
    options_type = SaverOptions

    def __init__(self) -> None:
        self._journals: weakref.WeakValueDictionary[str, Journal] = weakref.WeakValueDictionary()
        # It knows which weights the support queries have stored, and no context holds it yet.
        self._latest: Journal | None = None
        self._unchecked: dict[str, dict[str, Any]] = {}
        self._forwarding: weakref.WeakValueDictionary[str, Driver] = weakref.WeakValueDictionary()

    def devices(self) -> Sequence[DeviceInfo]:
        return [DeviceInfo("", "tool", "records its calls, for `nnhal replay` and as a C program")]

    def checked_options(
        self, own: Mapping[str, Any], others: Mapping[str, Mapping[str, Any]]
    ) -> dict[str, Any]:
        """Also begins the recording, which forks and worker processes then only add to."""
        given = SaverOptions(**super().checked_options(own, others))
        target = OpenDevice(given.forward) if given.forward else None
        backend = given.backend.partition(":")[0] if given.backend else None
        if backend and others and backend not in others:
            raise nnhal.InvalidArgumentError(
                f"driver_options['saver']: backend: there is no driver '{backend}'; "
                f"the installed ones are {', '.join(others)}"
            )
        options: dict[str, Any] = {"forward": None, "forward_options": {}}
        if target:
            checked = target.driver.checked_options(others.get(target.info.driver, {}), others)
            options = {"forward": target.info.name, "forward_options": checked}
        if backend:
            # A recording may be for hardware that this machine lacks.
            with suppress(nnhal.DeviceUnavailableError):
                OpenDevice(backend).driver.checked_options(others.get(backend, {}), others)
        backend = backend or (target.info.driver if target else None)
        path = given.output_dir.expanduser().absolute()
        path = folder.stamped(path) if given.append_timestamp else path
        self._open(path, afresh=True)
        theirs = dict(others.get(backend or "", {}))
        return options | {"folder": str(path), "backend": backend, "backend_options": theirs}

    def _open(self, path: Path, afresh: bool) -> Journal:
        with folder.exclusively(path):
            if afresh := afresh or not folder.has_recording(path):
                folder.begin(path)
            self._latest = self._journals[str(path)] = journal = Journal(path)
            if afresh:
                # The host has asked this before it had any options to say where to record it.
                with recorded(journal, "get_devices") as result:
                    result.found["nnhal"] = nnhal.__version__
        return journal

    def _resolve(self, settings: Settings) -> tuple[Settings, Journal, OpenDevice | None]:
        """The settings with checked options, the recording, and the device to forward to."""
        own = settings.options
        if "folder" not in own:
            # Direct access leaves the options as they were written.
            if (key := repr(own)) not in self._unchecked:
                self._unchecked[key] = self.checked_options(own, {})
            own = self._unchecked[key]
        journal = self._journals.get(own["folder"])
        if journal is None or not journal.is_current():
            journal = self._open(Path(own["folder"]), afresh=False)
        theirs = replace(settings, options=own["forward_options"])
        target = OpenDevice(own["forward"], theirs) if own["forward"] else None
        return replace(settings, options=own), journal, target

    def configured(self, device: int, settings: Settings) -> Driver:
        settings, _, target = self._resolve(settings)
        if target is None:
            return self
        key = repr((settings.precision, settings.options))
        return self._forwarding.setdefault(key, _Forwarding(self, settings, target))

    def traits(self, device: int, settings: Settings) -> Traits:
        settings, journal, target = self._resolve(settings)
        where = f"saver records to {journal.folder}"
        with recorded(journal, "get_traits", settings=settings) as result:
            if target is None:
                note = f"{where} and executes nothing: its outputs are zeros"
                unmet = ("tuning_mode", "cache_dir")
                return Traits("zeros", ignored_settings=unmet, computes=False, note=note)
            traits, info = target.traits(), target.info
            build = f"{info.name} {info.version} {code_digest(target.driver)[:16]}"
            result.found["device"] = fingerprint = f"{build} {traits.fingerprint}"
        lacking = ("tuning_mode",) * (not target.tunes) + ("cache_dir",) * (not target.exports)
        return replace(
            traits,
            fingerprint=fingerprint,
            ignored_settings=traits.ignored_settings + lacking,
            note=f"{where} and forwards to {info.name}",
        )

    def support(self, device: int, settings: Settings, graph: Graph) -> Sequence[str | None]:
        settings, journal, target = self._resolve(settings)
        with recorded(journal, "get_support", settings=settings, graph=graph) as result:
            answers = target.support(graph) if target else [None for _ in graph.nodes]
            result.found["answers"] = answers
        return answers

    def create_context(self, device: int, settings: Settings) -> _Context:
        settings, journal, target = self._resolve(settings)
        with recorded(journal, "create_context", settings=settings) as result:
            inner = target.context() if target else None
        journal.constants[result.number] = {}
        return _Context(journal, result.number, inner)

    def release_context(self, context: _Context) -> None:
        # Nobody could catch an error of a finalizer, and the device must be released anyway.
        with suppress(nnhal.Error):
            announce(context.journal, "release_context", context=context.number)
        context.forward = None
        del context.journal.constants[context.number]

    def prepare(self, context: _Context, graph: Graph) -> SavedPartition:
        journal, target = context.journal, context.forward
        with recorded(journal, "prepare", context=context.number, graph=graph) as result:
            return SavedPartition(journal, result.number, target.prepare(graph) if target else None)

    def release_partition(self, partition: SavedPartition) -> None:
        with suppress(nnhal.Error):
            announce(partition.journal, "release_partition", partition=partition.number)
        partition.forward = None

    def execute(
        self,
        partition: SavedPartition,
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        execution: Execution,
    ) -> None:
        memory.execute(partition, inputs, outputs, execution)

    def export_partition(self, partition: SavedPartition) -> bytes | None:
        if partition.forward is None or not partition.forward.context.device.exports:
            return None
        with recorded(partition.journal, "export_partition", partition=partition.number):
            return partition.forward.export()

    def import_partition(
        self, context: _Context, graph: Graph, data: Array
    ) -> SavedPartition | None:
        journal, target = context.journal, context.forward
        if target is None or not target.device.exports:
            return None
        arguments = {"context": context.number, "graph": graph, "data": data}
        with recorded(journal, "import_partition", **arguments) as result:
            imported = target.import_partition(graph, data)
            result.status = "ok" if imported else "unfit"
        return SavedPartition(journal, result.number, imported) if imported else None

    def export_tuning(self, context: _Context) -> bytes | None:
        if context.forward is None or not context.forward.device.tunes:
            return None
        with recorded(context.journal, "export_tuning", context=context.number):
            return context.forward.export_tuning()


class _Forwarding(memory.ForwardedMemory, SaverDriver):
    """The saver under settings that name a device, with the optional functions that it has."""

    def __init__(self, saver: SaverDriver, settings: Settings, target: OpenDevice) -> None:
        self._saver, self._settings, self._target = saver, settings, target

    def offers(self, function: str) -> bool:
        return self._target.offers(function)

    def recording(self) -> tuple[Settings, Journal, OpenDevice]:
        return *self._saver._resolve(self._settings)[:2], self._target
