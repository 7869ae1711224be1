"""Keeps one model's worker going: starts it, and after its end makes again what it held."""

from __future__ import annotations

import itertools
import math
import os
import sys
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

from nnhal.driver.contract import Execution, current_execution
from nnhal.driver.isolation.process import TICK_SECONDS, WorkerLost
from nnhal.driver.isolation.protocol import RemoteCall
from nnhal.driver.isolation.worker import Worker
from nnhal.errors import DriverError, UnsupportedError
from nnhal.forks import reset_in_child

_Result = TypeVar("_Result")
# How often a request is tried, where the ends of its workers were not its fault.
ATTEMPTS = 5
# What an interpreter may take to start, however short the limit for drivers is.
_START_SECONDS = 60.0
_LEAST_ABANDONED_SECONDS = 1.0
_STARTED = 0
_numbers = itertools.count(_STARTED + 1)
_UNLIMITED = Execution()


class Resource(ABC):
    """Something in the worker, with all that it takes to make it again in the next one."""

    def __init__(self, parent: Resource | None) -> None:
        self.parent, self.number = parent, next(_numbers)
        self.released = False

    @abstractmethod
    def create(self, task: Task) -> None:
        """Makes it in a worker that holds its parent."""


class Task:
    """Calls other than executions. They go on when their caller has to leave.

    So a deadline that is shorter than a restart, or than preparing, does not keep that from ending.
    """

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self.worker: Worker
        self.abandoned = False

    def ask(self, request: RemoteCall, kind: Any = None, extra_seconds: float = 0) -> Any:
        """The answer, a `kind`."""
        supervisor, worker = self._supervisor, self.worker

        def exhausted(waited: float) -> bool:
            limit = min(
                supervisor.timeout, supervisor.abandoned_timeout if self.abandoned else math.inf
            )
            return waited > limit + extra_seconds

        connection, start = worker.borrow(), time.monotonic()
        worker.call(connection, request)
        try:
            reply = worker.wait(connection, exhausted)
        finally:
            supervisor.abandoned_timeout = max(
                supervisor.abandoned_timeout, 2 * (time.monotonic() - start)
            )
        worker.give_back(connection)
        return worker.result(connection, reply, kind)

    def restore(self, resource: Resource | None) -> None:
        if resource is None:
            if _STARTED not in self.worker.holds:
                self.ask(RemoteCall("start"), extra_seconds=_START_SECONDS)
                self.worker.holds.add(_STARTED)
        elif resource.number not in self.worker.holds:
            self.restore(resource.parent)
            resource.create(self)
            self.adopt(resource)

    def adopt(self, resource: Resource) -> None:
        """Notes that the worker has made it."""
        self.worker.holds.add(resource.number)
        if resource.released:
            self.worker.release(resource.number)


class Supervisor:
    """A driver may take `timeout` seconds for a call. The worker ends with this object.

    `abandoned_timeout` limits a call whose caller has left: twice the longest one so far.
    """

    def __init__(self, timeout: float) -> None:
        if sys.platform != "linux":
            raise UnsupportedError('isolation="process" needs Linux; leave the option out')
        self.timeout, self.abandoned_timeout = timeout, _LEAST_ABANDONED_SECONDS
        self._path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
        self._stop: Callable[[], object] = lambda: None
        self.after_fork()
        reset_in_child(self, "supervisors")

    def after_fork(self) -> None:
        self._worker: Worker | None = None
        self._lock = threading.Lock()
        self._abandoned: set[threading.Event] = set()

    def release(self, resource: Resource) -> None:
        resource.released = True
        if worker := self._worker:
            worker.release(resource.number)

    def rest(self) -> None:
        """Ends the worker now, unless a call is using it."""
        if self._lock.acquire(blocking=False):
            try:
                if self._worker and self._worker.idle:
                    self._stop()
            finally:
                self._lock.release()

    def holding(self, resource: Resource, execution: Execution) -> Worker:
        """A worker that has `resource`, and that no late execution keeps busy."""
        worker = self._worker
        if worker and worker.overdue:
            _wait_for_all(worker.overdue, execution)
        if worker and worker.alive and resource.number in worker.holds:
            return worker
        return self.run(resource, lambda task: task.worker, execution)

    def ask(self, needed: Resource | None, request: RemoteCall, kind: Any) -> Any:
        return self.run(needed, lambda task: task.ask(request, kind), current_execution())

    def run(
        self, needed: Resource | None, job: Callable[[Task], _Result], execution: Execution
    ) -> _Result:
        """Does `job` in a worker that has `needed`. `execution` limits only the wait for it."""
        # Late callers must not pile up tasks.
        _wait_for_all(self._abandoned, execution)
        task, done, abandoned = Task(self), threading.Event(), self._abandoned
        results: list[_Result] = []
        errors: list[BaseException] = []

        def work() -> None:
            try:
                results.append(self._attempt(task, needed, job))
            except BaseException as error:
                errors.append(error.with_traceback(None))
            done.set()
            abandoned.discard(done)

        thread = threading.Thread(target=work, name="nnhal-task", daemon=True)
        thread.start()
        try:
            _wait(done, execution)
        except BaseException:
            task.abandoned = True
            abandoned.add(done)
            if done.is_set():
                abandoned.discard(done)
            raise
        thread.join()
        if errors:
            raise errors.pop()
        return results.pop()

    def _attempt(
        self, task: Task, needed: Resource | None, job: Callable[[Task], _Result]
    ) -> _Result:
        with self._lock:
            for _ in range(ATTEMPTS):
                task.worker = self._living()
                try:
                    task.restore(needed)
                    return job(task)
                except WorkerLost as lost:
                    message = lost.message
                    # A failure to prepare costs the model its device, which a kill does not earn.
                    if not (lost.blameless or lost.from_outside):
                        break
        raise DriverError(message)

    def _living(self) -> Worker:
        if self._worker:
            _wait_for_all(self._worker.overdue, _UNLIMITED)
            if self._worker.alive:
                return self._worker
        self._stop()
        self._worker = Worker(next(_numbers), self._path)
        self._stop = weakref.finalize(self, self._worker.stop)
        return self._worker


def pause(execution: Execution) -> float:
    """How long to wait before the next look at `execution`."""
    if not execution.deadline_ns:
        return TICK_SECONDS
    return min(TICK_SECONDS, max((execution.deadline_ns - time.monotonic_ns()) / 1e9, 0))


def _wait(event: threading.Event, execution: Execution) -> None:
    while not event.wait(pause(execution)):
        execution.check()


def _wait_for_all(events: set[threading.Event], execution: Execution) -> None:
    for event in events.copy():
        _wait(event, execution)
