"""Faults in queues, fences and outputs in place."""

import time
from concurrent.futures import Future, wait

import numpy as np

import nnhal
from nnhal.driver import DeviceBuffer, PartitionTraits
from tests.mutants.base import Mutant
from tests.mutants.queued import Queued, arrays_of, bytes_of


class _Fenced(Queued, Mutant):
    check = "fences"


class FiresOnceItHasStarted(_Fenced):
    def enqueue(self, partition, inputs, outputs, execution, waits):
        def late():
            time.sleep(0.02)
            self.execute(partition, inputs, outputs, execution)

        self.submit(late, waits)
        return self.submit(lambda: None, waits)


class NeverFiresAfterAFailure(_Fenced):
    def enqueue(self, partition, inputs, outputs, execution, waits):
        fence, real = Future(), super().enqueue(partition, inputs, outputs, execution, waits)
        real.add_done_callback(lambda _: real.exception() or fence.set_result(None))
        return fence


class HidesAFailure(_Fenced):
    def wait_fence(self, fence, deadline_ns):
        try:
            return super().wait_fence(fence, deadline_ns)
        except nnhal.Error:
            return True


class HidesBadIndices(_Fenced):
    def wait_fence(self, fence, deadline_ns):
        try:
            return super().wait_fence(fence, deadline_ns)
        except nnhal.InvalidArgumentError:
            return True


class TellsAFailureOnce(_Fenced):
    def wait_fence(self, fence, deadline_ns):
        if hasattr(fence, "told"):
            return True
        try:
            return super().wait_fence(fence, deadline_ns)
        except nnhal.Error:
            fence.told = True
            raise


class LosesTheKindOfFailure(_Fenced):
    def wait_fence(self, fence, deadline_ns):
        try:
            return super().wait_fence(fence, deadline_ns)
        except nnhal.Error:
            raise nnhal.DriverError("the queue has an error") from None


class GoesOnAfterAFailedWait(_Fenced):
    def await_all(self, waits):
        wait(waits)


class ForgetsFencesThatHaveFired(_Fenced):
    def submit(self, work, waits):
        return super().submit(work, [fence for fence in waits if not fence.done()])


class RunDoesNotWait(_Fenced):
    def enqueue(self, partition, inputs, outputs, execution, waits):
        return super().enqueue(partition, inputs, outputs, execution, [])


class RunsFirstAndWaitsAfter(_Fenced):
    def enqueue(self, partition, inputs, outputs, execution, waits):
        early = super().enqueue(partition, inputs, outputs, execution, [])
        return self.submit(lambda: None, [early, *waits])


class FailsForGood(_Fenced):
    def enqueue(self, partition, inputs, outputs, execution, waits):
        before = [partition.last] if hasattr(partition, "last") else []
        partition.last = super().enqueue(partition, inputs, outputs, execution, [*waits, *before])
        return partition.last


class LeaksFences(_Fenced):
    kept = ()

    def release_fence(self, fence):
        self.kept += (fence,)


class WaitsPastItsDeadline(_Fenced):
    check = "memory_copy"

    def wait_fence(self, fence, deadline_ns):
        return super().wait_fence(fence, 2**63 - 1)


class GivesUpWaitingEarly(_Fenced):
    check = "memory_copy"

    def wait_fence(self, fence, deadline_ns):
        soon = deadline_ns - time.monotonic_ns() < 10**9
        return super().wait_fence(fence, 0 if soon else deadline_ns)


def _shared(inputs, output):
    return any(np.shares_memory(bytes_of(x), bytes_of(output)) for x in inputs)


class _InPlace(Queued, Mutant):
    check = "in_place"


class ClearsItsOutputsFirst(_InPlace):
    def execute(self, partition, inputs, outputs, execution):
        execution.check()
        for output in outputs:
            bytes_of(output)[:] = 0
        super().execute(partition, inputs, outputs, execution)


class OverwritesAnInputThatItStillReads(_InPlace):
    def execute(self, partition, inputs, outputs, execution):
        execution.check()
        graph = partition.graph
        arrays = dict(zip(graph.inputs, arrays_of(inputs, graph.inputs), strict=True))
        targets = dict(zip(graph.outputs, arrays_of(outputs, graph.outputs), strict=True))
        for node in graph.nodes:
            operands = [arrays[x] if x.data is None else x.data for x in node.inputs]
            with np.errstate(all="ignore"):
                results = self.run_node(node, operands, partition, arrays)
            for value, result in zip(node.outputs, results, strict=True):
                arrays[value] = np.array(result)
                if value in targets:
                    targets[value][...] = arrays[value]


class SkipsWorkInPlaceOnTheDevice(_InPlace):
    def execute(self, partition, inputs, outputs, execution):
        if not (isinstance(outputs[0], DeviceBuffer) and _shared(inputs, outputs[0])):
            super().execute(partition, inputs, outputs, execution)


class KeepsItsFirstState(_InPlace):
    """It uploads a buffer that it updates in place only once."""

    def execute(self, partition, inputs, outputs, execution):
        if isinstance(y := outputs[0], DeviceBuffer) and _shared(inputs, y):
            bytes_of(y)[:] = vars(y.memory).setdefault("first", bytes_of(y).copy())
        super().execute(partition, inputs, outputs, execution)


class SpoilsACacheWhenItFails(_InPlace):
    def execute(self, partition, inputs, outputs, execution):
        try:
            super().execute(partition, inputs, outputs, execution)
        except nnhal.DeadlineExceededError:
            if partition.graph.nodes[0].op.name == "CacheWrite":
                bytes_of(outputs[0])[:] = 0
            raise


class WritesRowsThatDoNotFit(_InPlace):
    """It clamps their place, and only then reports it."""

    def execute(self, partition, inputs, outputs, execution):
        try:
            super().execute(partition, inputs, outputs, execution)
        except nnhal.InvalidArgumentError:
            if partition.graph.nodes[0].op.name == "CacheWrite":
                bytes_of(outputs[0])[-1:] ^= 1
            raise


class NamesAnInputOfAnotherSize(_InPlace):
    def describe_partition(self, partition):
        return PartitionTraits({0: 0})
