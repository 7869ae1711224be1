"""A graph on a device. Only its inputs and outputs cross to the host."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import nnhal
from nnhal import ops
from nnhal.driver import Array, Execution, Graph
from nnhal_opencl.allocation import allocate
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
    """`weights` has the constants that are on the device, for all partitions of one model."""

    hardware: Hardware
    capabilities: Capabilities
    fingerprint: str
    tuner: Tuner
    weights: dict[Hashable, Any] = field(default_factory=dict)


class Partition:
    def __init__(self, context: Context, graph: Graph) -> None:
        self._context, self._graph, self._hardware = context, graph, context.hardware
        plan = translate(context.capabilities, graph)
        inputs, outputs = ([plan[v] for v in side] for side in (graph.inputs, graph.outputs))
        kept = [*inputs, *outputs, plan.fault]
        buffers = allocate(self._hardware, context.weights, plan.steps, kept)
        self._inputs, self._outputs = ([buffers[m] for m in side] for side in (inputs, outputs))
        self._steps, self._fault = plan.steps, buffers[plan.fault]
        if any(map(context.tuner.would_time, plan.steps)):
            self._tune(buffers)
        self._commands = [context.tuner.command(step, buffers) for step in plan.steps]
        self._can_fault = any(
            argument is plan.fault
            for step in plan.steps
            for argument in next(iter(step.variants.values())).arguments
        )

    def _clear(self, buffer: Any) -> None:
        opencl().enqueue_fill_buffer(self._hardware.queue, buffer, _ZERO, 0, buffer.size)

    def _tune(self, buffers: dict[Memory, Any]) -> None:
        """Runs the graph on zeros, so that each step that is timed finds valid offsets."""
        tuner = self._context.tuner
        for buffer in (*self._inputs, self._fault):
            self._clear(buffer)
        for step in self._steps:
            if tuner.would_time(step):
                tuner.measure(step, buffers)
                continue
            command = tuner.command(step, buffers)
            with self._hardware.lock:
                command.enqueue()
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
        cl, queue = opencl(), self._hardware.queue
        fault = np.zeros(2, np.int64)
        results = [*zip(outputs, self._outputs, strict=True)]
        results += [(fault, self._fault)] * self._can_fault
        # A copy's event holds its array, and waits for the device when it is dropped.
        copies: list[Any] = []
        with self._hardware.lock:
            for buffer, array in zip(self._inputs, inputs, strict=True):
                if array.size:
                    copies.append(cl.enqueue_copy(queue, buffer, array, is_blocking=False))
            if self._can_fault:
                self._clear(self._fault)
            events = self._launch(execution)
            for array, buffer in results:
                if array.size:
                    copies.append(cl.enqueue_copy(queue, array, buffer, is_blocking=False))
            queue.flush()
        if copies:
            cl.wait_for_events(copies)
        if fault[0]:
            raise self._error(int(fault[0]) - 1, int(fault[1]))
        if execution.timings_ns is not None:
            for step, event in zip(self._steps, events, strict=True):
                execution.timings_ns[step.node] += nanoseconds(event)

    def _launch(self, execution: Execution) -> list[Any]:
        events: list[Any] = []
        stoppable = execution.deadline_ns or execution.signal is not None
        for command in self._commands:
            if stoppable and len(events) % _LOOKAHEAD == 0:
                if len(events) > _LOOKAHEAD:
                    events[-_LOOKAHEAD].wait()
                execution.check()
            events.append(command.enqueue())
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
