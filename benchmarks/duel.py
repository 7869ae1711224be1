"""One float model on several runtimes: each is checked, then all are timed in turns."""

import multiprocessing
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import runtimes
from benchmarks.bench import checked_error
from benchmarks.timing import Time, interleaved


@dataclass(frozen=True)
class Duel:
    """`files` are by runtime. The last runtime is timed a second time, as `again`."""

    files: Mapping[str, Path]
    inputs: runtimes.Inputs
    expected: Any
    threads: int
    rounds: int

    def fight(self, others: Sequence[tuple[str, runtimes.Runner]] = ()) -> dict[str, Time]:
        runners = {k: getattr(runtimes, k)(path, self.threads) for k, path in self.files.items()}
        for key, runner in runners.items():
            checked_error(f"{self.files[key]} on {key}", runner, self.inputs, self.expected)
        runners |= {"again": runners[list(runners)[-1]], **dict(others)}
        return interleaved(
            {k: partial(run, self.inputs) for k, run in runners.items()}, self.rounds
        )

    def fight_under(self, variables: Mapping[str, str]) -> dict[str, Time]:
        """In a fresh process, for variables that a library reads only once."""
        with ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), _set_variables, (variables,)
        ) as pool:
            return pool.submit(self.fight).result()


def _set_variables(variables: Mapping[str, str]) -> None:
    os.environ.update(variables)
