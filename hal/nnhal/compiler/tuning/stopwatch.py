"""Times candidates against each other within a budget."""

import time
from collections.abc import Callable, Sequence

_BLOCK_SECONDS = 0.01
# A device's threads may spin for a while after a run, and would slow the next device.
_PAUSE_SECONDS = 0.05


class Stopwatch:
    def __init__(self, budget: float, show: Callable[[str], None]) -> None:
        self._end, self._show = time.monotonic() + budget, show

    @property
    def left(self) -> float:
        return max(self._end - time.monotonic(), 0)

    def announce(self, activity: str) -> None:
        self._show(f"{activity}, {self.left:.0f} s left")

    def fastest(self, run: Callable[[], object], seconds: float = _BLOCK_SECONDS) -> float:
        """The best of a few runs, in seconds: noise only ever adds time."""
        best, start, count = float("inf"), time.perf_counter(), 0
        while True:
            before = time.perf_counter()
            run()
            after, count = time.perf_counter(), count + 1
            best = min(best, after - before)
            if not self.left or (count >= 3 and after - start >= seconds):
                return best

    def settle(self) -> None:
        time.sleep(min(_PAUSE_SECONDS, self.left))

    def race(self, runs: Sequence[Callable[[], object]], rounds: int) -> list[float]:
        """Each one's best time, in turns, so that a slow spell of the machine hits them all."""
        best = [float("inf")] * len(runs)
        for turn in range(rounds):
            for index, run in enumerate(runs):
                if self.left or not turn:
                    self.settle()
                    best[index] = min(best[index], self.fastest(run, 3 * _BLOCK_SECONDS))
        return best
