"""A request that runs on another thread, as a future."""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any, TypeVar

from nnhal.errors import DriverError
from nnhal.scheduling.alarms import Alarm, alarms
from nnhal.scheduling.request import Request, late
from nnhal.scheduling.scheduler import LOCK, Claim
from nnhal.scheduling.threads import threads

_Result = TypeVar("_Result")
_EXIT_SECONDS = 2.0
_jobs: weakref.WeakSet[Job[Any]] = weakref.WeakSet()


class Job(Future[_Result]):
    """`work` must settle `request` before it changes anything that lasts.

    A plain future cannot be cancelled once it runs, so this one stays pending until it is done.
    It is never done while a driver may still write to the caller's buffers.
    """

    def __init__(self, request: Request, work: Callable[[], _Result], interruptible: bool) -> None:
        super().__init__()
        self._request, self._interruptible = request, interruptible
        self._work: Callable[[], _Result] | None = work
        self._started = False
        self._working = threading.RLock()
        self._alarm: Alarm | None = None
        with LOCK:
            _jobs.add(self)

    def submit(self, line: Claim, device: Claim | None) -> None:
        if not self._request.seconds_left:
            self._expire()
        elif deadline := self._request.execution.deadline_ns:
            self._alarm = alarms.set(deadline, self._expire)
        with LOCK:
            if not self._request.stopped:
                self._request.queue(line, device, self._start)

    def attend(self) -> _Result:
        """Runs it now. The calling thread only waits, so it is free for Ctrl-C and the deadline."""
        timed = bool(self._request.execution.deadline_ns)
        # A future waits on a condition, which Ctrl-C can leave broken.
        ended = threading.Lock()
        ended.acquire()
        self.add_done_callback(lambda _: ended.release())
        try:
            self._start(linger=timed)
            if not ended.acquire(timeout=self._request.seconds_left if timed else -1):
                self._expire()
                ended.acquire()
        except BaseException:
            self._abort()
            raise
        try:
            return self.result()
        finally:
            # The error's traceback has this frame, and a cycle would keep the model's memory.
            del self

    def running(self) -> bool:
        return self._started and not self.done()

    def cancel(self) -> bool:
        with LOCK:
            if self._request.lent and not self._interruptible:
                return self.cancelled()
            stopped = self._request.stop()
        return self._withdraw() if stopped else self.cancelled()

    def add_done_callback(self, fn: Callable[[Future[_Result]], object]) -> None:
        def call(future: Future[_Result]) -> None:
            threads.pass_on()
            fn(future)

        super().add_done_callback(call)

    def __await__(self) -> Generator[Any, None, _Result]:
        import asyncio

        return asyncio.wrap_future(self).__await__()

    def _keep_in(self, pending: set[object]) -> None:
        """Until it is done."""
        pending.add(self)
        super().add_done_callback(pending.discard)

    def _abort(self) -> None:
        if self._request.stop():
            self._withdraw()

    def _withdraw(self) -> bool:
        if self._request.lent:
            with self._working:
                pass
        self._let_go()
        super().cancel()
        # Only this tells `wait` and `as_completed`.
        return not self.set_running_or_notify_cancel()

    def _expire(self) -> None:
        with LOCK:
            stopped = not self._request.lent and self._request.stop()
        if stopped:
            self._let_go()
            self.set_exception(late())

    def _let_go(self) -> None:
        self._work = None
        if self._alarm:
            alarms.clear(self._alarm)

    def _start(self, linger: bool = True) -> None:
        try:
            threads.start(self._run, linger)
        except RuntimeError as error:
            self._fail(DriverError(f"there is no thread to run the call on: {error}"))

    def _run(self) -> None:
        self._started = True
        try:
            with self._working:
                result = self._result_of_work()
        except BaseException as error:
            self._fail(error)
            del self
        else:
            threads.keeping_next(self._request.finish)
            self._let_go()
            self.set_result(result)

    def _result_of_work(self) -> _Result:
        work = self._work
        # This frame is in an error's traceback, and the error in `self`.
        del self
        if work is None:
            raise late()
        return work()

    def _fail(self, error: BaseException) -> None:
        with LOCK:
            self._request.settled = ours = not self._request.stopped
            self._request.finish()
        if ours:
            self._let_go()
            self.set_exception(error)
        del self, error


@atexit.register
def _stop_all() -> None:
    """A vendor's library may crash if the process ends under one of its calls."""
    with LOCK:
        jobs = list(_jobs)
    for job in jobs:
        job.cancel()
    threads.drain(_EXIT_SECONDS)


os.register_at_fork(after_in_child=_jobs.clear)
