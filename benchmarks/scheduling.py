"""How calls behave under load."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import nnhal
from benchmarks import runtimes
from benchmarks.bench import Bench, checked_error
from benchmarks.runtimes import Inputs, Runner
from benchmarks.timing import interleaved

_URGENT, _HEAVY = "mobilenet_v2", "resnet50"
_CALLS_A_BLOCK = 20
# Between two urgent calls: none, and enough for the heavy model to take the cores back.
_GAPS_SECONDS = (0.0, 0.01)


def scheduling(bench: Bench) -> None:
    """priority under load, missed deadlines, and requests side by side"""
    from benchmarks import float_models

    urgent, heavy = (float_models.subject_of(name, bench.folder) for name in (_URGENT, _HEAVY))
    for subject in (urgent, heavy):
        runner = runtimes.nnhal(subject.nnhal, bench.threads)
        checked_error("nnhal", runner, subject.inputs, subject.expected)
    overtaking(bench, urgent.nnhal, urgent.inputs, heavy.nnhal, heavy.inputs)
    deadlines(bench, heavy.nnhal, heavy.inputs)
    side_by_side(bench, urgent.nnhal, urgent.inputs)


def _compiled(bench: Bench, source: Path | nnhal.Model, **fields: Any) -> nnhal.CompiledModel:
    options = nnhal.Options(devices=["cpu"], fallback=False, threads=bench.threads, **fields)
    return nnhal.compile(source, options=options)


def _milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e3


@contextmanager
def _saturating(runner: Runner, inputs: Inputs, expected: Any, callers: int) -> Iterator[None]:
    """Keeps calling from several threads, and checks that being overtaken changes no result."""
    done, same = threading.Event(), []

    def call() -> None:
        while not done.is_set():
            same.append(np.array_equal(runner(inputs)[0], expected))

    threads = [threading.Thread(target=call) for _ in range(callers)]
    for thread in threads:
        thread.start()
    try:
        time.sleep(0.02)
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()
    if not (same and all(same)):
        raise SystemExit("the model in the background gave other results under load")


def overtaking(bench: Bench, urgent: Path, inputs: Inputs, heavy: Path, load: Inputs) -> None:
    high = partial(runtimes.nnhal(urgent, bench.threads, priority="high"), inputs)
    low = runtimes.nnhal(heavy, bench.threads, priority="low")
    expected = low(load)[0]
    high()
    rows = []
    for gap in _GAPS_SECONDS:

        def block(gap: float = gap) -> Iterator[float]:
            for _ in range(_CALLS_A_BLOCK):
                time.sleep(gap)
                yield _milliseconds(high)

        alone: list[float] = []
        loaded: list[float] = []
        for _ in range(bench.rounds):
            alone += block()
            with _saturating(low, load, expected, bench.threads):
                loaded += block()
        median, tail = np.percentile(alone, [50, 95]).tolist()
        under_load = float(np.percentile(loaded, 95))
        rows.append(
            {
                "calls": f"{gap * 1e3:.0f} ms apart",
                "alone, median ms": median,
                "alone, p95 ms": tail,
                "under load, p95 ms": under_load,
                "p95 under load / p95 alone": under_load / tail,
                "p95 under load / median alone": under_load / median,
            }
        )
    bench.show(f"high-priority {_URGENT} while low-priority {_HEAVY} saturates cpu", rows)


def deadlines(bench: Bench, heavy: Path, inputs: Inputs) -> None:
    compiled = _compiled(bench, heavy)
    expected = compiled.run(inputs)
    buffers = {name: np.empty_like(array) for name, array in expected.items()}
    seconds = min(_milliseconds(partial(compiled.run, inputs)) for _ in range(3)) / 1e3
    calls: Mapping[str, Callable[[float], object]] = {
        "run": lambda limit: compiled.run(inputs, deadline=limit),
        "run, own outputs": lambda limit: compiled.run(inputs, outputs=buffers, deadline=limit),
        "submit": lambda limit: compiled.submit(inputs, deadline=limit).result(),
    }
    rows = []
    for name, call in calls.items():
        overruns = []
        for limit in np.linspace(0.02, 0.7, 5 * bench.rounds) * seconds:
            start = time.perf_counter()
            with suppress(nnhal.DeadlineExceededError):
                call(limit)
            # A result that comes late counts too.
            if (overrun := time.perf_counter() - start - limit) > 0:
                overruns.append(overrun * 1e3)
        median, tail, worst = np.percentile(overruns, [50, 95, 100]).tolist()
        rows.append({"call": name, "median ms": median, "p95 ms": tail, "worst ms": worst})
    if not all(map(np.array_equal, compiled.run(inputs).values(), expected.values())):
        raise SystemExit("the model gave other results after its deadlines")
    bench.show(f"from a missed deadline to the error, {_HEAVY}", rows)


def side_by_side(bench: Bench, path: Path, inputs: Inputs) -> None:
    def batch(compiled: nnhal.CompiledModel) -> None:
        for future in [compiled.submit(inputs) for _ in range(_CALLS_A_BLOCK)]:
            future.result()

    names = [preference.value for preference in nnhal.Preference]
    batches = {name: partial(batch, _compiled(bench, path, preference=name)) for name in names}
    times = interleaved(batches, max(bench.rounds // 4, 1))
    rows = [
        {"preference": name, "requests a second": _CALLS_A_BLOCK * 1e3 / times[name].p10}
        for name in names
    ]
    bench.show(f"{_CALLS_A_BLOCK} submitted requests of {_URGENT}", rows)
