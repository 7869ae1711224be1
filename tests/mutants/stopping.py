"""Faults in deadlines and cancellation."""

import time
from dataclasses import replace

import nnhal
from nnhal.driver import Signal, evaluate
from tests.mutants.base import Mutant


def cancelled(execution):
    return execution.signal is not None and execution.signal[0] == Signal.CANCEL


class _Stopping(Mutant):
    """A right one, which looks at the execution before each node. `check` is what catches it."""

    check = "cancellation"

    def traits(self, device, settings):
        return replace(super().traits(device, settings), interruptible=True)

    def look(self, partition, execution, done):
        execution.check()

    def execute(self, partition, inputs, outputs, execution):
        graph = partition.graph
        arrays = dict(zip(graph.inputs, inputs, strict=True))
        for done, node in enumerate(graph.nodes):
            self.look(partition, execution, done)
            operands = [arrays[x] if x.data is None else x.data for x in node.inputs]
            arrays.update(zip(node.outputs, evaluate(node, operands), strict=True))
        for value, output in zip(graph.outputs, outputs, strict=True):
            output[...] = arrays[value]


class QuitsWhenCancelled(_Stopping):
    """It stops, but reports success."""

    def execute(self, partition, inputs, outputs, execution):
        if not cancelled(execution):
            super().execute(partition, inputs, outputs, execution)


class CallsCancellingAFailure(_Stopping):
    def look(self, partition, execution, done):
        if cancelled(execution):
            raise nnhal.DriverError("aborted")
        execution.check()


class TakesYieldingForCancelling(_Stopping):
    def look(self, partition, execution, done):
        if execution.signal is not None and execution.signal[0]:
            raise nnhal.DeadlineExceededError("cancelled")
        execution.check()


class ClearsTheSignal(_Stopping):
    def look(self, partition, execution, done):
        if cancelled(execution):
            execution.signal[0] = Signal.NONE
            raise nnhal.DeadlineExceededError("cancelled")
        execution.check()


class StaysCancelled(_Stopping):
    def look(self, partition, execution, done):
        if cancelled(execution) or vars(partition).get("aborted"):
            partition.aborted = True
            raise nnhal.DeadlineExceededError("cancelled")
        execution.check()


class CancelsEveryRun(_Stopping):
    """The partition has one flag, which each run clears as it starts."""

    def execute(self, partition, inputs, outputs, execution):
        partition.aborted = cancelled(execution)
        super().execute(partition, inputs, outputs, execution)
        if partition.aborted:
            raise nnhal.DeadlineExceededError("cancelled")


class IgnoresTheSignal(_Stopping):
    def look(self, partition, execution, done):
        replace(execution, signal=None).check()


class _Late(_Stopping):
    check = "deadline"


class LooksAtTheDeadlineOnce(_Late):
    def look(self, partition, execution, done):
        (replace(execution, deadline_ns=0) if done else execution).check()


class RoundsTheDeadlineDown(_Late):
    """It counts in whole seconds."""

    def look(self, partition, execution, done):
        replace(execution, deadline_ns=execution.deadline_ns // 10**9 * 10**9).check()


class WritesAfterGivingUp(_Late):
    """The late run stays in the device's queue, and ends before the next one starts."""

    def execute(self, partition, inputs, outputs, execution):
        for queued in vars(partition).pop("queued", ()):
            super().execute(partition, *queued, replace(execution, deadline_ns=0, signal=None))
        if 0 < execution.deadline_ns <= time.monotonic_ns():
            partition.queued = [([x.copy() for x in inputs], outputs)]
        super().execute(partition, inputs, outputs, execution)


class StoppedFirstRunSkipsSetUp(_Late):
    """It notes that the weights are packed before it packs them."""

    def execute(self, partition, inputs, outputs, execution):
        if not vars(partition).get("begun"):
            partition.begun = True
            replace(execution, signal=None).check()
            partition.packed = True
        super().execute(partition, inputs, outputs, execution)
        for output in outputs * (not vars(partition).get("packed")):
            output[...] = 0
