"""Checks of deadlines and cancellation.

Any driver may finish a run that it was asked to stop. One that is `interruptible` must stop it.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

import numpy as np

import nnhal
from nnhal.driver import Array, Execution, Graph, Partition, Signal, Value
from nnhal_conformance.cases.case import Case
from nnhal_conformance.running.clock import remote_times
from nnhal_conformance.running.trial import Trial, require_same, switching_often
from nnhal_conformance.verification.comparison import Fault

# When to ask for a stop, in shares of a whole run.
_MOMENTS = (0, 0.1, 0.4, 0.8)
# A long run is asked to stop early on, and has ignored that if it takes so much longer each time.
_LONG_SECONDS, _EARLY_SECONDS, _SLACK_SECONDS, _TRIES = 0.08, 0.004, 0.03, 3
_MOST_COPIES = 400


@dataclass
class _Stop:
    """`asked` is when the driver could first know, on `time.monotonic`."""

    execution: Execution
    asked: float


_Stopper = Callable[[float], AbstractContextManager[_Stop]]


@contextmanager
def _by_deadline(seconds: float) -> Iterator[_Stop]:
    deadline = time.monotonic_ns() + int(seconds * 1e9)
    yield _Stop(Execution(deadline_ns=deadline), deadline / 1e9)


@contextmanager
def _changing(first: Signal, then: Signal, seconds: float) -> Iterator[_Stop]:
    signal = np.array([first], np.int32)
    stop = _Stop(Execution(signal=signal), float("inf"))

    def change() -> None:
        stop.asked = time.monotonic() if then is Signal.CANCEL else stop.asked
        signal[0] = then

    timer = threading.Timer(seconds, change)
    if seconds:
        timer.start()
    else:
        change()
    try:
        yield stop
    finally:
        if seconds:
            timer.join()
    if signal[0] != then:
        raise Fault("the driver wrote to the signal")


def _by_signal(seconds: float) -> AbstractContextManager[_Stop]:
    return _changing(Signal.NONE, Signal.CANCEL, seconds)


def _attempt(
    partition: Partition,
    inputs: Sequence[Array],
    stopping: AbstractContextManager[_Stop],
    wanted: Sequence[Array],
) -> tuple[list[Array], float]:
    """The outputs, and for how long the run went on after it was asked to stop."""
    outputs = [np.empty_like(array) for array in wanted]
    for output, array in zip(outputs, wanted, strict=True):
        output.reshape(-1).view(np.uint8)[:] = ~array.reshape(-1).view(np.uint8)
    with stopping as stop:
        try:
            partition.execute(inputs, outputs, stop.execution)
            stopped = False
        except nnhal.DeadlineExceededError:
            stopped = True
        end = time.monotonic()
    lag = times.lag if (times := remote_times(partition.context.device)) else end - stop.asked
    if not stopped:
        require_same(
            outputs, wanted, "in a run that was asked to stop or yield, and reported success"
        )
    elif lag < 0:
        raise Fault("the driver gave up before the deadline, or with no request to cancel")
    return outputs, lag


def _seconds_of(partition: Partition, inputs: Sequence[Array]) -> float:
    start = time.perf_counter()
    partition.run(inputs)
    return (
        times.seconds
        if (times := remote_times(partition.context.device))
        else time.perf_counter() - start
    )


def _stop_runs(trial: Trial, stopper: _Stopper) -> Partition:
    inputs, wanted = trial.case.inputs, trial.outputs
    partition = trial.device.context().prepare(trial.case.graph)
    # Even a first run, which may set things up for the others.
    _attempt(partition, inputs, stopper(0), wanted)
    seconds = min(_seconds_of(partition, inputs) for _ in range(2))
    for moment in _MOMENTS:
        outputs, _ = _attempt(partition, inputs, stopper(moment * seconds), wanted)
        kept = [output.tobytes() for output in outputs]
        require_same(partition.run(inputs), wanted, "after a run that was asked to stop")
        if kept != [output.tobytes() for output in outputs]:
            raise Fault("the driver wrote to an output after its run had returned")
    heavy = any(node.op.effort > 3 for node in trial.case.graph.nodes)
    if heavy and seconds * _MOST_COPIES > _LONG_SECONDS and trial.device.traits().interruptible:
        _require_promptness(trial, stopper, int(_LONG_SECONDS / seconds) + 1)
    return partition


def _repeated(case: Case, copies: int) -> Graph:
    nodes, outputs = [], []
    for _ in range(copies):
        new = {value: Value(value.type) for node in case.graph.nodes for value in node.outputs}
        for node in case.graph.nodes:
            operands = tuple(new.get(value, value) for value in node.inputs)
            nodes.append(
                replace(node, inputs=operands, outputs=tuple(map(new.__getitem__, node.outputs)))
            )
        outputs += [new[value] for value in case.graph.outputs]
    return Graph(case.graph.inputs, tuple(nodes), tuple(outputs))


def _require_promptness(trial: Trial, stopper: _Stopper, copies: int) -> None:
    """It goes by the share of the run that is saved too, which a busy machine does not change."""
    if copies < 8 or copies * sum(output.nbytes for output in trial.outputs) > 1 << 26:
        return
    inputs, wanted = trial.case.inputs, trial.outputs * copies
    partition = trial.device.context().prepare(_repeated(trial.case, copies))
    if _attempt(partition, inputs, stopper(_EARLY_SECONDS), wanted)[1] < _SLACK_SECONDS:
        return
    whole = max(_seconds_of(partition, inputs) for _ in range(2))
    for _ in range(_TRIES):
        _, lag = _attempt(partition, inputs, stopper(_EARLY_SECONDS), wanted)
        if lag < max(_SLACK_SECONDS, whole / 2):
            return
    raise Fault(f"the driver claims to be interruptible, but ran on for {lag * 1e3:.0f} ms")


def deadline(trial: Trial) -> None:
    """A late run is right or says that it is late, and leaves no trace."""
    _stop_runs(trial, _by_deadline)


def cancellation(trial: Trial) -> None:
    """Likewise a cancelled run. It stops no other, and one that yields goes on to be right."""
    partition = _stop_runs(trial, _by_signal)
    inputs, wanted = trial.case.inputs, trial.outputs
    _attempt(partition, inputs, _changing(Signal.YIELD, Signal.NONE, 0.002), wanted)

    def bystander() -> None:
        for _ in range(4):
            _attempt(partition, inputs, _changing(Signal.NONE, Signal.NONE, 0), wanted)

    with switching_often(), ThreadPoolExecutor(1) as pool:
        other = pool.submit(bystander)
        while not other.done():
            _attempt(partition, inputs, _by_signal(0), wanted)
        other.result()
