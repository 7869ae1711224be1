"""Bytes in the host's or the device's memory, with guard bytes, for the checks of both kinds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

import nnhal
from nnhal.driver import Array, Fence, Memory, OpenDevice, TensorType
from nnhal_conformance.running.memory import Arena
from nnhal_conformance.verification.comparison import Fault

_TAIL = np.arange(131, 201, dtype=np.uint8)
_WIDEST_ELEMENT = 8
# Long enough for other work to pass it, if that does not wait.
_SLOW_BYTES, _SLOW_COPIES = 1 << 21, 4


def bytes_of(data: Array) -> Array:
    return data.reshape(-1).view(np.uint8)


def typed(data: Array, tensor: TensorType) -> Array:
    return bytes_of(data).view(tensor.dtype).reshape(tensor.static_shape)


def unlike(data: Array) -> Array:
    """It differs in every bit."""
    return (~bytes_of(data)).view(data.dtype).reshape(data.shape)


def read_memory(device: OpenDevice, arena: Arena, memory: Memory, wanted: Array) -> Array:
    """The first bytes. None that the copy leaves out is as `wanted`."""
    target = arena.copy(unlike(bytes_of(wanted)))
    device.copy(memory, target.array).wait()
    if where := target.breach():
        raise Fault(f"a copy wrote {where} of the host's buffer")
    return target.array


class Placed:
    """The bytes of `data`, in a longer memory of the device or else in the arena."""

    def __init__(self, device: OpenDevice, arena: Arena, data: Array, on_device: bool) -> None:
        self._device, self._arena = device, arena
        whole = np.concatenate([bytes_of(data), _TAIL[: _TAIL.size * on_device]])
        # In place, it serves as tensors of two types.
        self._host = arena.copy(whole, alignment=_WIDEST_ELEMENT)
        self.memory = device.allocate(self._host.array.size) if on_device else None
        if self.memory:
            device.copy(self._host.array, self.memory).wait()

    def operand(self, tensor: TensorType) -> Array | Memory:
        return self.memory or typed(self._host.array, tensor)

    def read(self, wanted: Array, role: str) -> Array:
        """What it holds now, with the type of `wanted`."""
        found, where = self._host.array, self._host.breach()
        if self.memory:
            whole = np.concatenate([bytes_of(wanted), _TAIL])
            found = read_memory(self._device, self._arena, self.memory, whole)
            where = None if np.array_equal(found[wanted.nbytes :], _TAIL) else "past the end"
        if where:
            side = "device" if self.memory else "host"
            raise Fault(f"the driver wrote {where} of {role} in the {side}'s memory")
        return found[: wanted.nbytes].copy().view(wanted.dtype).reshape(wanted.shape)

    def require(self, data: Array, role: str) -> None:
        if self.read(data, role).tobytes() != data.tobytes():
            raise Fault(f"the driver changed {role}")


def operands(placed: Sequence[Placed], types: Sequence[TensorType]) -> list[Array | Memory]:
    return [x.operand(tensor) for x, tensor in zip(placed, types, strict=True)]


@contextmanager
def drained() -> Iterator[list[Fence]]:
    """A list for fences, all of which have fired before the arena goes to another case."""
    fences: list[Fence] = []
    try:
        yield fences
    finally:
        for fence in fences:
            with suppress(nnhal.Error):
                fence.wait()


def slow_copies(device: OpenDevice, fences: list[Fence], count: int = _SLOW_COPIES) -> Fence:
    """Adds a chain of large copies, and gives the fence of the last."""
    ends = [device.allocate(_SLOW_BYTES) for _ in range(2)]
    for turn in range(count):
        fences.append(device.copy(ends[turn % 2], ends[1 - turn % 2], fences[-1:]))
    return fences[-1]


def require_order(earlier: Sequence[Fence], later: Fence, work: str) -> None:
    if not later.wait():
        raise Fault(f"the wait for {work} ended before its deadline, with the fence pending")
    if not all(fence.wait(0) for fence in earlier):
        raise Fault(f"the fence of {work} fired before one that it waits for")
