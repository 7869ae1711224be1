"""A graph on a device. Only its inputs and outputs cross to the host."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import nnhal
from nnhal import ops
from nnhal.driver import Array, Execution, Graph, memory_errors
from nnhal_opencl.allocation import Scratch, allocate
from nnhal_opencl.archive import Archive
from nnhal_opencl.capabilities import Capabilities
from nnhal_opencl.commands import nanoseconds
from nnhal_opencl.hardware import Hardware
from nnhal_opencl.library import opencl
from nnhal_opencl.plan import Memory
from nnhal_opencl.translation import translate
from nnhal_opencl.tuning import Tuner

# How many kernels a run that can be stopped is ahead of the device.
_LOOKAHEAD = 16
_ZERO = np.zeros(1, np.uint8)


@dataclass
class Context:
    """`weights` has the constants that are on the device. It and `scratch` serve all partitions."""

    hardware: Hardware
    capabilities: Capabilities
    fingerprint: str
    tuner: Tuner
    scratch: Scratch
    weights: dict[Hashable, Any] = field(default_factory=dict)


class Partition:
    def __init__(self, context: Context, graph: Graph) -> None:
        self._context, self._graph, self._hardware = context, graph, context.hardware
        plan = translate(context.capabilities, graph)
        self._inputs, self._outputs = (
            [plan[v] for v in side] for side in (graph.inputs, graph.outputs)
        )
        self._steps, self._fault = plan.steps, plan.fault
        kept = [*self._inputs, *self._outputs, plan.fault]
        self._allocation = allocate(self._hardware, context.weights, plan.steps, kept)
        if any(map(context.tuner.would_time, plan.steps)):
            # Timing gives up the lock between steps, so no run may have its buffers.
            self._tune(Scratch(self._hardware).bind(self._allocation))
        self._commands = [context.tuner.command(step) for step in plan.steps]
        self._can_fault = any(
            argument is plan.fault
            for step in plan.steps
            for argument in next(iter(step.variants.values())).arguments
        )

    def release(self) -> None:
        self._context.scratch.release(self._allocation)

    def _clear(self, buffer: Any) -> None:
        opencl().enqueue_fill_buffer(self._hardware.queue, buffer, _ZERO, 0, buffer.size)

    def _tune(self, buffers: dict[Memory, Any]) -> None:
        """Runs the graph on zeros, so that each step that is timed finds valid offsets."""
        tuner = self._context.tuner
        for memory in (*self._inputs, self._fault):
            self._clear(buffers[memory])
        for step in self._steps:
            if tuner.would_time(step):
                tuner.measure(step, buffers)
                continue
            command = tuner.command(step)
            with self._hardware.lock:
                command.enqueue(buffers)
        self._hardware.queue.finish()

    def export(self) -> bytes:
        known = self._context.tuner.choices
        choices = {s.problem: known[s.problem] for s in self._steps if s.problem in known}
        programs = dict.fromkeys(command.program for command in self._commands)
        binaries = {program: self._hardware.binary(program) for program in programs}
        return Archive(choices, binaries).packed(self._context.fingerprint)

    def execute(
        self, inputs: Sequence[Array], outputs: Sequence[Array], execution: Execution
    ) -> None:
        try:
            with memory_errors():
                self._run(inputs, outputs, execution)
        except MemoryError:
            self.release()
            raise

    def _run(self, inputs: Sequence[Array], outputs: Sequence[Array], execution: Execution) -> None:
        cl, queue = opencl(), self._hardware.queue
        fault = np.zeros(2, np.int64)
        results = [*zip(outputs, self._outputs, strict=True)]
        results += [(fault, self._fault)] * self._can_fault
        # A copy's event holds its array, and waits for the device when it is dropped.
        copies: list[Any] = []
        with self._hardware.lock:
            buffers = self._context.scratch.bind(self._allocation)
            for memory, array in zip(self._inputs, inputs, strict=True):
                if array.size:
                    copies.append(cl.enqueue_copy(queue, buffers[memory], array, is_blocking=False))
            if self._can_fault:
                self._clear(buffers[self._fault])
            events = self._launch(buffers, execution)
            for array, memory in results:
                if array.size:
                    copies.append(cl.enqueue_copy(queue, array, buffers[memory], is_blocking=False))
            queue.flush()
        if copies:
            cl.wait_for_events(copies)
        if fault[0]:
            raise self._error(int(fault[0]) - 1, int(fault[1]))
        if execution.timings_ns is not None:
            for step, event in zip(self._steps, events, strict=True):
                execution.timings_ns[step.node] += nanoseconds(event)

    def _launch(self, buffers: dict[Memory, Any], execution: Execution) -> list[Any]:
        events: list[Any] = []
        stoppable = execution.deadline_ns or execution.signal is not None
        for command in self._commands:
            if stoppable and len(events) % _LOOKAHEAD == 0:
                if len(events) > _LOOKAHEAD:
                    events[-_LOOKAHEAD].wait()
                execution.check()
            events.append(command.enqueue(buffers))
        return events

    def _error(self, index: int, value: int) -> nnhal.Error:
        node = self._graph.nodes[index]
        if isinstance(node.op, ops.Div | ops.Rem):
            return nnhal.InvalidArgumentError("integer division by zero", operation=index)
        shape = node.inputs[0].shape
        where = f"the shape {list(shape)}"
        if isinstance(node.op, ops.Gather | ops.GatherElements | ops.ScatterElements):
            where = f"an axis of size {shape[node.op.axis]}"
        message = f"index {value} is out of range for {where}"
        return nnhal.InvalidArgumentError(message, operation=index)
