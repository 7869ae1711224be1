"""Background threads. They start when there is work, and end soon after it."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

Task = Callable[[], object]
LINGER_SECONDS = 1.0


@dataclass(eq=False)
class _Worker:
    task: Task | None
    bell: threading.Lock = field(default_factory=threading.Lock)


class _Own(threading.local):
    """Whether this thread wants the next task that it starts, and the one that it has kept."""

    keeps = False
    task: Task | None = None


class _Threads:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._own = _Own()

    def keeping_next(self, action: Task) -> None:
        """For a task that is about to end: its thread goes on to the first that `action` starts.

        A thread that woke while this one still ran could be queued on a busy core, and leave this
        one's idle.
        """
        self._own.keeps = True
        try:
            action()
        finally:
            self._own.keeps = False

    def pass_on(self) -> None:
        """Starts the kept task elsewhere, before this thread does what could wait for it."""
        if task := self._own.task:
            # With no thread to be had, it stays with this one.
            with suppress(RuntimeError):
                self.start(task)
                self._own.task = None

    def start(self, task: Task, linger: bool = True) -> None:
        """Runs `task`, which must not raise. A new thread awaits another only with `linger`."""
        if self._own.keeps:
            self._own.keeps, self._own.task = False, task
            return
        with self._lock:
            worker = self._idle.pop() if self._idle else None
            if worker:
                self._busy.add(worker)
                worker.task = task
                worker.bell.release()
                return
        worker = _Worker(task)
        worker.bell.acquire()
        self._busy.add(worker)
        try:
            # A driver that hangs must not keep the process alive.
            threading.Thread(None, self._serve, "nnhal", (worker, linger), daemon=True).start()
        except RuntimeError:
            self._busy.remove(worker)
            raise

    def _serve(self, worker: _Worker, linger: bool) -> None:
        while worker.task:
            worker.task()
            if self._own.task:
                worker.task, self._own.task = self._own.task, None
                continue
            with self._lock:
                worker.task = None
                self._busy.discard(worker)
                if not linger:
                    return
                self._idle.append(worker)
            if not worker.bell.acquire(timeout=LINGER_SECONDS):
                with self._lock:
                    if worker in self._idle:
                        self._idle.remove(worker)
                        return
                worker.bell.acquire()

    def drain(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while self._busy and time.monotonic() < end:
            time.sleep(0.001)


threads = _Threads()
os.register_at_fork(after_in_child=threads.reset)
