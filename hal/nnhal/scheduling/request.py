"""One call on its way through the schedulers."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar

import numpy as np

from nnhal.driver.contract import Execution, Signal
from nnhal.errors import DeadlineExceededError, InvalidArgumentError
from nnhal.scheduling.flag import new_flag
from nnhal.scheduling.scheduler import LOCK, Claim, Scheduler, Turn

# Some years, which is less than a lock can wait.
_NEVER_SECONDS = 1e8
_NUMBERS = (float, int, np.floating, np.integer)
# The signal of a place in a line, where all are equals.
_UNHEARD = np.zeros(1, np.int32)
# The request that this thread works on. A driver or a custom operator may call a model in turn.
serving: ContextVar[Request | None] = ContextVar("serving", default=None)


def deadline_in(seconds: object) -> int:
    """The time on `time.monotonic_ns`, or 0 for none."""
    if seconds is None:
        return 0
    if not isinstance(seconds, _NUMBERS) or isinstance(seconds, bool) or seconds != seconds:
        raise InvalidArgumentError(f"`deadline` must be seconds from now, not {seconds!r:.80}")
    number = seconds if isinstance(seconds, int) else float(seconds)
    return time.monotonic_ns() + int(max(number, 0) * 1e9) if number < _NEVER_SECONDS else 0


def _nothing() -> None:
    return None


class Request:
    """It holds at most a place in its model's line, and a turn at one device.

    It ends one way only: `settle` makes its outcome final, unless `stop` came first. `lent` says
    that it is writing to the caller's buffers.
    """

    def __init__(self, priority: int = 0, deadline_ns: int = 0) -> None:
        self._signal = new_flag()
        self.execution = Execution(priority, deadline_ns, self._signal)
        self.stopped = self.settled = self.lent = self._stepped = False
        self._place: Turn | None = None
        self._turn: Turn | None = None
        self._bell: threading.Lock | None = None
        self._outer = serving.get()

    @property
    def seconds_left(self) -> float:
        deadline = self.execution.deadline_ns
        return max(deadline - time.monotonic_ns(), 0) / 1e9 if deadline else math.inf

    def check(self) -> None:
        if self.stopped or self.execution.deadline_ns:
            self.execution.check()

    def queue(self, line: Claim, device: Claim | None, start: Callable[[], object]) -> None:
        """Calls `start` once the request has both, so that no thread has to wait for them."""

        def go_on() -> None:
            if device is None:
                start()
            else:
                self._turn = Turn(device, self.execution.priority, self._signal, start)
                self._enter(self._turn)

        with LOCK:
            self._place = Turn(line, 0, _UNHEARD, go_on)
            line.scheduler.enter(self._place)

    def line_up(self, line: Claim) -> None:
        with LOCK:
            if self._held_outside(line.scheduler):
                raise InvalidArgumentError(
                    "a model with state was used from inside its own run, and would wait for "
                    "itself; use an instance() of it there"
                )
            self._place = place = Turn(line, 0, _UNHEARD, _nothing)
            line.scheduler.enter(place)
        if not place.granted:
            self._wait(place)

    def occupy(self, device: Claim) -> None:
        """Waits for a turn before a step, unless the last step's turn still holds."""
        scheduler = device.scheduler
        with LOCK:
            self.check()
            held, stepped, self._stepped = self._turn, self._stepped, True
            if held:
                same = held.claim.scheduler is scheduler
                if same and not (stepped and scheduler.outstayed(held)):
                    return
                self._signal[0] = Signal.NONE
            try:
                self._turn = turn = Turn(device, self.execution.priority, self._signal, _nothing)
                self._enter(turn)
            finally:
                # Only now, or a less urgent request would slip in between the two.
                if held:
                    self._leave(held)
        if not turn.granted:
            self._wait(turn)

    def _enter(self, turn: Turn) -> None:
        scheduler = turn.claim.scheduler
        if self._outer and (held := self._held_outside(scheduler)):
            turn.priority = held.priority
            scheduler.admit(turn)
        elif self._outer and self._outer._turn:
            # To wait for one device while holding another could close a circle.
            scheduler.admit(turn)
        else:
            scheduler.enter(turn)

    def _held_outside(self, scheduler: Scheduler) -> Turn | None:
        """The turn of a request from inside which this one was made, and which may wait for it."""
        if not (outer := self._outer):
            return None
        for turn in (outer._turn, outer._place):
            if turn in scheduler.running:
                return turn
        return outer._held_outside(scheduler)

    def _wait(self, turn: Turn) -> None:
        bell = self._bell = threading.Lock()
        bell.acquire()
        turn.wake = self._ring
        while not turn.granted:
            self.check()
            bell.acquire(timeout=min(self.seconds_left, _NEVER_SECONDS))

    def _ring(self) -> None:
        if self._bell:
            with suppress(RuntimeError):
                self._bell.release()

    def lend(self) -> None:
        with LOCK:
            self.check()
            self.lent = True

    def take_back(self) -> None:
        """While it writes to no buffer, a deadline or a cancellation need not wait for it."""
        with LOCK:
            self.lent = False
            self.check()

    def settle(self) -> None:
        with LOCK:
            self.check()
            self.settled = True

    def stop(self) -> bool:
        """False if it is too late. Whatever still runs no longer holds up others."""
        with LOCK:
            if self.stopped or self.settled:
                return False
            self._signal[0] = Signal.CANCEL
            self.stopped = True
            if self._turn and self._turn.granted:
                self._turn.claim.scheduler.review()
                if self._place:
                    self._leave(self._place)
            else:
                self.finish()
            self._ring()
            return True

    def finish(self) -> None:
        """Gives back all that it holds. It may be repeated."""
        with LOCK:
            if self._turn:
                self._leave(self._turn)
            if self._place:
                self._leave(self._place)
            self._turn = self._place = None

    @staticmethod
    def _leave(turn: Turn) -> None:
        turn.claim.scheduler.leave(turn)
        turn.wake = _nothing


def late() -> DeadlineExceededError:
    return DeadlineExceededError("the deadline has passed")
