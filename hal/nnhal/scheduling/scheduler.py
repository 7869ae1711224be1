"""Gives out turns at something that requests share: a device, or a model's state."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

from nnhal.driver.contract import Signal
from nnhal.graph.types import Array

# Guards every scheduler and request. Waking one turn may queue another, so it is re-entrant.
LOCK = threading.RLock()

# A turn goes before more urgent ones once they have passed it this often, and for this long.
_MOST_PASSES, _PATIENCE_SECONDS = 16, 0.3
# After this long, a request of several steps lets others in between two of them.
_SLICE_SECONDS = 0.25
# A driver may go on with a stopped request. Only so many are left to run beside new ones.
_MOST_ABANDONED = 4
_FULL = 1 + 1e-9

_schedulers: weakref.WeakSet[Scheduler] = weakref.WeakSet()
_of_devices: dict[str, Scheduler] = {}


@dataclass(frozen=True)
class Claim:
    """What a model's requests need: a `share`, up to 1, of what `scheduler` gives out."""

    scheduler: Scheduler
    share: float = 1.0
    interruptible: bool = False


class Turn:
    """One request's place. `wake` is called, with the lock held, when it is granted."""

    __slots__ = ("claim", "granted", "passes", "priority", "signal", "since", "starved", "wake")

    def __init__(
        self, claim: Claim, priority: int, signal: Array, wake: Callable[[], object]
    ) -> None:
        self.claim, self.priority, self.signal, self.wake = claim, priority, signal, wake
        self.granted = self.starved = False
        self.passes = 0
        # When it was first passed, then when it was granted.
        self.since = 0.0

    @property
    def abandoned(self) -> bool:
        return bool(self.signal.item() == Signal.CANCEL)


class Scheduler:
    """Serves by priority, then in order of arrival. Its methods need `LOCK`.

    An interruptible turn is no obstacle to a more urgent one: both run, and it is asked to yield.
    """

    def __init__(self) -> None:
        self.reset()
        _schedulers.add(self)

    def reset(self) -> None:
        self.running: list[Turn] = []
        self._waiting: dict[int, OrderedDict[Turn, None]] = {}
        # Whoever takes this token may do one brief run without a turn, while none is running.
        self.token = [True]

    def enter(self, turn: Turn) -> None:
        if self.running or self._waiting:
            self._waiting.setdefault(turn.priority, OrderedDict())[turn] = None
            self.review()
        else:
            self._grant(turn)

    def admit(self, turn: Turn) -> None:
        """Grants it at once, whether there is room or not."""
        self._grant(turn)
        self.review()

    def leave(self, turn: Turn) -> None:
        """Ends a turn, granted or not. It may be repeated, as after a KeyboardInterrupt."""
        if turn in self.running:
            self.running.remove(turn)
        if self.running or self._waiting:
            self._dequeue(turn)
            self.review()

    def outstayed(self, turn: Turn) -> bool:
        """Whether a request that is between two steps should queue again."""
        if not self._waiting:
            return False
        if time.monotonic() - turn.since > _SLICE_SECONDS:
            return True
        return not (turn.starved or turn.claim.interruptible) and max(self._waiting) > turn.priority

    def review(self) -> None:
        """Grants what there is room for, and tells the running turns whether to yield."""
        while turn := self._next():
            self._dequeue(turn)
            for priority, queue in self._waiting.items():
                if priority < turn.priority:
                    passed = next(iter(queue))
                    passed.since = passed.since or time.monotonic()
                    passed.passes += 1
            self._grant(turn)
        live = [turn for turn in self.running if not turn.abandoned]
        top = max([*self._waiting, *(turn.priority for turn in live)], default=0)
        for turn in live:
            turn.signal[0] = turn.priority < top and not turn.starved and Signal.YIELD.value

    def _grant(self, turn: Turn) -> None:
        self.running.append(turn)
        turn.granted, turn.since = True, time.monotonic()
        turn.wake()

    def _dequeue(self, turn: Turn) -> None:
        if (queue := self._waiting.get(turn.priority)) is not None:
            queue.pop(turn, None)
            if not queue:
                del self._waiting[turn.priority]

    def _next(self) -> Turn | None:
        heads = [next(iter(queue)) for queue in self._waiting.values() if queue]
        for turn in heads:
            if turn.passes >= _MOST_PASSES and not turn.claim.interruptible:
                turn.starved = time.monotonic() - turn.since > _PATIENCE_SECONDS
        heads.sort(key=lambda turn: (turn.starved, turn.priority), reverse=True)
        for rank, turn in enumerate(heads):
            if (rank == 0 or turn.claim.interruptible) and self._fits(turn):
                return turn
        return None

    def _fits(self, turn: Turn) -> bool:
        live = [other for other in self.running if not other.abandoned]
        if len(self.running) - len(live) >= _MOST_ABANDONED:
            live = self.running
        used = sum(other.claim.share for other in live if _compete(turn, other))
        return used + turn.claim.share <= _FULL


def _compete(a: Turn, b: Turn) -> bool:
    lower = a if a.priority < b.priority else b
    return a.priority == b.priority or not lower.claim.interruptible


def scheduler_of(device: str) -> Scheduler:
    """The one that all of this process's models share."""
    with LOCK:
        if device not in _of_devices:
            _of_devices[device] = Scheduler()
        return _of_devices[device]


def _after_fork() -> None:
    # The turns belong to threads that only the parent has.
    for scheduler in _schedulers:
        scheduler.reset()
    LOCK.release()


os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=_after_fork)
