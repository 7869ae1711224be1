"""A remote driver with its memory and its fences, as the conformance suite needs it."""

import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import IO

import numpy as np

from nnhal.driver.contract import (
    Buffer,
    DeviceBuffer,
    Execution,
    Handle,
    HandleKind,
    PartitionTraits,
)
from nnhal.driver.remote.connection import RemoteObject
from nnhal.driver.remote.mirrors import Mirror, Place, SignalMirror, Transfer, require_success
from nnhal.driver.remote.proxy import (
    NO_DEADLINE,
    CallTimes,
    RemoteDriver,
    RemotePartition,
    time_left,
)
from nnhal.driver.remote.wire import Command, Reply
from nnhal.errors import UnsupportedError
from nnhal.graph.types import Array
from nnhal.program.tables import code

_PENDING = code("NNHAL_PENDING")
# The agent calls these itself, as it releases what they are for.
_IMPLIED = {"release_fence": "wait_fence", "release_memory": "allocate"}


class _SharedFile:
    """A file here and one on the device, which are made equal around each piece of work."""

    def __init__(self, mirror: Mirror, descriptor: int, owner: IO[bytes] | None = None) -> None:
        self.mirror, self.array = mirror, np.frombuffer(mmap.mmap(descriptor, 0), np.uint8)
        if owner:
            weakref.finalize(self, owner.close)


@dataclass
class _Memory:
    handle: Mirror
    size: int
    file: _SharedFile | None = None
    exports: dict[HandleKind, Handle] = field(default_factory=dict)
    mapped: Array | None = None


@dataclass(eq=False)
class _Work:
    """It has a `transfer` until it is seen to be over. `started` holds the replies to its start."""

    fence: RemoteObject
    start: Command
    transfer: Transfer | None
    waits: Sequence["_Work"]
    signal: SignalMirror | None
    started: Sequence[Reply] = ()

    def with_earlier(self) -> list["_Work"]:
        """What is over once this has succeeded, and is not known to be. This one comes last."""
        found = [self]
        for work in found:
            found += [w for w in dict.fromkeys(work.waits) if w.transfer and w not in found]
        return [work for work in reversed(found) if work.transfer]


class QueuedRemoteDriver(RemoteDriver):
    """Work is sent with the next call, in one request: a round trip after each piece would give it
    the time to end, and hide a driver that ignores what the next piece waits for.
    """

    _thorough = True

    def __init__(self, command: str, timeout: float = 120.0) -> None:
        self._lock, self._unsent = threading.RLock(), list[_Work]()
        self._in_use = dict[Place, Mirror]()
        self._files = weakref.WeakValueDictionary[tuple[int, int], _SharedFile]()
        self._native = weakref.WeakValueDictionary[int, _Memory]()
        super().__init__(command, timeout)

    def offers(self, function: str) -> bool:
        return _IMPLIED.get(function, function) in self._functions

    def _ask(
        self, commands: Sequence[Command], meanwhile: Callable[[], None] | None = None
    ) -> list[Reply]:
        with self._lock:
            works, self._unsent = self._unsent, []
            uploads = [work.transfer.before if work.transfer else [] for work in works]
            if works:
                starts = [work.start for work in works]
                replies = super()._ask([*(c for upload in uploads for c in upload), *starts])
                for work, upload, start in zip(works, uploads, replies[-len(works) :], strict=True):
                    work.started, replies = [*replies[: len(upload)], start], replies[len(upload) :]
        return super()._ask(commands, meanwhile)

    def describe_partition(self, partition: RemotePartition) -> PartitionTraits:
        fields = self._call("describe_partition", partition.handle.number)
        size, sources = fields.word(), np.frombuffer(fields.data(4 * partition.output_count), "<i4")
        return PartitionTraits({y: int(x) for y, x in enumerate(sources) if x != -1}, size)

    def _buffer(self, transfer: Transfer, buffer: Buffer, role: str, written: bool) -> list[int]:
        if not isinstance(buffer, DeviceBuffer):
            return super()._buffer(transfer, buffer, role, written)
        if file := buffer.memory.file:
            transfer.synchronize(file.mirror, file.array)
        return [buffer.memory.handle.number, 0, buffer.size]

    def _transfer(self) -> Transfer:
        return Transfer(self._connection, self._padding, self._in_use, shared=True)

    def _queue(
        self,
        function: str,
        fields: list[int],
        transfer: Transfer,
        waits: Sequence[_Work],
        signal: SignalMirror | None = None,
    ) -> _Work:
        fence = RemoteObject(self._connection)
        earlier = [work.fence.number for work in waits]
        start: Command = (function, fence.number, len(earlier), *earlier, *fields)
        self._unsent.append(work := _Work(fence, start, transfer, list(waits), signal))
        return work

    def enqueue(
        self,
        partition: RemotePartition,
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        execution: Execution,
        waits: Sequence[_Work],
    ) -> _Work:
        with self._lock:
            transfer = self._transfer()
            fields, signal = self._run(transfer, partition, (inputs, outputs), execution)
            return self._queue("enqueue", fields, transfer, waits, signal)

    def copy(self, device: int, source: Buffer, target: Buffer, waits: Sequence[_Work]) -> _Work:
        with self._lock:
            transfer = self._transfer()
            fields = [device, *self._buffer(transfer, source, "a copy's source", False)]
            fields += self._buffer(transfer, target, "a copy's target", True)
            return self._queue("copy", fields, transfer, waits)

    def wait_fence(self, fence: _Work, deadline_ns: int) -> bool:
        if self._connection.entered:
            return False
        works = fence.with_earlier()
        signals = [work.signal for work in works if work.signal]

        def forward() -> None:
            for signal in signals:
                signal.forward()

        # Where it can, the agent looks at the buffers the moment that the fence has fired.
        transfers = [(work, work.transfer) for work in works if work.transfer]
        after = [command for _, transfer in transfers for command in transfer.after]
        wait = ("wait_fence", fence.fence.number, time_left(deadline_ns))
        forward()
        at_once = after * (deadline_ns >= NO_DEADLINE)
        reply, *replies = self._ask([wait, *at_once], forward if signals else None)
        self._thread.times = CallTimes(reply.results.word() / 1e9 if reply.results else 0)
        if reply.status == _PENDING:
            return False
        replies = replies or (self._ask(after) if after else [])
        with self._lock:
            for work, transfer in transfers:
                count = len(transfer.after)
                own, replies = replies[:count], replies[count:]
                # Work may fail before all that it waits for is over.
                if work.transfer and (work is fence or not reply.status):
                    work.transfer, work.waits = None, ()
                    transfer.close()
                    require_success(work.started)
                    transfer.finish(own)
        require_success(fence.started)
        reply.checked()
        return True

    def release_fence(self, fence: _Work) -> None:
        fence.fence.release()

    def allocate(self, device: int, size: int) -> _Memory:
        self._call("allocate", (handle := Mirror(self._connection)).number, device, size)
        return _Memory(handle, size)

    def release_memory(self, memory: _Memory) -> None:
        memory.handle.release()

    def map_memory(self, memory: _Memory) -> Array:
        number = memory.handle.number
        replies = self._ask([("map_memory", number), ("read", number, 0, memory.size)])
        require_success(replies)
        memory.mapped = np.frombuffer(replies[1].results.data(memory.size), np.uint8).copy()
        return memory.mapped

    def unmap_memory(self, memory: _Memory) -> None:
        mapped, memory.mapped = memory.mapped, None
        upload = [] if mapped is None else [memory.handle.upload(mapped)]
        require_success(self._ask([*upload, ("unmap_memory", memory.handle.number)]))

    def import_memory(self, device: int, handle: Handle) -> _Memory:
        file = None
        if handle.kind == "file" and (file := self._files.get(_identity(handle.value))) is None:
            file = _SharedFile(Mirror(self._connection), handle.value)
            self._call("file", file.mirror.number, file.array.size)
            self._files[_identity(handle.value)] = file
        if handle.kind == "native" and handle.value not in self._native:
            raise UnsupportedError("a handle of this machine means nothing on a remote device")
        made, shared = Mirror(self._connection), file.mirror.number if file else 0
        extent = handle.value, handle.offset, handle.size
        self._call("import_memory", made.number, device, shared, *extent)
        return _Memory(made, handle.size, file)

    def export_memory(self, memory: _Memory, kind: HandleKind) -> Handle:
        if kind in memory.exports:
            return memory.exports[kind]
        mirror = Mirror(self._connection)
        fields = self._call("export_memory", memory.handle.number, mirror.number * (kind == "file"))
        value, offset, size = (fields.word() for _ in range(3))
        if kind == "file":
            stream = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            end = max(offset, 0) + memory.size
            stream.write(self._call("read", mirror.number, 0, end).data(end))
            memory.file = _SharedFile(mirror, value := stream.fileno(), stream)
            self._files[_identity(value)] = memory.file
        else:
            self._native[value] = memory
        return memory.exports.setdefault(kind, Handle(kind, value, offset, size))


def _identity(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino
