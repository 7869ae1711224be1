"""Calls functions at their deadlines, on behalf of requests that nobody waits for."""

import heapq
import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

from nnhal.scheduling.threads import LINGER_SECONDS, Task, threads


@dataclass(order=True)
class Alarm:
    time_ns: int
    task: Task | None = field(compare=False)


class _Alarms:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._heap: list[Alarm] = []
        self._cleared = 0
        self._watched = False

    def set(self, time_ns: int, task: Task) -> Alarm:
        alarm = Alarm(time_ns, task)
        with self._changed:
            if not self._watched:
                threading.Thread(None, self._watch, "nnhal alarms", daemon=True).start()
                self._watched = True
            heapq.heappush(self._heap, alarm)
            if self._heap[0] is alarm:
                self._changed.notify()
        return alarm

    def clear(self, alarm: Alarm) -> None:
        with self._changed:
            alarm.task = None
            self._cleared += 1
            if 2 * self._cleared > len(self._heap):
                self._heap, self._cleared = sorted(a for a in self._heap if a.task), 0
                if not self._heap:
                    self._changed.notify()

    def _watch(self) -> None:
        with self._changed:
            while self._heap or self._changed.wait(LINGER_SECONDS) or self._heap:
                if self._heap:
                    self._ring_or_wait()
            self._watched = False

    def _ring_or_wait(self) -> None:
        if (left := self._heap[0].time_ns - time.monotonic_ns()) > 0:
            self._changed.wait(left / 1e9)
        elif task := heapq.heappop(self._heap).task:
            # A task runs a future's callbacks, which must not delay other alarms. Without a thread
            # for it, the request still meets its deadline at its next step.
            with suppress(RuntimeError):
                threads.start(task)


alarms = _Alarms()
os.register_at_fork(after_in_child=alarms.reset)
