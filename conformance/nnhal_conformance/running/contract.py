"""Checks of the driver contract. Each takes a trial whose results were right."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np

import nnhal
from nnhal.driver import Array, Execution, OpenDevice, Value, is_float
from nnhal_conformance.cases.case import Case
from nnhal_conformance.cases.neighbours import varied
from nnhal_conformance.running.device_runs import buffers, fences, in_place
from nnhal_conformance.running.leaks import leaks
from nnhal_conformance.running.malformed import malformed
from nnhal_conformance.running.stopping import cancellation, deadline
from nnhal_conformance.running.trial import Trial, require_same, switching_often
from nnhal_conformance.verification.comparison import Fault

_THREADS, _ROUNDS = 3, 4
_TUNING_SECONDS = 0.2


def _other_data(case: Case, turn: int, constants: bool = False) -> Case:
    """Indices and divisors stay as they are."""

    def change(value: Value, data: Array) -> Array:
        free = (
            value.quantization
            or is_float(data.dtype)
            or data.dtype == bool
            or value is case.values[0]
        )
        return varied(data, turn) if free and constants == (value.data is not None) else data

    return case.mapped(change)


def concurrency(trial: Trial) -> None:
    """Runs of one partition overlap each other, and the preparing of more partitions."""
    context, graph = trial.device.context(), trial.case.graph
    partition = context.prepare(graph)
    feeds = [_other_data(trial.case, turn).inputs for turn in range(1, _THREADS + 1)]
    alone = [partition.run(inputs) for inputs in feeds]
    start = threading.Barrier(_THREADS)

    def work(index: int) -> None:
        start.wait()
        for _ in range(_ROUNDS):
            require_same(partition.run(feeds[index]), alone[index], "when runs overlap")
        own = (context if index else trial.device.context()).prepare(graph)
        require_same(own.run(feeds[index]), alone[index], "when partitions overlap")

    with switching_often(), ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(work, range(_THREADS)))


def export(trial: Trial) -> None:
    """An exported partition works in another context, and damaged data is found unfit."""
    graph = trial.case.graph
    data = trial.device.context().prepare(graph).export()
    if data is None:
        return
    # With new constants, as after a restart.
    case = trial.case.mapped(lambda _, array: array.copy())
    imported = trial.device.context().import_partition(case.graph, data)
    if imported is None:
        raise Fault("the driver found its own export unfit")
    require_same(trial.execute(imported, case.inputs), trial.outputs, "after an import")
    noise = np.random.default_rng(0).bytes(len(data))
    for damaged in (b"", data[: len(data) // 2], data[:-1], noise):
        with suppress(nnhal.Error):
            imported = trial.device.context().import_partition(graph, damaged)
            if imported is not None:
                got = trial.execute(imported, case.inputs)
                require_same(got, trial.outputs, "after the import of truncated or foreign data")


def _resized(case: Case) -> Iterator[Case]:
    """The case with the same constants and longer inputs, where that is a graph."""
    for axis, size in enumerate(case.inputs[0].shape[:3] if case.inputs else ()):

        def change(value: Value, data: Array, axis: int = axis, size: int = size) -> Array:
            if value.data is not None or data.shape[axis : axis + 1] != (size,) or not size:
                return data
            return np.ascontiguousarray(data.take(range(size + 5), axis, mode="wrap"))

        with suppress(nnhal.InvalidModelError):
            yield case.mapped(change)


def _retouched(case: Case) -> Iterator[Case]:
    """The case with constants that differ in one element, which a hash of samples would miss."""
    for share in (0.37, 1):

        def change(value: Value, data: Array, share: float = share) -> Array:
            if (
                value.data is None
                or not data.size
                or not (value.quantization or is_float(data.dtype))
            ):
                return data
            changed, place = data.copy(), int(share * (data.size - 1))
            changed.flat[place] = data.max() if data.flat[place] < data.mean() else data.min()
            return changed

        with np.errstate(all="ignore"):
            other = case.mapped(change)
        yield other


def context(trial: Trial) -> None:
    """Partitions of one context share constants by id, and nothing else."""
    shared, case, wanted = trial.device.context(), trial.case, trial.outputs
    first, second = shared.prepare(case.graph), shared.prepare(case.graph)
    trial.execute(first, case.inputs)
    del first
    trial.execute(trial.device.context().prepare(case.graph), case.inputs)
    # Constants must last as long as the context.
    others = [_other_data(case, 1, constants=True), *_retouched(case), *_resized(case)]
    for other in others:
        if not any(trial.device.support(other.graph)):
            trial.verify(shared, other)
    require_same(trial.execute(second, case.inputs), wanted, "beside other partitions")


def execution(trial: Trial) -> None:
    """What comes with a run changes nothing, and inputs may be one buffer."""
    case, wanted = trial.case, trial.outputs
    partition = trial.device.context().prepare(case.graph)
    timings = trial.arena.copy(np.zeros(len(case.graph.nodes), np.uint64))
    later = time.monotonic_ns() + 3600 * 10**9
    for options in (
        Execution(priority=1, deadline_ns=later, timings_ns=timings.array),
        Execution(deadline_ns=1),
        Execution(priority=-1, signal=np.zeros(1, np.int32)),
    ):
        # A driver need not notice a deadline, but must not return early as if it had finished.
        with suppress(*[nnhal.DeadlineExceededError] * (options.deadline_ns == 1)):
            got = trial.execute(partition, case.inputs, execution=options)
            require_same(got, wanted, "with a priority, a deadline or timings")
    if where := timings.breach():
        raise Fault(f"the driver wrote {where} of the timings")
    # More runs than a byte counts, or at times than a ring of 1,024 holds. Their data changes, at
    # new addresses, so that a recorded sequence of commands cannot stand in for them.
    other = _other_data(case, 2).inputs
    alone = trial.device.context().prepare(case.graph).run(other)
    runs = 12 if case.size[1] > 2000 or len(case.graph.nodes) > 1 else 300
    for run in range(1100 if case.size[1] < 200 and runs > 12 else runs):
        given, results = (other, alone) if run % 3 == 1 else (case.inputs, wanted)
        require_same(partition.run([x.copy() for x in given]), results, "after many runs")
    types = [value.type for value in case.graph.inputs]
    inputs = tuple(case.inputs[types.index(tensor)] for tensor in types)
    if len(set(types)) < len(types) and all(is_float(data.dtype) for data in inputs):
        separate = partition.run([data.copy() for data in inputs])
        require_same(partition.run(inputs), separate, "when two inputs are one buffer")


def tuning(trial: Trial) -> None:
    """Whichever kernels a driver chooses by timing, or from another's choices, are right."""
    device, case = trial.device, trial.case
    if not device.tunes:
        return

    def choices_after(seconds: float, given: bytes) -> bytes | None:
        settings = replace(device.settings, tuning_seconds=seconds, tuning=given)
        tuned = OpenDevice(device.info.name, settings).context()
        trial.verify(tuned, case)
        return tuned.export_tuning()

    choices = choices_after(_TUNING_SECONDS, b"")
    if choices:
        if choices_after(0, choices) != choices:
            raise Fault("a context that was given tuning choices exported other ones")
        with suppress(nnhal.InvalidArgumentError):
            choices_after(0, choices[: len(choices) // 2 + 1])


CHECKS: dict[str, Callable[[Trial], None]] = {
    check.__name__: check
    for check in (
        concurrency,
        export,
        context,
        execution,
        deadline,
        cancellation,
        tuning,
        malformed,
        leaks,
        buffers,
        fences,
        in_place,
    )
}
