"""Repeats a brief run of one native partition, at little more than the cost of the C call."""

from time import monotonic_ns
from typing import Any

from numpy import empty, may_share_memory, ndarray

from nnhal.driver.access import Partition
from nnhal.driver.contract import Execution
from nnhal.driver.declarations import ffi
from nnhal.driver.native import NativeDriver
from nnhal.execution.plan import Plan
from nnhal.execution.steps import DeviceStep
from nnhal.graph.dims import Sizes
from nnhal.graph.types import Array
from nnhal.model.network import Network
from nnhal.scheduling.request import deadline_in, late

_address = ffi.from_buffer


class Shortcut:
    """For one set of shapes, on a device that nothing else uses at that moment.

    It gives None for whatever is unusual or wrong. The ordinary way then runs, or explains, it.
    A state is one more input and output, whose name is its position among the states.
    """

    def __init__(
        self,
        network: Network,
        plan: Plan,
        step: DeviceStep,
        partition: Partition,
        execution: Execution,
    ) -> None:
        driver, graph = step.device.driver, step.graph
        assert isinstance(driver, NativeDriver) and step.claim
        self._partition, self._scheduler = partition, step.claim.scheduler
        types = [*partition.input_types, *partition.output_types]
        self._execution, buffers, self._execute = driver.bound(
            partition.handle, types, len(graph.inputs), execution
        )
        self._deadline_ns = 0
        described = {
            value: (tensor.dtype, tensor.static_shape, buffer)
            for value, tensor, buffer in zip(
                graph.inputs + graph.outputs, types, buffers, strict=True
            )
        }
        states = range(len(network.states))
        self._inputs, self._outputs = (
            [(name, *described[value]) for name, value in zip(names, values, strict=True)]
            for names, values in (
                ([*network.input_names, *states], plan.graph.inputs),
                ([*network.output_names, *states], plan.graph.outputs),
            )
        )

    @classmethod
    def of(cls, network: Network, plan: Plan, sizes: Sizes, priority: int) -> "Shortcut | None":
        if len(plan.steps) != 1 or plan.shared_outputs():
            return None
        (step,) = plan.steps
        if not (
            isinstance(step, DeviceStep)
            and step.node_ns is None
            and step.claim
            and step.claim.interruptible
            and type(step.device.driver) is NativeDriver
            and set(step.graph.inputs) == set(plan.graph.inputs)
            and set(step.graph.outputs) == set(plan.graph.outputs)
        ):
            return None
        return cls(network, plan, step, step.partition(sizes), Execution(priority))

    def run_within(self, seconds: object, inputs: Any, outputs: Any) -> dict[str, Array] | None:
        """The driver gets the deadline too: a run that has been brief need not stay so."""
        deadline = deadline_in(seconds)
        if 0 < deadline <= monotonic_ns():
            return None
        results = self.run(inputs, outputs, deadline)
        if 0 < deadline <= monotonic_ns():
            raise late()
        return results

    def run(self, inputs: Any, outputs: Any, deadline_ns: int = 0) -> dict[str, Array] | None:
        scheduler = self._scheduler
        if scheduler.running or type(inputs) is not dict or len(inputs) != len(self._inputs):
            return None
        # The token also keeps other threads off the structs.
        token = scheduler.token
        try:
            # Unlike a call, this gives Ctrl-C no chance to come before the next `try`.
            del token[0]
        except IndexError:
            return None
        try:
            for name, dtype, shape, buffer in self._inputs:
                array = inputs[name]
                if type(array) is not ndarray or array.dtype != dtype or array.shape != shape:
                    return None
                if not array.flags.aligned:
                    return None
                # Refuses an array that is not contiguous.
                buffer.data = _address(array)
            results: dict[str, Array] = {}
            if outputs is None:
                for name, dtype, shape, buffer in self._outputs:
                    results[name] = array = empty(shape, dtype)
                    buffer.data = _address(array)
            elif not self._lend(inputs, outputs, results):
                return None
            if deadline_ns != self._deadline_ns:
                self._deadline_ns = self._execution.deadline_ns = deadline_ns
            return None if self._execute() else results
        except (KeyError, ValueError):
            return None
        finally:
            token.append(True)

    def _lend(self, inputs: dict[str, Array], outputs: Any, results: dict[str, Array]) -> bool:
        if type(outputs) is not dict or len(outputs) != len(self._outputs):
            return False
        others = [*inputs.values()]
        for name, dtype, shape, buffer in self._outputs:
            results[name] = array = outputs[name]
            if type(array) is not ndarray or array.dtype != dtype or array.shape != shape:
                return False
            if not array.flags.carray:
                return False
            for other in others:
                if may_share_memory(array, other):
                    return False
            others.append(array)
            buffer.data = _address(array)
        return True
