"""What every suite of a benchmark run shares: its settings, its checks and its tables."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.runtimes import Inputs, Runner
from benchmarks.timing import Time, interleaved

TOLERANCE = 1e-4


@dataclass
class Bench:
    folder: Path
    threads: int
    rounds: int
    only: Sequence[str]
    seed: int
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)

    def among(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not self.only or name in self.only]

    def time(self, runners: Mapping[str, Runner], inputs: Inputs) -> dict[str, Time]:
        return interleaved(
            {name: partial(run, inputs) for name, run in runners.items()}, self.rounds
        )

    def show(self, title: str, rows: list[dict[str, Any]]) -> None:
        """Prints Markdown. A column of ratios, whose name has a slash, gets its geometric mean."""
        if not rows:
            return
        if len(rows) > 1 and (ratios := [name for name in rows[0] if "/" in name]):
            means = {name: statistics.geometric_mean(row[name] for row in rows) for name in ratios}
            rows = [*rows, {next(iter(rows[0])): "geometric mean", **means}]
        self.tables[title] = rows
        print(f"\n{title}\n\n| {' | '.join(rows[0])} |\n|{'---|' * len(rows[0])}")
        for row in rows:
            cells = (row.get(name, "") for name in rows[0])
            print(f"| {' | '.join(_spell(cell) for cell in cells)} |", flush=True)


def against(times: Mapping[str, Time], peers: Sequence[str]) -> dict[str, float]:
    """Columns of ratios: to the fastest peer, then to each."""
    ratios = {f"nnhal / {peer}": times["nnhal"].p10 / times[peer].p10 for peer in peers}
    return {"nnhal / fastest": max(ratios.values()), **ratios} if len(peers) > 1 else ratios


def _spell(cell: Any) -> str:
    return (
        f"{cell:.{0 if cell >= 100 else 1 if cell >= 10 else 2}f}"
        if isinstance(cell, float)
        else str(cell)
    )


def error_of(runner: Runner, inputs: Inputs, expected: Any) -> float:
    """The largest error over the largest magnitude."""
    return float(np.abs(runner(inputs)[0] - expected).max() / np.abs(expected).max())


def acceptable(error: float, expected: Any, tolerance: float) -> bool:
    """Agreeing with a constant output shows nothing."""
    return bool(error <= tolerance and np.ptp(expected) > 0)


def checked_error(
    name: str, runner: Runner, inputs: Inputs, expected: Any, tolerance: float = TOLERANCE
) -> float:
    """A fast wrong answer ends the run."""
    error = error_of(runner, inputs, expected)
    if not acceptable(error, expected, tolerance):
        raise SystemExit(f"{name} has an error of {error:.2g}, or a constant output")
    return error
