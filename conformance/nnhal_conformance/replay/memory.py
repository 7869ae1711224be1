"""The memory and the fences of a replay.

Each piece of work finds its recorded inputs, and is over before the next call. Where the device has
no memory, or an earlier call has failed, the host's stands in.
"""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

import nnhal
from nnhal.driver import Array, Execution, Fence, Handle, Memory, OpenDevice, Partition
from nnhal_conformance.replay.schema import Call
from nnhal_conformance.running.operands import typed, unlike


class Lacking(Exception):
    """Why a call is skipped."""


class Memories:
    """Each public method but `run` makes the call of its name."""

    def __init__(self, open_device: Callable[[Call], OpenDevice]) -> None:
        self._open = open_device
        self._memories: dict[int, tuple[OpenDevice, Memory]] = {}
        self._mapped: set[int] = set()
        self._fences: dict[int, Fence] = {}

    def allocate(self, call: Call) -> None:
        if not (device := self._open(call)).offers("allocate"):
            raise Lacking("the device has no memory")
        self._memories[call.call] = device, device.allocate(call.size)

    def import_memory(self, call: Call) -> None:
        """A new file stands for the recorded one, and new memory for any other handle."""
        if call.kind == "file":
            with suppress(nnhal.UnsupportedError, OSError), tempfile.TemporaryFile() as file:
                file.truncate(call.size)
                handle, device = Handle("file", file.fileno(), 0, call.size), self._open(call)
                self._memories[call.call] = device, device.import_memory(handle)
                return
        self.allocate(call)

    def _having(self, function: str, *numbers: int) -> tuple[OpenDevice, Memory]:
        found = next(filter(None, map(self._memories.get, numbers)), None)
        if found is None or not found[0].offers(function):
            raise Lacking(f"there is no memory that has {function}")
        return found

    def release_memory(self, call: Call) -> None:
        self._having("allocate", call.memory)
        del self._memories[call.memory]

    def map_memory(self, call: Call) -> None:
        self._having("map_memory", call.memory)[1].map()
        self._mapped.add(call.memory)

    def unmap_memory(self, call: Call) -> None:
        if call.memory not in self._mapped:
            raise Lacking("nothing is mapped")
        self._mapped.remove(call.memory)
        self._having("map_memory", call.memory)[1].unmap()

    def export_memory(self, call: Call) -> None:
        try:
            self._having("export_memory", call.memory)[1].export(call.kind or "file")
        except nnhal.UnsupportedError as error:
            raise Lacking(error) from None

    def release_fence(self, call: Call) -> None:
        if not self._fences.pop(call.fence, None):
            raise Lacking("there is no fence")

    def _operand(self, device: OpenDevice, number: int, data: Array) -> Array | Memory:
        """That memory, or else a new array, with the data."""
        array = device.host_buffers.empty(data.shape, data.dtype)
        array[...] = data
        if number not in self._memories:
            return array
        if array.size:
            device.copy(array, self._memories[number][1]).wait()
        return self._memories[number][1]

    def _finish(self, call: Call, start: Callable[[list[Fence]], Fence]) -> None:
        fence = start([self._fences[number] for number in call.waits if number in self._fences])
        fence.wait()
        self._fences[call.call] = fence

    def copy(self, call: Call, data: Array) -> None:
        device = self._having("copy", *call.memories)[0]
        source, target = map(partial(self._operand, device), call.memories, (data, unlike(data)))
        self._finish(call, partial(device.copy, source, target, size=data.size))
        found = (
            device.to_host(target, data.shape, data.dtype) if isinstance(target, Memory) else target
        )
        if not np.array_equal(found, data):
            raise nnhal.DriverError("the target of the copy differs from its source")

    def run(
        self, call: Call, partition: Partition, data: Sequence[Array], execution: Execution
    ) -> list[Array]:
        """An output is its input only where this device allows that too."""
        device, types = partition.context.device, partition.output_types
        queued = call.entry == "enqueue" and device.offers("enqueue")
        if not (queued or call.memories or call.in_place):
            return partition.run([x.copy() for x in data], execution)
        numbers, sources = dict(enumerate(call.memories)), dict(enumerate(call.in_place))
        inputs = [self._operand(device, numbers.get(i, 0), x) for i, x in enumerate(data)]
        allowed = partition.traits().in_place if call.in_place else {}
        outputs: list[Array | Memory] = []
        for index, tensor in enumerate(types):
            if (source := sources.get(index, -1)) == allowed.get(index):
                same = inputs[source]
                outputs.append(same if isinstance(same, Memory) else typed(same, tensor))
            else:
                number = numbers.get(len(data) + index, 0) if source < 0 else 0
                blank = unlike(np.zeros(tensor.static_shape, tensor.dtype))
                outputs.append(self._operand(device, number, blank))
        if queued:
            self._finish(call, partial(partition.enqueue, inputs, outputs, execution))
        else:
            partition.execute(inputs, outputs, execution)
        return [
            device.to_host(y, tensor.static_shape, tensor.dtype) if isinstance(y, Memory) else y
            for y, tensor in zip(outputs, types, strict=True)
        ]
