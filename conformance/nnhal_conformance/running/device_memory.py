"""Checks of a device's memory that need no partition: copying, mapping and sharing it."""

import mmap
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

import nnhal
from nnhal.driver import Array, DeviceMemoryError, Handle, HandleKind, Memory, OpenDevice
from nnhal_conformance.running.clock import remote_times
from nnhal_conformance.running.leaks import require_level
from nnhal_conformance.running.memory import Arena
from nnhal_conformance.running.operands import (
    Placed,
    drained,
    read_memory,
    require_order,
    slow_copies,
    unlike,
)
from nnhal_conformance.verification.comparison import Fault

_SIZES = (1, 3, 16, 63, 64, 1000, 4096, 4097, 65_537, (1 << 20) + 5)
_MILLISECOND = 10**6
_PAGE = mmap.ALLOCATIONGRANULARITY


def _noise(size: int, seed: int = 0) -> Array:
    return np.frombuffer(np.random.default_rng([size, seed]).bytes(size), np.uint8)


def _require_equal(found: Array, wanted: Array, what: str) -> None:
    if (wrong := np.flatnonzero(found != wanted)).size:
        raise Fault(f"{what}: {wrong.size} of {wanted.size} bytes are wrong, from {wrong[0]} on")


def _require_holding(
    device: OpenDevice, arena: Arena, memory: Memory, wanted: Array, what: str
) -> None:
    _require_equal(read_memory(device, arena, memory, wanted), wanted, what)


def _copies_exactly(device: OpenDevice, arena: Arena, data: Array) -> None:
    source = arena.copy(data)
    first, second = (Placed(device, arena, unlike(data), on_device=True) for _ in range(2))
    assert first.memory and second.memory
    device.copy(source.array, first.memory).wait()
    _require_equal(first.read(data, "a copy's target"), data, "a copy to the device and back")
    device.copy(first.memory, second.memory, size=data.size).wait()
    _require_equal(second.read(data, "a copy's target"), data, "a copy within the device")
    first.require(data, "a copy's source")
    if source.breach() or not np.array_equal(source.array, data):
        raise Fault("the driver changed a copy's source")


def _copies_wait(device: OpenDevice, arena: Arena) -> None:
    """Small copies read what a large one writes last, or first."""
    data, size = _noise(1 << 22), 4096
    whole, large = device.to_device(data), device.host_buffers.complying(unlike(data))
    small = [device.allocate(size) for _ in range(2)]
    with drained() as fences:
        fences.append(download := device.copy(whole, large, [slow_copies(device, fences)]))
        for part, memory in zip((large[:size], large[-size:]), small, strict=True):
            fences.append(device.copy(part, memory, [fences[0], download, fences[1]]))
        require_order([download], fences[-1], "a copy")
    for part, memory in zip((data[:size], data[-size:]), small, strict=True):
        _require_holding(device, arena, memory, part, "a copy that had to wait for its source")


def _waits_end_on_time(device: OpenDevice) -> None:
    """On a busy machine any wait may take long, but one that has no time left hardly ever does."""
    blocked = 0
    for _ in range(8):
        with drained() as fences:
            fence = slow_copies(device, fences, 16)
            start = time.monotonic_ns()
            if fence.wait(start):
                times, waited = remote_times(device), time.monotonic_ns() - start
                blocked += (times.seconds * 1e9 if times else waited) > _MILLISECOND
                continue
            deadline = time.monotonic_ns() + _MILLISECOND
            if not fence.wait(deadline) and time.monotonic_ns() < deadline:
                raise Fault("a wait ended before its deadline, with the fence pending")
            return
    if blocked > 4:
        raise Fault("a wait whose deadline had passed went on until its fence fired")


def memory_copy(device: OpenDevice, arena: Arena) -> None:
    """Memory keeps its bytes, and copies move exactly those asked for, when their waits allow."""
    kept = {size: device.to_device(_noise(size, 1)) for size in _SIZES}
    for size in _SIZES:
        _copies_exactly(device, arena, _noise(size))
    device.context()
    try:
        device.allocate(1 << 62)
    except DeviceMemoryError:
        pass
    else:
        raise Fault("the driver gave a memory of 2^62 bytes")
    for size, memory in kept.items():
        _require_holding(device, arena, memory, _noise(size, 1), "a memory beside others")
    for _ in range(3):
        _copies_wait(device, arena)
    _waits_end_on_time(device)
    require_level(device, lambda: device.to_device(_noise(4096)), "memory with its copy")


def memory_map(device: OpenDevice, arena: Arena) -> None:
    """Each mapping shows what work has written, and work sees what was written there."""
    for size in _SIZES[::3]:
        memory = device.allocate(size)
        for turn in range(0, 4, 2):
            device.copy(arena.copy(_noise(size, turn)).array, memory).wait()
            mapped = memory.map()[:size]
            found, mapped[:] = mapped.copy(), _noise(size, turn + 1)
            memory.unmap()
            _require_equal(found, _noise(size, turn), "a mapping after a copy")
            _require_holding(device, arena, memory, _noise(size, turn + 1), "after a mapping")

    def visit() -> None:
        memory.map()
        memory.unmap()

    require_level(device, visit, "mapping")


def _require_shared(device: OpenDevice, arena: Arena, memory: Memory, other: Array) -> None:
    """`other` has the same bytes, as another user of their file sees them."""
    for turn in range(2, 6, 2):
        other[:] = data = _noise(memory.size, turn)
        _require_holding(device, arena, memory, data, "shared memory that another has written")
        device.copy(arena.copy(data := _noise(memory.size, turn + 1)).array, memory).wait()
        _require_equal(other, data, "shared memory, as another sees it after a copy")


def _mapped(file: int, offset: int, size: int) -> Array:
    try:
        return np.frombuffer(mmap.mmap(file, offset + size), np.uint8)[offset:]
    except (OSError, ValueError) as error:
        raise Fault(f"the descriptor of a handle cannot be mapped: {error}") from None


def memory_import(device: OpenDevice, arena: Arena) -> None:
    """A file's own bytes from an offset on, for longer than its descriptor is open."""
    with suppress(nnhal.UnsupportedError), tempfile.TemporaryFile() as file:
        file.write(whole := _noise(3 * _PAGE).tobytes())
        file.flush()
        lent, seen = os.dup(file.fileno()), _mapped(file.fileno(), 0, len(whole))
        try:
            memory = device.import_memory(Handle("file", lent, _PAGE, size := _PAGE + 5))
            if not os.path.exists(f"/dev/fd/{lent}"):
                raise Fault("the driver closed the descriptor that it imported")
        finally:
            with suppress(OSError):
                os.close(lent)
        within = slice(_PAGE, _PAGE + size)
        _require_holding(device, arena, memory, _noise(len(whole))[within], "imported memory")
        _require_shared(device, arena, memory, seen[within])
        seen[within] = _noise(len(whole))[within]
        _require_equal(seen, _noise(len(whole)), "the file around imported memory")
        require_level(
            device, lambda: device.import_memory(Handle("file", file.fileno(), 0, _PAGE)), "import"
        )


def memory_export(device: OpenDevice, arena: Arena) -> None:
    """A handle names the memory's own bytes, and an import of it outlives that memory."""
    data = _noise(_PAGE + 5)
    for kind in ("file", "native"):
        with suppress(nnhal.UnsupportedError):
            handle = (memory := device.to_device(data)).export(kind)
            if handle.size < data.size:
                raise Fault(f"a handle has {handle.size} bytes of a memory's {data.size}")
            _require_holding(device, arena, memory, data, "a memory after its export")
            if kind == "file":
                seen = _mapped(handle.value, handle.offset, data.size)
                _require_equal(seen, data, "the file of an exported memory")
                _require_shared(device, arena, memory, seen)
            require_level(device, partial(_export_new, device, kind), "export")
            imported = device.import_memory(handle)
            device.copy(arena.copy(unlike(data)).array, memory).wait()
            del memory
            _require_holding(device, arena, imported, unlike(data), "the import of an export")


def _export_new(device: OpenDevice, kind: HandleKind) -> None:
    device.allocate(_PAGE).export(kind)


CHECKS: dict[str, Callable[[OpenDevice, Arena], None]] = {
    check.__name__: check for check in (memory_copy, memory_map, memory_import, memory_export)
}
