"""A right driver with memory and a queue, of which a mutant overrides one hook."""

import mmap
import os
import tempfile
import threading
import time
import weakref
from concurrent.futures import Future
from dataclasses import replace

import numpy as np

import nnhal
from nnhal.driver import DeviceBuffer, Handle, PartitionTraits, current_execution
from tests.mutants.base import Sound


class Block:
    """Takes over the descriptor."""

    def __init__(self, file, offset, size):
        weakref.finalize(self, os.close, file)
        self.file, self.offset = file, offset
        self.bytes = np.frombuffer(mmap.mmap(file, offset + size), np.uint8)[offset:]


def bytes_of(buffer):
    if isinstance(buffer, DeviceBuffer):
        return buffer.memory.bytes[: buffer.size]
    return buffer.reshape(-1).view(np.uint8)


def arrays_of(buffers, values):
    return [
        bytes_of(buffer).view(value.dtype).reshape(value.shape)
        for buffer, value in zip(buffers, values, strict=True)
    ]


class Queued(Sound):
    """Its fences are futures, and each piece of work has a thread."""

    alignment, padding = 32, 24

    def traits(self, device, settings):
        usual = super().traits(device, settings)
        return replace(usual, alignment=self.alignment, padding=self.padding)

    def prepare(self, context, graph):
        current_execution().check()
        return super().prepare(context, graph)

    def describe_partition(self, partition):
        """It computes all results before it stores one, so any input of the size will do."""
        free, pairs = list(partition.graph.inputs), {}
        for index, y in enumerate(partition.graph.outputs):
            if x := next((x for x in free if x.type == y.type), None):
                pairs[index] = partition.graph.inputs.index(x)
                free.remove(x)
        return PartitionTraits(pairs, 64)

    def execute(self, partition, inputs, outputs, execution):
        execution.check()
        graph = partition.graph
        given = [x.copy() for x in arrays_of(inputs, graph.inputs)]
        super().execute(partition, given, arrays_of(outputs, graph.outputs), execution)

    def enqueue(self, partition, inputs, outputs, execution, waits):
        return self.submit(lambda: self.execute(partition, inputs, outputs, execution), waits)

    def submit(self, work, waits):
        fence = Future()
        threading.Thread(target=self.serve, args=(work, waits, fence), daemon=True).start()
        return fence

    def serve(self, work, waits, fence):
        try:
            self.await_all(waits)
            work()
        except nnhal.Error as error:
            fence.set_exception(error)
        else:
            fence.set_result(None)

    def await_all(self, waits):
        for error in [fence.exception() for fence in waits]:
            if error:
                raise error

    def allocate(self, device, size):
        if size > 1 << 32:
            raise MemoryError("the device is full")
        with tempfile.TemporaryFile() as file:
            file.truncate(size)
            return Block(os.dup(file.fileno()), 0, size)

    def copy(self, device, source, target, waits):
        return self.submit(lambda: self.move(source, target), waits)

    def move(self, source, target):
        # A large copy takes the time of a bus, and leaves the processor free.
        time.sleep((bytes_of(source).size >> 20) / 1000)
        bytes_of(target)[:] = bytes_of(source)

    def map_memory(self, memory):
        return memory.bytes

    def import_memory(self, device, handle):
        if handle.kind != "file":
            raise nnhal.UnsupportedError("only files")
        return Block(os.dup(handle.value), handle.offset, handle.size)

    def export_memory(self, memory, kind):
        if kind != "file":
            raise nnhal.UnsupportedError("only files")
        return Handle(kind, memory.file, memory.offset, memory.bytes.size)
