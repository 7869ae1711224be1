"""Times several runtimes against each other on a noisy machine."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

_BLOCK_SECONDS = 0.12
# A call this long gains nothing from one before it, and is a block of its own.
_LONG_SECONDS = 0.25
# Long enough for the last runtime's spinning threads to fall asleep.
_PAUSE_SECONDS = 0.1


@dataclass(frozen=True)
class Time:
    """In milliseconds. Compare by `p10`, which noise moves least."""

    p10: float
    median: float
    p90: float

    @property
    def spread(self) -> float:
        return (self.p90 - self.p10) / self.median


def interleaved(runs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, Time]:
    """Gives each a block of calls in turn, `rounds` times over."""
    samples: dict[str, list[float]] = {name: [] for name in runs}
    names = list(runs)
    for name in names:
        runs[name]()
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            time.sleep(_PAUSE_SECONDS)
            marks = [time.perf_counter()]
            while marks[-1] - marks[0] < (_BLOCK_SECONDS if len(marks) > 2 else _LONG_SECONDS):
                runs[name]()
                marks.append(time.perf_counter())
            # The first call of a block wakes threads and refills caches.
            calls = (np.diff(marks) * 1e3).tolist()
            samples[name] += calls[1:] or calls
    return {name: Time(*np.percentile(samples[name], [10, 50, 90]).tolist()) for name in runs}
