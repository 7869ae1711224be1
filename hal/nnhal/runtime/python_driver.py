"""The handles behind the table of functions through which the executor calls a Python driver."""

import itertools
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias, get_args

import numpy as np

import _nnhal
from nnhal.driver.access import OpenDevice, Operand, Partition
from nnhal.driver.contract import DEVICE_FUNCTIONS, Execution, Handle, HandleKind, current_execution
from nnhal.driver.device_memory import Fence, Memory
from nnhal.errors import DriverError, UnsupportedError
from nnhal.graph.sizing import SizedGraph
from nnhal.graph.types import Array
from nnhal.program.declarations import ffi
from nnhal.program.program import Program

# The host's bytes with their padding, or a memory, and the size of the buffer.
_Buffer: TypeAlias = tuple[Operand, int]
_HANDLE_KINDS = dict(enumerate(get_args(HandleKind), start=1))


class _Timings:
    """A driver may keep its array, so that is not the executor's own."""

    def __init__(self, address: int, operations: int) -> None:
        self._address = address
        self.array = np.zeros(operations, np.uint64) if address else None

    def deliver(self) -> None:
        if self.array is not None:
            ffi.memmove(ffi.cast("void *", self._address), self.array, self.array.nbytes)
        self.array = None


class PythonFence:
    def __init__(self, fence: Fence, timings: _Timings | None = None) -> None:
        self.fence, self._timings = fence, timings

    def wait(self, deadline_ns: int) -> bool:
        if (fired := self.fence.wait(deadline_ns)) and self._timings:
            self._timings.deliver()
        return fired


class PythonMemory:
    """It keeps its device listed."""

    def __init__(self, device: "PythonDevice", memory: Memory) -> None:
        self._device, self.memory, self.unmap = device, memory, memory.unmap

    def map(self) -> int:
        self._mapped = data = self.memory.map()
        whole = isinstance(data, np.ndarray) and data.nbytes >= self.memory.size
        if not (whole and data.flags.c_contiguous and data.flags.writeable):
            raise DriverError("map_memory must give all of the memory as a writable array")
        return int(data.ctypes.data)

    def export(self, kind: int) -> tuple[int, int, int]:
        handle = self.memory.export(_handle_kind(kind))
        return handle.value, handle.offset, handle.size


def _handle_kind(number: int) -> HandleKind:
    if number not in _HANDLE_KINDS:
        raise UnsupportedError(f"there is no kind of handle with the number {number}")
    kind: HandleKind = _HANDLE_KINDS[number]
    return kind


class PythonDevice:
    """The functions of the table that get only a device's number."""

    def __init__(self, device: OpenDevice) -> None:
        self._device, self.padding = device, device.host_buffers.padding

    def allocate(self, size: int) -> PythonMemory:
        return PythonMemory(self, self._device.allocate(size))

    def import_memory(self, kind: int, value: int, offset: int, size: int) -> PythonMemory:
        handle = Handle(_handle_kind(kind), value, offset, size)
        return PythonMemory(self, self._device.import_memory(handle))

    def copy(self, ends: list[_Buffer], waits: Sequence[PythonFence]) -> PythonFence:
        source, target = (x if isinstance(x, Memory) else x[:size] for x, size in ends)
        return PythonFence(self._device.copy(source, target, [w.fence for w in waits], ends[0][1]))


# By the number that is their index to the table.
devices: weakref.WeakValueDictionary[int, PythonDevice] = weakref.WeakValueDictionary()
# The executor notes each number for good, so a device keeps its own while its driver lives.
_numbers: dict[tuple[int, int], int] = {}
_next_number = itertools.count(1)


def table_of(device: OpenDevice) -> tuple[int, int, object]:
    """The address of a table with the entries that the driver offers, the device's index to that
    table, and what must be kept for as long as memory may be allocated.
    """
    table = _nnhal.python_table(*map(device.offers, DEVICE_FUNCTIONS))
    if not device.offers("allocate"):
        return table, 0, None
    driver = device.entries.driver
    fresh = next(_next_number)
    number = _numbers.setdefault(key := (id(driver), device.index), fresh)
    if number == fresh:
        weakref.finalize(driver, _numbers.pop, key).atexit = False
    return table, number, devices.setdefault(number, PythonDevice(device))


class PythonPartition:
    def __init__(self, partition: Partition, operations: int) -> None:
        self._partition, self._operations, self.export = partition, operations, partition.export
        self._layouts = [
            (t.static_shape, t.dtype) for t in partition.input_types + partition.output_types
        ]
        self.padding = partition.context.device.host_buffers.padding
        self._traits = partition.traits()

    def describe(self, address: int) -> None:
        struct = ffi.cast("nnhal_partition_traits *", address)
        struct.memory_bytes = self._traits.memory_bytes
        for output, source in self._traits.in_place.items():
            struct.in_place[output] = source

    def _arguments(
        self, inputs: list[_Buffer], outputs: list[_Buffer], timings: _Timings
    ) -> tuple[list[Any], tuple[Any, ...], Execution]:
        operands = [
            x if isinstance(x, Memory) else np.ndarray(*layout, x)
            for layout, (x, _) in zip(self._layouts, inputs + outputs, strict=True)
        ]
        execution = current_execution()
        if timings.array is not None:
            execution = replace(execution, timings_ns=timings.array)
        return operands[: len(inputs)], tuple(operands[len(inputs) :]), execution

    def execute(self, inputs: list[_Buffer], outputs: list[_Buffer], timed_at: int) -> None:
        timings = _Timings(timed_at, self._operations)
        on_device = any(isinstance(x, Memory) for x, _ in inputs + outputs)
        run = self._partition.execute if on_device else self._partition._fill
        run(*self._arguments(inputs, outputs, timings))
        timings.deliver()

    def enqueue(
        self, inputs: list[_Buffer], outputs: list[_Buffer], timed_at: int, waits: list[PythonFence]
    ) -> PythonFence:
        timings = _Timings(timed_at, self._operations)
        arguments = self._arguments(inputs, outputs, timings)
        return PythonFence(self._partition.enqueue(*arguments, [w.fence for w in waits]), timings)


class PythonContext:
    def __init__(self, device: OpenDevice, program: Program) -> None:
        self._context, self._program = device.context(), program

    def prepare(
        self, index: int, values: tuple[int, ...], data: Array | None
    ) -> PythonPartition | None:
        """Imports `data` if there is any, which the driver may find unfit."""
        template, context = self._program.graph(index), self._context
        graph = SizedGraph(template, self._program.sizes(index, values)) if values else template
        partition = (
            context.prepare(graph) if data is None else context.import_partition(graph, data)
        )
        return PythonPartition(partition, len(template.nodes)) if partition else None
