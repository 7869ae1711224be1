"""A device with memory and three engines, whose times and faults a test chooses."""

import threading
import time
import weakref
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

import nnhal
from nnhal.driver import DeviceInfo, PartitionTraits, Traits
from nnhal_reference import ReferenceDriver
from tests.mutants.queued import arrays_of, bytes_of


class Block:
    def __init__(self, size):
        self.bytes = np.full(size, 0xFF, np.uint8)


class Accelerator(ReferenceDriver):
    """`seconds` and `faults` go by engine: "upload", "compute" or "download".

    A fault is an exception, or an event that the work waits for. `spans` has when each ran.
    """

    def __init__(self, name, takes=lambda node: True, **seconds):
        self.name, self.takes, self.seconds = name, takes, seconds
        self.faults, self.capacity, self.shape_bytes = {}, 1 << 30, 0
        self.blocks, self.prepared = weakref.WeakSet(), []
        self.spans = {engine: [] for engine in ("upload", "compute", "download")}
        self.copied = self.in_place_runs = 0
        self._engines = {engine: ThreadPoolExecutor(1) for engine in self.spans}
        self._lock = threading.Lock()

    def devices(self):
        return [DeviceInfo("", "tool")]

    def traits(self, device, settings):
        return Traits("1")

    def support(self, device, settings, graph):
        return [None if self.takes(node) else "not on the list" for node in graph.nodes]

    def prepare(self, context, graph):
        self.prepared.append(graph)
        return graph

    def release_partition(self, partition):
        self.prepared.remove(partition)

    def describe_partition(self, graph):
        """It reads all inputs before it writes, so any output can take any input's place."""
        free, in_place = list(enumerate(graph.inputs)), {}
        for index, output in enumerate(graph.outputs):
            if match := next((pair for pair in free if pair[1].type == output.type), None):
                free.remove(match)
                in_place[index] = match[0]
        return PartitionTraits(in_place, self.shape_bytes)

    @property
    def allocated(self):
        with self._lock:
            return sum(block.bytes.size for block in self.blocks)

    def allocate(self, device, size):
        if self.allocated + size > self.capacity:
            raise MemoryError("the device is full")
        with self._lock:
            self.blocks.add(block := Block(size))
        return block

    def release_memory(self, memory):
        with self._lock:
            self.blocks.remove(memory)
        memory.bytes = None

    def _start(self, engine, work, waits) -> Future:
        def run():
            for fence in waits:
                fence.result()
            start, fault = time.monotonic(), self.faults.get(engine)
            if isinstance(fault, threading.Event):
                fault.wait(20)
            work()
            time.sleep(max(start + self.seconds.get(engine, 0) - time.monotonic(), 0))
            self.spans[engine].append((start, time.monotonic()))
            if isinstance(fault, nnhal.Error):
                raise fault

        return self._engines[engine].submit(run)

    def copy(self, device, source, target, waits):
        inward, outward = (isinstance(end, np.ndarray) for end in (source, target))
        self.copied += bytes_of(source).size * (inward or outward)
        engine = "upload" if inward else "download"
        return self._start(engine, lambda: np.copyto(bytes_of(target), bytes_of(source)), waits)

    def enqueue(self, graph, inputs, outputs, execution, waits):
        def work():
            given, results = arrays_of(inputs, graph.inputs), arrays_of(outputs, graph.outputs)
            self.in_place_runs += any(np.shares_memory(x, y) for x in given for y in results)
            ReferenceDriver.execute(self, graph, [x.copy() for x in given], results, execution)

        return self._start("compute", work, waits)

    def execute(self, graph, inputs, outputs, execution):
        self.enqueue(graph, inputs, outputs, execution, []).result()
