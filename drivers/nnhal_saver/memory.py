"""The saver's memory and queue, which are those of the device that it forwards to."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import nnhal
from nnhal.driver import (
    Array,
    Buffer,
    DeviceBuffer,
    Driver,
    Execution,
    Fence,
    Handle,
    HandleKind,
    Memory,
    OpenDevice,
    Partition,
    PartitionTraits,
    Settings,
)
from nnhal_saver.entries import announce, recorded
from nnhal_saver.journal import Journal


@dataclass
class SavedPartition:
    journal: Journal
    number: int
    forward: Partition | None


@dataclass
class _Memory:
    journal: Journal
    number: int
    device: OpenDevice
    forward: Memory


class _Fence(Future[None]):
    """It has a number once its work has been recorded, and then the device's fence."""

    number = 0
    forward: Fence | None = None

    def __init__(self, journal: Journal) -> None:
        super().__init__()
        self.journal = journal


def _forwarded(buffers: Sequence[Buffer]) -> list[Array | Memory]:
    return [x.memory.forward if isinstance(x, DeviceBuffer) else x for x in buffers]


def _contents(buffers: Sequence[Buffer]) -> list[Array]:
    return [
        x.memory.device.to_host(x.memory.forward, (x.size,), np.dtype(np.uint8))
        if isinstance(x, DeviceBuffer)
        else x
        for x in buffers
    ]


def _memories(journal: Journal, buffers: Sequence[Buffer]) -> list[int]:
    """To this recording, a memory of another is the host's."""
    return [
        x.memory.number if isinstance(x, DeviceBuffer) and x.memory.journal is journal else 0
        for x in buffers
    ]


def _place(buffer: Buffer) -> object:
    if isinstance(buffer, DeviceBuffer):
        return buffer.memory.forward
    return buffer.ctypes.data if buffer.size else object()


def _run_arguments(
    partition: SavedPartition,
    inputs: Sequence[Buffer],
    outputs: Sequence[Buffer],
    execution: Execution,
) -> dict[str, Any]:
    places = {_place(x): index for index, x in enumerate(inputs)}
    return {
        "partition": partition.number,
        "execution": execution,
        "inputs": _contents(inputs),
        "memories": _memories(partition.journal, [*inputs, *outputs]),
        "in_place": [places.get(_place(y), -1) for y in outputs],
    }


def execute(
    partition: SavedPartition,
    inputs: Sequence[Buffer],
    outputs: Sequence[Buffer],
    execution: Execution,
) -> None:
    arguments = _run_arguments(partition, inputs, outputs, execution)
    with recorded(partition.journal, "execute", **arguments) as result:
        if partition.forward:
            partition.forward.execute(_forwarded(inputs), _forwarded(outputs), execution)
        else:
            execution.check()
            for output in _contents(outputs):
                output[...] = 0
        result.outputs = _contents(outputs)


def _queue(
    journal: Journal,
    function: str,
    arguments: Callable[[], dict[str, Any]],
    start: Callable[[list[Fence]], Fence],
    outputs: Sequence[Buffer],
    waits: Sequence[_Fence],
) -> _Fence:
    """Inputs hold their data only once the waits have fired, so a thread records the work then."""
    fence = _Fence(journal)

    def serve() -> None:
        try:
            for error in filter(None, [wait.exception() for wait in waits]):
                raise error
            numbers = [wait.number for wait in waits if wait.journal is journal]
            with recorded(journal, function, **arguments(), waits=numbers) as result:
                fence.number = result.number
                fence.forward = start(list(filter(None, (wait.forward for wait in waits))))
                fence.forward.wait()
                result.outputs = _contents(outputs)
        except Exception as error:
            fence.set_exception(error)
        else:
            fence.set_result(None)

    threading.Thread(target=serve, daemon=True).start()
    return fence


class ForwardedMemory(Driver):
    """The driver's optional functions."""

    @abstractmethod
    def recording(self) -> tuple[Settings, Journal, OpenDevice]:
        """The checked settings, where calls go now, and the device."""

    def describe_partition(self, partition: SavedPartition) -> PartitionTraits:
        assert partition.forward is not None
        with recorded(
            partition.journal, "describe_partition", partition=partition.number
        ) as result:
            traits = partition.forward.traits()
            result.found = {"in_place": dict(traits.in_place), "memory_bytes": traits.memory_bytes}
        return traits

    def enqueue(
        self,
        partition: SavedPartition,
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        execution: Execution,
        waits: Sequence[_Fence],
    ) -> _Fence:
        assert partition.forward is not None
        arguments = partial(_run_arguments, partition, inputs, outputs, execution)
        given, wanted = _forwarded(inputs), _forwarded(outputs)
        start = partial(partition.forward.enqueue, given, wanted, execution)
        return _queue(partition.journal, "enqueue", arguments, start, outputs, waits)

    def copy(self, device: int, source: Buffer, target: Buffer, waits: Sequence[_Fence]) -> _Fence:
        memory, size = source if isinstance(source, DeviceBuffer) else target

        def arguments() -> dict[str, Any]:
            memories = _memories(memory.journal, [source, target])
            return {"inputs": _contents([source]), "memories": memories}

        start = partial(memory.device.copy, *_forwarded([source, target]), size=size)
        return _queue(memory.journal, "copy", arguments, start, (), waits)

    def release_fence(self, fence: _Fence) -> None:
        if fence.number:
            with suppress(nnhal.Error):
                announce(fence.journal, "release_fence", fence=fence.number)
        fence.forward = None

    def allocate(self, device: int, size: int) -> _Memory:
        settings, journal, target = self.recording()
        with recorded(journal, "allocate", settings=settings, size=size) as result:
            return _Memory(journal, result.number, target, target.allocate(size))

    def import_memory(self, device: int, handle: Handle) -> _Memory:
        settings, journal, target = self.recording()
        arguments = {"settings": settings, "size": handle.size, "kind": handle.kind}
        with recorded(journal, "import_memory", **arguments) as result:
            return _Memory(journal, result.number, target, target.import_memory(handle))

    def release_memory(self, memory: _Memory) -> None:
        with suppress(nnhal.Error):
            announce(memory.journal, "release_memory", memory=memory.number)
        del memory.forward

    def map_memory(self, memory: _Memory) -> Array:
        with recorded(memory.journal, "map_memory", memory=memory.number):
            return memory.forward.map()

    def unmap_memory(self, memory: _Memory) -> None:
        with recorded(memory.journal, "unmap_memory", memory=memory.number):
            memory.forward.unmap()

    def export_memory(self, memory: _Memory, kind: HandleKind) -> Handle:
        with recorded(memory.journal, "export_memory", memory=memory.number, kind=kind):
            return memory.forward.export(kind)
