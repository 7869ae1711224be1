"""A C driver, wrapped as a Python one."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from nnhal import errors
from nnhal.driver.abi import holds, listed_devices, load_table, new_struct
from nnhal.driver.contract import (
    DEVICE_FUNCTIONS,
    Buffer,
    Deviation,
    DeviceBuffer,
    DeviceInfo,
    DeviceKind,
    Driver,
    Execution,
    Handle,
    HandleKind,
    PartitionTraits,
    Settings,
    Traits,
    current_execution,
)
from nnhal.driver.flat import FlatGraph, FlatMemory
from nnhal.graph.nodes import Graph
from nnhal.graph.sizing import SizedGraph
from nnhal.graph.types import Array
from nnhal.program.declarations import ffi
from nnhal.program.tables import code

_SIGNAL, _TIMINGS = ffi.typeof("int32_t[]"), ffi.typeof("uint64_t[]")
_RUNNING = ("create_context", "release_context", "prepare", "release_partition", "execute")
_STORING = ("export_partition", "import_partition")
_BESIDE = ("wait_fence", "release_fence", "release_memory", "copy", "unmap_memory")
_HOST, _DEVICE = (ffi.integer_const(f"NNHAL_MEMORY_{kind}") for kind in ("HOST", "DEVICE"))


@dataclass
class _Context:
    handle: Any
    templates: dict[Graph, FlatGraph] = field(default_factory=dict)
    # What the driver may point to until the context is released.
    borrowed: dict[int, Any] = field(default_factory=dict)


class _Memory(NamedTuple):
    handle: Any
    size: int


def _point(struct: Any, buffer: Buffer) -> Any:
    if isinstance(buffer, DeviceBuffer):
        struct.memory, struct.data, struct.size = _DEVICE, buffer.memory.handle, buffer.size
    else:
        struct.memory, struct.data, struct.size = _HOST, ffi.from_buffer(buffer), buffer.nbytes
    return struct


class _Frame(FlatMemory):
    """The structs of one run, kept for the next one."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.buffers = [self.struct("nnhal_buffer") for _ in range(inputs + outputs)]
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
    output_count: int
    frames: list[_Frame] = field(default_factory=list)


def _text(characters: Any) -> str:
    return str(ffi.string(characters).decode(errors="replace")) if characters else ""


def traits_of(traits: Any) -> Traits:
    """From a `nnhal_traits *`."""
    ignored = tuple(
        name
        for name in ("precision", "threads", "preference")
        if traits.ignored_settings & code(f"NNHAL_SETTING_{name.upper()}")
    )
    abilities: dict[str, Any] = {
        name: bool(traits.abilities & code(f"NNHAL_ABILITY_{name.upper()}"))
        for name in ("interruptible", "memory_per_shape", "bfloat16", "targets")
    }
    abilities |= {"alignment": traits.alignment, "padding": traits.padding}
    # A newer driver may declare deviations that this host has no bound for.
    deviations = Deviation(traits.deviations & (~Deviation.NONE).value)
    return Traits(_text(traits.fingerprint), deviations, ignored, **abilities)


class NativeDriver(Driver):
    """The driver in a shared library that exports `nnhal_get_driver`."""

    def __init__(self, library: str | os.PathLike[str]) -> None:
        self.library = Path(library).absolute()
        self._c, self._table = load_table(self.library)
        self.name, self.version = _text(self._table.name), _text(self._table.version)
        self.feature_level = self._table.feature_level
        # It says nothing of the Python in a subclass.
        if type(self) is NativeDriver and holds(self._table, "build_id"):
            self.build_id = _text(self._table.build_id)

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name not in ("_c", "_table")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        NativeDriver.__init__(self, state["library"])
        vars(self).update(state)

    def offers(self, function: str) -> bool:
        # The host would go around the `execute` of a subclass that knows only that.
        bypassed = self._overrides("execute") and not self._overrides("enqueue")
        if bypassed and function in DEVICE_FUNCTIONS + _BESIDE:
            return False
        return holds(self._table, function) and bool(getattr(self._table, function))

    def _overrides(self, name: str) -> bool:
        return getattr(getattr(self, name), "__func__", None) is not getattr(NativeDriver, name)

    def _failure(self, status: int, error: Any) -> errors.Error:
        message = _text(error.message) or f"error code {status}"
        failure = errors.from_status(status, message, "", of_driver=True)
        assert isinstance(failure, errors.Error)
        failure.operation = error.operation if error.operation >= 0 else None
        return failure

    def _table_with(self, settings: Settings) -> tuple[int, int, object] | None:
        # A subclass may do more in Python.
        if any(map(self._overrides, _RUNNING + _STORING + DEVICE_FUNCTIONS + _BESIDE)):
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
            target=memory.array("char", settings.target.encode()) if settings.target else ffi.NULL,
        )

    def devices(self) -> Sequence[DeviceInfo]:
        found, count = ffi.new("nnhal_device ***"), ffi.new("uint32_t *")
        self._call("get_devices", found, count)
        kinds = dict(enumerate(get_args(DeviceKind), start=1))
        return [
            DeviceInfo(_text(d.name), kinds.get(d.kind, "tool"), _text(d.description))
            for d in listed_devices(found[0], count[0])
        ]

    def traits(self, device: int, settings: Settings) -> Traits:
        memory = FlatMemory()
        traits = memory.struct("nnhal_traits")
        self._call("get_traits", device, self._settings(memory, settings), traits)
        return traits_of(traits)

    def support(self, device: int, settings: Settings, graph: Graph) -> Sequence[str | None]:
        flat = FlatGraph(graph, self.name)
        flat.attach_bounds(graph)
        answers = [flat.struct("nnhal_support") for _ in graph.nodes]
        listed = flat.array("nnhal_support *", answers)
        self._call("get_support", device, self._settings(flat, settings), flat.pointer, listed)
        return [None if a.supported else _text(a.reason) or "not supported" for a in answers]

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
        flat.pointer.deadline_ns = current_execution().deadline_ns
        return flat

    def prepare(self, context: _Context, graph: Graph) -> _Partition:
        flat, handle = self._flatten(context, graph), ffi.new("nnhal_partition **")
        self._call("prepare", context.handle, flat.pointer, handle)
        return _Partition(handle[0], flat.pointer.output_count)

    def release_partition(self, partition: _Partition) -> None:
        self._table.release_partition(partition.handle)

    def describe_partition(self, partition: _Partition) -> PartitionTraits:
        count = partition.output_count
        in_place = ffi.new("int32_t[]", [-1] * count)
        traits = new_struct("nnhal_partition_traits", output_count=count, in_place=in_place)
        self._table.describe_partition(partition.handle, traits)
        pairs = {output: source for output, source in enumerate(in_place) if source != -1}
        return PartitionTraits(pairs, traits.memory_bytes)

    def _frame(
        self,
        partition: _Partition,
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        execution: Execution,
    ) -> _Frame:
        try:
            frame = partition.frames.pop()
        except IndexError:
            frame = _Frame(len(inputs), len(outputs))
        if frame.last is not execution:
            frame.describe(execution)
        for struct, buffer in zip(frame.buffers, (*inputs, *outputs), strict=True):
            _point(struct, buffer)
        return frame

    def execute(
        self,
        partition: _Partition,
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        execution: Execution,
    ) -> None:
        frame = self._frame(partition, inputs, outputs, execution)
        frame.error.operation = -1
        if status := self._table.execute(partition.handle, frame.execution, frame.error):
            raise self._failure(status, frame.error)
        partition.frames.append(frame)

    def _start(self, entry: str, *args: Any, waits: Sequence[Any]) -> Any:
        listed, fence = ffi.new("nnhal_fence *[]", list(waits)), ffi.new("nnhal_fence **")
        struct = new_struct("nnhal_waits", count=len(waits), fences=listed)
        self._call(entry, *args, struct, fence)
        # The structs are the driver's only for the call, and one that keeps them should notice.
        struct.count, struct.fences = 0, ffi.NULL
        return fence[0]

    def enqueue(
        self,
        partition: _Partition,
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        execution: Execution,
        waits: Sequence[Any],
    ) -> Any:
        frame = self._frame(partition, inputs, outputs, execution)
        fence = self._start("enqueue", partition.handle, frame.execution, waits=waits)
        for struct in frame.buffers:
            struct.data, struct.size = ffi.NULL, 0
        partition.frames.append(frame)
        return fence

    def wait_fence(self, fence: Any, deadline_ns: int) -> bool:
        return not self._call("wait_fence", fence, deadline_ns, allowed=self._c.NNHAL_PENDING)

    def release_fence(self, fence: Any) -> None:
        self._table.release_fence(fence)

    def allocate(self, device: int, size: int) -> _Memory:
        self._call("allocate", device, size, handle := ffi.new("nnhal_memory **"))
        return _Memory(handle[0], size)

    def release_memory(self, memory: _Memory) -> None:
        self._table.release_memory(memory.handle)

    def copy(self, device: int, source: Buffer, target: Buffer, waits: Sequence[Any]) -> Any:
        ends = [_point(new_struct("nnhal_buffer"), buffer) for buffer in (source, target)]
        fence = self._start("copy", device, *ends, waits=waits)
        for struct in ends:
            struct.data, struct.size = ffi.NULL, 0
        return fence

    def map_memory(self, memory: _Memory) -> Array:
        self._call("map_memory", memory.handle, data := ffi.new("void **"))
        return np.frombuffer(ffi.buffer(data[0], memory.size), np.uint8)

    def unmap_memory(self, memory: _Memory) -> None:
        self._call("unmap_memory", memory.handle)

    def _handle(self, kind: HandleKind, **fields: int) -> Any:
        number = getattr(self._c, f"NNHAL_HANDLE_{kind.upper()}")
        return new_struct("nnhal_handle", kind=number, **fields)

    def import_memory(self, device: int, handle: Handle) -> _Memory:
        struct = self._handle(**vars(handle))
        self._call("import_memory", device, struct, made := ffi.new("nnhal_memory **"))
        return _Memory(made[0], handle.size)

    def export_memory(self, memory: _Memory, kind: HandleKind) -> Handle:
        self._call("export_memory", memory.handle, struct := self._handle(kind))
        return Handle(kind, struct.value, struct.offset, struct.size)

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
        return _Partition(handle[0], flat.pointer.output_count)
