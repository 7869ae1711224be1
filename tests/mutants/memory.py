"""Faults in device memory, and in the alignment and the padding of the host's."""

import ctypes
import os
import weakref

import numpy as np

import nnhal
from nnhal.driver import DeviceBuffer, Handle
from tests.mutants.base import Mutant
from tests.mutants.queued import Block, Queued, bytes_of


class _Copying(Queued, Mutant):
    check = "memory_copy"


class CopiesWholeWordsOnly(_Copying):
    def move(self, source, target):
        count = bytes_of(source).size // 4 * 4
        bytes_of(target)[:count] = bytes_of(source)[:count]


class CopiesAtMostAMegabyte(_Copying):
    def move(self, source, target):
        bytes_of(target)[: 1 << 20] = bytes_of(source)[: 1 << 20]


class CopiesWholeMemories(_Copying):
    def move(self, source, target):
        super().move(source, target)
        if isinstance(target, DeviceBuffer):
            target.memory.bytes[target.size : -(-target.size // 16) * 16] = 0


class CopyWritesThePadding(_Copying):
    def move(self, source, target):
        super().move(source, target)
        if not isinstance(target, DeviceBuffer):
            ctypes.memset(target.ctypes.data + target.size, 0, -target.size % 16)


class CopiesNothingWithinTheDevice(_Copying):
    def move(self, source, target):
        if type(source) is not type(target):
            super().move(source, target)


class CopyDoesNotWait(_Copying):
    def copy(self, device, source, target, waits):
        return super().copy(device, source, target, [])


class CopyWaitsOnlyForItsFirst(_Copying):
    def copy(self, device, source, target, waits):
        return super().copy(device, source, target, waits[:1])


class StagesTheSourceAtOnce(_Copying):
    """Its fences fire in order, but it has read the host's buffer before."""

    def copy(self, device, source, target, waits):
        staged = source if isinstance(source, DeviceBuffer) else source.copy()
        return super().copy(device, staged, target, waits)


class GivesOneMemoryTwice(_Copying):
    def __init__(self):
        self.pool = weakref.WeakValueDictionary()

    def allocate(self, device, size):
        return self.pool.setdefault(size, super().allocate(device, size))


class TakesSizesFor32Bits(_Copying):
    def allocate(self, device, size):
        return super().allocate(device, size % 2**32 or 1)


class CallsFullMemoryAFailure(_Copying):
    def allocate(self, device, size):
        if size > 1 << 32:
            raise nnhal.DriverError("no room")
        return super().allocate(device, size)


class LeaksMemory(_Copying):
    kept = ()

    def release_memory(self, memory):
        self.kept += (memory,) * (memory.bytes.size < 10_000)


class _Mapping(Queued, Mutant):
    """A right one, which maps a copy."""

    check = "memory_map"

    def map_memory(self, memory):
        memory.shadow = memory.bytes.copy()
        return memory.shadow

    def unmap_memory(self, memory):
        memory.bytes[:] = memory.shadow


class MapsAStaleCopy(_Mapping):
    def map_memory(self, memory):
        return memory.shadow if hasattr(memory, "shadow") else super().map_memory(memory)


class UnmapsWithoutWritingBack(_Mapping):
    def unmap_memory(self, memory):
        pass


class _Importing(Queued, Mutant):
    check = "memory_import"


class ImportsACopy(_Importing):
    def import_memory(self, device, handle):
        (memory := self.allocate(device, handle.size)).bytes[:] = (
            super().import_memory(device, handle).bytes
        )
        return memory


class ImportsFromOffsetZero(_Importing):
    def import_memory(self, device, handle):
        return Block(os.dup(handle.value), 0, handle.size)


class ClosesTheImportedDescriptor(_Importing):
    def import_memory(self, device, handle):
        memory = super().import_memory(device, handle)
        os.close(handle.value)
        return memory


class LeaksADescriptor(_Importing):
    def import_memory(self, device, handle):
        os.dup(handle.value)
        return super().import_memory(device, handle)


class ExportsACopy(Queued, Mutant):
    check = "memory_export"

    def export_memory(self, memory, kind):
        memory.snapshot = self.allocate(0, memory.bytes.size)
        memory.snapshot.bytes[:] = memory.bytes
        return super().export_memory(memory.snapshot, kind)


class ExportsWholePagesOnly(Queued, Mutant):
    check = "memory_export"

    def export_memory(self, memory, kind):
        handle = super().export_memory(memory, kind)
        return Handle(kind, handle.value, 0, handle.size // 4096 * 4096)


class _Running(Queued, Mutant):
    check = "buffers"


class ClearsWholeOutputMemories(_Running):
    def execute(self, partition, inputs, outputs, execution):
        super().execute(partition, inputs, outputs, execution)
        for output in outputs:
            if isinstance(output, DeviceBuffer):
                output.memory.bytes[output.size :] = 0


class KeepsTheFirstMemoriesBound(_Running):
    """As one that sets its kernels' arguments once."""

    def execute(self, partition, inputs, outputs, execution):
        if any(isinstance(y, DeviceBuffer) for y in outputs):
            outputs = vars(partition).setdefault("bound", outputs)
        super().execute(partition, inputs, outputs, execution)


class TakesNoMixtureOfBuffers(_Running):
    def execute(self, partition, inputs, outputs, execution):
        if len({type(buffer) for buffer in (*inputs, *outputs)}) == 1:
            super().execute(partition, inputs, outputs, execution)


class UsesDeviceInputsAsScratch(_Running):
    def execute(self, partition, inputs, outputs, execution):
        super().execute(partition, inputs, outputs, execution)
        written = [y.memory for y in outputs if isinstance(y, DeviceBuffer)]
        for x in inputs:
            if isinstance(x, DeviceBuffer) and x.memory not in written:
                bytes_of(x)[:1] ^= 1


class _Demanding(Queued, Mutant):
    check = "execution"


class NeedsMoreAlignmentThanItAsks(_Demanding):
    def store(self, output, result):
        if not output.ctypes.data % (2 * self.alignment):
            output[...] = result


class ReadsPastItsPadding(_Demanding):
    def execute(self, partition, inputs, outputs, execution):
        for x in inputs:
            if isinstance(x, np.ndarray) and x.size:
                ctypes.string_at(x.ctypes.data, x.nbytes + self.padding + self.alignment)
        super().execute(partition, inputs, outputs, execution)


class WritesItsPadding(_Demanding):
    def store(self, output, result):
        output[...] = result
        ctypes.memset(output.ctypes.data + output.nbytes, 0, -output.nbytes % 16)


class MasksPaddingByMultiplying(_Demanding):
    def execute(self, partition, inputs, outputs, execution):
        super().execute(partition, inputs, outputs, execution)
        x, y = next(iter(inputs), None), outputs[0]
        if all(isinstance(a, np.ndarray) and a.size and a.dtype == "float32" for a in (x, y)):
            beyond = ctypes.c_float.from_address(x.ctypes.data + x.nbytes).value
            y.reshape(-1)[-1:] *= 1 + 0 * beyond
