"""One call on its way through the schedulers."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from nnhal.driver.contract import Execution, Signal
from nnhal.errors import DeadlineExceededError, InvalidArgumentError
from nnhal.scheduling.flag import new_flag
from nnhal.scheduling.scheduler import LOCK, Claim, Turn

# Some years, which is less than a lock can wait.
_NEVER_SECONDS = 1e8
_NUMBERS = (float, int, np.floating, np.integer)
# The signal of a place in a line, where all are equals.
_UNHEARD = np.zeros(1, np.int32)


def deadline_in(seconds: object) -> int:
    """The time on `time.monotonic_ns`, or 0 for none."""
    if seconds is None:
        return 0
    if not isinstance(seconds, _NUMBERS) or isinstance(seconds, bool) or seconds != seconds:
        raise InvalidArgumentError(f"`deadline` must be seconds from now, not {seconds!r:.80}")
    if not seconds < _NEVER_SECONDS:
        return 0
    return time.monotonic_ns() + (0 if seconds <= 0 else int(float(seconds) * 1e9))


def _nothing() -> None:
    return None


class Request:
    """It holds at most a place in its model's line, and a turn at one device.

    It ends one way only: `settle` makes its outcome final, unless `stop` came first. `lent` says
    that it has begun to write to the caller's buffers.
    """

    def __init__(self, priority: int = 0, deadline_ns: int = 0) -> None:
        self._signal = new_flag()
        self.execution = Execution(priority, deadline_ns, self._signal)
        self.stopped = self.settled = self.lent = self._stepped = False
        self._place: Turn | None = None
        self._turn: Turn | None = None
        self._bell: threading.Lock | None = None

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
                device.scheduler.enter(self._turn)

        with LOCK:
            self._place = Turn(line, 0, _UNHEARD, go_on)
            line.scheduler.enter(self._place)

    def line_up(self, line: Claim) -> None:
        with LOCK:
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
                scheduler.enter(turn)
            finally:
                # Only now, or a less urgent request would slip in between the two.
                if held:
                    self._leave(held)
        if not turn.granted:
            self._wait(turn)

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
