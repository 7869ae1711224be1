"""A driver that passes each call to the real one in a worker."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import _nnhal
from nnhal.driver import registry
from nnhal.driver.contract import (
    DeviceInfo,
    Driver,
    Execution,
    Settings,
    Signal,
    Traits,
    current_execution,
)
from nnhal.driver.identity import code_digest
from nnhal.driver.isolation import graphs
from nnhal.driver.isolation.process import TICK_SECONDS, WorkerLost
from nnhal.driver.isolation.protocol import Checked, RemoteCall
from nnhal.driver.isolation.resources import (
    CheckedOptions,
    RemoteContext,
    RemoteDevice,
    RemotePartition,
    for_worker,
    pickled_drivers,
)
from nnhal.driver.isolation.supervisor import ATTEMPTS, Resource, Supervisor, Task, pause
from nnhal.driver.isolation.worker import Connection, Worker
from nnhal.errors import DeadlineExceededError, DeviceUnavailableError, DriverError
from nnhal.graph.cached import cached_property
from nnhal.graph.nodes import Graph
from nnhal.graph.sizing import SizedGraph
from nnhal.graph.types import Array

# What a late or cancelled execution gets to end in, unless the one before it took longer.
_GRACE_SECONDS = 0.25
_MOST_CRASHES = 3


class KeepsCrashing(DriverError):
    """Executions have ended several workers in a row, so another device should take over."""

    _status = DeviceUnavailableError._status


class IsolatedDriver(Driver):
    """Stands for the driver of the device `name`, which is its only one."""

    def __init__(self, supervisor: Supervisor, name: str) -> None:
        self._supervisor, self._device = supervisor, RemoteDevice(name)
        supervisor.run(self._device, lambda task: None, current_execution())
        self.info = info = self._device.opened.info
        self.name, self.version = info.driver, info.version
        self.feature_level, self.library = info.feature_level, info.library
        self._crashed: set[int] = set()

    def _ask(self, about: Resource, kind: Any, method: str, *arguments: Any) -> Any:
        return self._supervisor.ask(about, RemoteCall(method, (about.number, *arguments)), kind)

    @cached_property
    def digest(self) -> str:
        # A worker has no file for a class from the main script.
        if driver := registry.registered().get(self.name):
            return code_digest(driver)
        return str(self._ask(self._device, str, "digest"))

    def checked_options(
        self, own: Mapping[str, Any], others: Mapping[str, Mapping[str, Any]]
    ) -> dict[str, Any]:
        # An option may name a driver that is registered only here.
        if found := pickled_drivers(value for value in own.values() if isinstance(value, str)):
            self._device.drivers |= found
            self._supervisor.ask(self._device, RemoteCall("register", (found,)), None)
        return CheckedOptions(self._ask(self._device, Checked, "checked_options", own, others))

    def offers(self, function: str) -> bool:
        return function in self._device.opened.offers

    def devices(self) -> Sequence[DeviceInfo]:
        return [DeviceInfo(self.info.name.partition(":")[2], self.info.kind, self.info.description)]

    def traits(self, device: int, settings: Settings) -> Traits:
        traits: Traits = self._ask(self._device, Traits, "traits", for_worker(settings))
        # The driver gets the worker's buffers.
        return replace(traits, alignment=0, padding=0)

    def support(self, device: int, settings: Settings, graph: Graph) -> Sequence[str | None]:
        template, sizes = (
            (graph.template, graph.sizes) if type(graph) is SizedGraph else (graph, {})
        )
        arguments = self._device.number, for_worker(settings), dict(sizes)
        request = RemoteCall("support", arguments, graphs.pack(template)[0])
        return list(self._supervisor.ask(self._device, request, list[str | None]))

    def _create(self, resource: Resource) -> None:
        """A caller that is late leaves it to be finished, and learns so when it executes."""
        execution = current_execution()
        try:
            self._supervisor.run(resource, lambda task: None, execution)
        except BaseException as error:
            if not (isinstance(error, DeadlineExceededError) and _is_over(execution)):
                self._supervisor.release(resource)
                raise

    def create_context(self, device: int, settings: Settings) -> RemoteContext:
        self._create(context := RemoteContext(self._device, settings))
        return context

    def release_context(self, context: RemoteContext) -> None:
        for resource in (*context.graphs.values(), context):
            self._supervisor.release(resource)
        context.graphs.clear()

    def prepare(self, context: RemoteContext, graph: Graph) -> RemotePartition:
        self._create(partition := RemotePartition(context, graph))
        return partition

    def import_partition(
        self, context: RemoteContext, graph: Graph, data: Array
    ) -> RemotePartition | None:
        partition = RemotePartition(context, graph, data)

        def load(task: Task) -> RemotePartition | None:
            if not partition.load(task):
                return None
            task.adopt(partition)
            return partition

        try:
            return self._supervisor.run(partition.parent, load, current_execution())
        except BaseException:
            self._supervisor.release(partition)
            raise

    def release_partition(self, partition: RemotePartition) -> None:
        self._supervisor.release(partition)

    def export_partition(self, partition: RemotePartition) -> bytes | None:
        data: bytes | None = self._ask(partition, bytes | None, "export_partition")
        return data

    def export_tuning(self, context: RemoteContext) -> bytes | None:
        data: bytes | None = self._ask(context, bytes | None, "export_tuning")
        return data

    def execute(
        self,
        partition: RemotePartition,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        execution: Execution,
    ) -> None:
        for _ in range(ATTEMPTS):
            execution.check()
            worker = self._supervisor.holding(partition, execution)
            try:
                self._execute(worker, partition, inputs, outputs, execution)
            except WorkerLost as lost:
                message = lost.message
                if not lost.blameless:
                    self._crashed.update([worker.number] * (not lost.from_outside))
                    break
            else:
                self._crashed.clear()
                return
        raise (KeepsCrashing if len(self._crashed) >= _MOST_CRASHES else DriverError)(message)

    def _execute(
        self,
        worker: Worker,
        partition: RemotePartition,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        execution: Execution,
    ) -> None:
        connection, timed = worker.borrow(), execution.timings_ns is not None
        connection.reserve(partition.layout.size)
        signal, *tensors, timings = partition.layout.views(connection.arena)
        for shared, given in zip(tensors, inputs, strict=False):
            shared[...] = given
        if timed:
            timings[:] = 0
        start = time.monotonic()
        arguments = (partition.number, execution.priority, execution.deadline_ns, timed)
        try:
            with _following(signal):
                worker.call(connection, RemoteCall("execute", arguments))
                reply = self._reply(worker, connection, signal, execution)
        except (WorkerLost, OSError):
            raise
        except BaseException:
            # The driver has only the connection's memory, so the caller need not wait for it.
            signal[0] = Signal.CANCEL
            worker.abandon(connection, max(_GRACE_SECONDS, 2 * partition.seconds))
            raise
        try:
            worker.result(connection, reply, None)
            partition.seconds = time.monotonic() - start
            for wanted, shared in zip(outputs, tensors[len(inputs) :], strict=True):
                wanted[...] = shared
            if execution.timings_ns is not None:
                execution.timings_ns[:] = timings
        finally:
            worker.give_back(connection)

    def _reply(
        self, worker: Worker, connection: Connection, signal: Array, execution: Execution
    ) -> list[memoryview]:
        """Time spent yielding does not count toward the limit."""
        waited = 0.0
        while (reply := worker.receive(connection, pause(execution))) is None:
            execution.check()
            waited += TICK_SECONDS * (signal.item() != Signal.YIELD)
            if waited > self._supervisor.timeout:
                raise worker.hung(connection, waited)
        return reply


@contextmanager
def _following(signal: Array) -> Iterator[None]:
    """The executor writes its call's signal to the worker's too, so that nothing here polls it."""
    try:
        _nnhal.mirror_signal(signal)
        yield
    finally:
        _nnhal.mirror_signal(None)


def _is_over(execution: Execution) -> bool:
    with suppress(DeadlineExceededError):
        execution.check()
        return False
    return True


code_digest.register(IsolatedDriver, lambda driver: driver.digest)
