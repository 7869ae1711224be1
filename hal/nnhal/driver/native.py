"""A C driver, wrapped as a Python one."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from nnhal import errors
from nnhal.driver.abi import holds, listed_devices, load_table, new_struct
from nnhal.driver.contract import (
    Deviation,
    DeviceInfo,
    DeviceKind,
    Driver,
    Execution,
    Settings,
    Traits,
)
from nnhal.driver.flat import FlatGraph, FlatMemory
from nnhal.graph.nodes import Graph
from nnhal.graph.sizing import SizedGraph
from nnhal.graph.types import Array
from nnhal.program.declarations import ffi

_SIGNAL, _TIMINGS = ffi.typeof("int32_t[]"), ffi.typeof("uint64_t[]")
_RUNNING = ("create_context", "release_context", "prepare", "release_partition", "execute")
_STORING = ("export_partition", "import_partition")


@dataclass
class _Context:
    handle: Any
    templates: dict[Graph, FlatGraph] = field(default_factory=dict)
    # What the driver may point to until the context is released.
    borrowed: dict[int, Any] = field(default_factory=dict)


class _Frame(FlatMemory):
    """The structs of one call of `execute`, kept for the next one."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.buffers = [self.struct("nnhal_buffer", memory=1) for _ in range(inputs + outputs)]
        self.error = self.struct("nnhal_error")
        self.execution = self.struct(
            "nnhal_execution",
            input_count=inputs,
            output_count=outputs,
            inputs=self.array("nnhal_buffer *", self.buffers[:inputs]),
            outputs=self.array("nnhal_buffer *", self.buffers[inputs:]),
        )
        self.last: Execution | None = None

    def describe(self, execution: Execution) -> None:
        struct, signal, timings = self.execution, execution.signal, execution.timings_ns
        struct.priority, struct.deadline_ns = execution.priority, execution.deadline_ns
        struct.signal = ffi.NULL if signal is None else ffi.from_buffer(_SIGNAL, signal)
        struct.timings_ns = ffi.NULL if timings is None else ffi.from_buffer(_TIMINGS, timings)
        self.last = execution


@dataclass
class _Partition:
    handle: Any
    frames: list[_Frame] = field(default_factory=list)


class NativeDriver(Driver):
    """The driver in a shared library that exports `nnhal_get_driver`."""

    def __init__(self, library: str | os.PathLike[str]) -> None:
        self.library = Path(library).absolute()
        self._c, self._table = load_table(self.library)
        self.name, self.version = self._text(self._table.name), self._text(self._table.version)
        self.feature_level = self._table.feature_level

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name not in ("_c", "_table")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        NativeDriver.__init__(self, state["library"])
        vars(self).update(state)

    def offers(self, function: str) -> bool:
        return holds(self._table, function) and bool(getattr(self._table, function))

    def _text(self, characters: Any) -> str:
        return str(ffi.string(characters).decode(errors="replace")) if characters else ""

    def _failure(self, status: int, error: Any) -> errors.Error:
        message = self._text(error.message) or f"error code {status}"
        failure = errors.from_status(status, message, "", of_driver=True)
        assert isinstance(failure, errors.Error)
        failure.operation = error.operation if error.operation >= 0 else None
        return failure

    def _table_with(self, settings: Settings) -> tuple[int, int, object] | None:
        # A subclass may do more in Python.
        for name in _RUNNING + _STORING:
            if getattr(getattr(self, name), "__func__", None) is not getattr(NativeDriver, name):
                return None
        memory = FlatMemory()
        structs = self._table, self._settings(memory, settings)
        table, address = (int(ffi.cast("uintptr_t", struct)) for struct in structs)
        return table, address, memory

    def _call(self, entry: str, *args: Any, allowed: int = 0) -> int:
        error = new_struct("nnhal_error", operation=-1)
        status = int(getattr(self._table, entry)(*args, error))
        if status not in (0, allowed):
            raise self._failure(status, error)
        return status

    def _settings(self, memory: FlatMemory, settings: Settings) -> Any:
        options = [memory.attribute(name, value) for name, value in settings.options.items()]
        return memory.struct(
            "nnhal_settings",
            precision=int(settings.precision == "relaxed"),
            threads=settings.threads,
            option_count=len(options),
            options=memory.array("nnhal_attribute *", options),
            tuning_seconds=settings.tuning_seconds,
            tuning=memory.array("char", settings.tuning),
            tuning_size=len(settings.tuning),
            preference=getattr(self._c, f"NNHAL_PREFERENCE_{settings.preference.upper()}"),
        )

    def devices(self) -> Sequence[DeviceInfo]:
        found, count = ffi.new("nnhal_device ***"), ffi.new("uint32_t *")
        self._call("get_devices", found, count)
        kinds = dict(enumerate(get_args(DeviceKind), start=1))
        return [
            DeviceInfo(self._text(d.name), kinds.get(d.kind, "tool"), self._text(d.description))
            for d in listed_devices(found[0], count[0])
        ]

    def traits(self, device: int, settings: Settings) -> Traits:
        memory = FlatMemory()
        traits = memory.struct("nnhal_traits")
        self._call("get_traits", device, self._settings(memory, settings), traits)
        ignored = tuple(
            name
            for name in ("precision", "threads", "preference")
            if traits.ignored_settings & getattr(self._c, f"NNHAL_SETTING_{name.upper()}")
        )
        abilities: dict[str, Any] = {
            name: bool(traits.abilities & getattr(self._c, f"NNHAL_ABILITY_{name.upper()}"))
            for name in ("interruptible", "memory_per_shape")
        }
        # A newer driver may declare deviations that this host has no bound for.
        deviations = Deviation(traits.deviations & (~Deviation.NONE).value)
        return Traits(self._text(traits.fingerprint), deviations, ignored, **abilities)

    def support(self, device: int, settings: Settings, graph: Graph) -> Sequence[str | None]:
        flat = FlatGraph(graph, self.name)
        answers = [flat.struct("nnhal_support") for _ in graph.nodes]
        listed = flat.array("nnhal_support *", answers)
        self._call("get_support", device, self._settings(flat, settings), flat.pointer, listed)
        return [None if a.supported else self._text(a.reason) or "not supported" for a in answers]

    def create_context(self, device: int, settings: Settings) -> _Context:
        memory, handle = FlatMemory(), ffi.new("nnhal_context **")
        self._call("create_context", device, self._settings(memory, settings), handle)
        return _Context(handle[0])

    def release_context(self, context: _Context) -> None:
        self._table.release_context(context.handle)

    def _flatten(self, context: _Context, graph: Graph) -> FlatGraph:
        template = graph.template if isinstance(graph, SizedGraph) else graph
        flat = context.templates.get(template)
        if flat is None:
            flat = FlatGraph(template, self.name)
            context.borrowed.update({id(kept.data): kept.data for kept in flat.constants})
        if isinstance(graph, SizedGraph):
            context.templates[template] = flat
            flat.resize(graph.sizes)
        return flat

    def prepare(self, context: _Context, graph: Graph) -> _Partition:
        flat, handle = self._flatten(context, graph), ffi.new("nnhal_partition **")
        self._call("prepare", context.handle, flat.pointer, handle)
        return _Partition(handle[0])

    def release_partition(self, partition: _Partition) -> None:
        self._table.release_partition(partition.handle)

    def execute(
        self,
        partition: _Partition,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        execution: Execution,
    ) -> None:
        try:
            frame = partition.frames.pop()
        except IndexError:
            frame = _Frame(len(inputs), len(outputs))
        if frame.last is not execution:
            frame.describe(execution)
        address = ffi.from_buffer
        for buffer, array in zip(frame.buffers, (*inputs, *outputs), strict=True):
            buffer.data = address(array)
            buffer.size = array.nbytes
        frame.error.operation = -1
        if status := self._table.execute(partition.handle, frame.execution, frame.error):
            raise self._failure(status, frame.error)
        partition.frames.append(frame)

    def export_partition(self, partition: _Partition) -> bytes | None:
        importable = self.offers("import_partition")
        return self._export("export_partition", partition.handle) if importable else None

    def export_tuning(self, context: _Context) -> bytes | None:
        return self._export("export_tuning", context.handle)

    def _export(self, entry: str, handle: Any) -> bytes | None:
        if not self.offers(entry):
            return None
        size = ffi.new("uint64_t *")
        self._call(entry, handle, ffi.NULL, 0, size)
        data = ffi.new("char[]", size[0])
        self._call(entry, handle, data, size[0], size)
        return bytes(ffi.buffer(data)[: size[0]])

    def import_partition(self, context: _Context, graph: Graph, data: Array) -> _Partition | None:
        if not self.offers("import_partition"):
            return None
        flat, handle = self._flatten(context, graph), ffi.new("nnhal_partition **")
        arguments = (context.handle, flat.pointer, ffi.from_buffer(data), data.nbytes, handle)
        if self._call("import_partition", *arguments, allowed=self._c.NNHAL_UNFIT):
            return None
        context.borrowed[id(data)] = data
        return _Partition(handle[0])
