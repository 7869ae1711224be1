"""Checks of runs on device memory, behind fences and in place. Each takes a sound trial."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np

import nnhal
from nnhal import ops
from nnhal.driver import Array, Execution, Fence, Partition, Signal
from nnhal_conformance.running.leaks import require_level
from nnhal_conformance.running.operands import (
    Placed,
    bytes_of,
    drained,
    operands,
    require_order,
    slow_copies,
    typed,
    unlike,
)
from nnhal_conformance.running.trial import Trial, require_same
from nnhal_conformance.verification.comparison import Fault

_PLAIN = Execution()


class _Run:
    """The buffers of one run. `on_device` says where each lies, and `pairs` which are one."""

    def __init__(
        self,
        trial: Trial,
        partition: Partition,
        inputs: Sequence[Array],
        on_device: Iterator[bool],
        pairs: Mapping[int, int] | None = None,
    ) -> None:
        self._trial, self._partition, self._data, self._pairs = (
            trial,
            partition,
            inputs,
            pairs or {},
        )

        def place(data: Array) -> Placed:
            return Placed(trial.device, trial.arena, data, next(on_device))

        self.inputs = list(map(place, inputs))
        self.outputs = [
            self.inputs[self._pairs[index]] if index in self._pairs else place(unlike(data))
            for index, data in enumerate(trial.outputs)
        ]
        self._operands = (
            operands(self.inputs, partition.input_types),
            operands(self.outputs, partition.output_types),
        )

    def execute(self, execution: Execution = _PLAIN) -> None:
        self._partition.execute(*self._operands, execution)

    def enqueue(self, execution: Execution = _PLAIN, waits: Sequence[Fence] = ()) -> Fence:
        return self._partition.enqueue(*self._operands, execution, waits)

    def finish(self, queued: bool, execution: Execution = _PLAIN) -> None:
        if queued:
            require_order((), self.enqueue(execution), "a run")
        else:
            self.execute(execution)

    def results(self, wanted: Sequence[Array]) -> list[Array]:
        """The outputs, provided that nothing else has changed."""
        found = [y.read(data, "an output") for y, data in zip(self.outputs, wanted, strict=True)]
        for index, (x, data) in enumerate(zip(self.inputs, self._data, strict=True)):
            if index not in self._pairs.values():
                x.require(data, "an input")
        return found

    def require(self, when: str, wanted: Sequence[Array] | None = None) -> None:
        wanted = wanted or self._trial.outputs
        require_same(self.results(wanted), wanted, when)


def _sides(trial: Trial) -> list[Iterator[bool]]:
    """All on the host and, with memory, all on the device and two opposite mixtures."""
    if not trial.device.offers("allocate"):
        return [itertools.repeat(False)]
    mixture = random.Random(trial.case.digest()).sample([False, True] * 2, 4)
    opposite = [not side for side in mixture]
    return [itertools.cycle(sides) for sides in ([False], [True], mixture, opposite)]


def _manners(trial: Trial) -> list[bool]:
    return [False, True][: 1 + trial.device.offers("enqueue")]


def _bad_inputs(trial: Trial) -> Sequence[Array] | None:
    """With integers that the reference refuses, such as indices that are out of range."""
    case = trial.case
    for fill in (2**15 - 1, 0):
        inputs = tuple(np.full_like(x, fill) if x.dtype in ("i4", "i8") else x for x in case.inputs)
        if all(map(np.array_equal, inputs, case.inputs)) or len(case.graph.nodes) > 1:
            continue
        try:
            replace(case, inputs=inputs).evaluated()
        except nnhal.InvalidArgumentError:
            return inputs
    return None


def _failures(trial: Trial) -> Iterator[tuple[Sequence[Array], Execution, type[nnhal.Error]]]:
    """Runs that may fail, each with its error. One with bad inputs must."""
    cancelled = Execution(signal=np.array([Signal.CANCEL], np.int32))
    for execution in (cancelled, Execution(deadline_ns=1)):
        yield trial.case.inputs, execution, nnhal.DeadlineExceededError
    if inputs := _bad_inputs(trial):
        yield inputs, _PLAIN, nnhal.InvalidArgumentError


def buffers(trial: Trial) -> None:
    """Any buffer may be the start of a memory, which outlives contexts and serves them all."""
    inputs = trial.case.inputs
    partition = trial.device.context().prepare(trial.case.graph)
    runs = [_Run(trial, partition, inputs, sides) for sides in _sides(trial)[1:]]
    for run in runs:
        run.execute()
    # Only now, since a driver must not keep a memory in the place of a later run's.
    for run in runs:
        run.require("with buffers in the device's memory")
    given = operands(runs[0].inputs, partition.input_types)
    del partition, runs, run
    outputs = list(map(unlike, trial.outputs))
    trial.device.context().prepare(trial.case.graph).execute(given, outputs)
    require_same(outputs, trial.outputs, "with memory that another context has used")


def _runs_wait(trial: Trial, partition: Partition) -> None:
    """With memory, the inputs arrive only after slow copies, and the outputs leave at once."""
    device, case = trial.device, trial.case
    stays = device.offers("allocate")
    inputs = list(map(np.zeros_like, case.inputs)) if stays else case.inputs
    run = _Run(trial, partition, inputs, itertools.repeat(stays))
    outputs = [trial.arena.copy(unlike(data)).array for data in trial.outputs]
    with drained() as fences:
        if stays:
            gate = slow_copies(device, fences)
            for data, x in zip(case.inputs, run.inputs, strict=True):
                if x.memory and data.size:
                    fences.append(device.copy(trial.arena.copy(data).array, x.memory, [gate]))
        else:
            for _ in range(4):
                fences.append(run.enqueue(waits=fences[-1:]))
        waits = list(fences)
        fences.append(fence := run.enqueue(waits=waits))
        for y, output in zip(run.outputs, outputs, strict=True):
            if y.memory and output.size:
                fences.append(device.copy(y.memory, output, [fence]))
        require_order(waits, fence, "a run")
    found = outputs if stays else run.results(trial.outputs)
    require_same(found, trial.outputs, "in a run that had to wait for its inputs")


def _outcome(fence: Fence) -> type[nnhal.Error] | None:
    try:
        fence.wait()
    except nnhal.Error as error:
        return type(error)
    return None


def _failures_show(trial: Trial, partition: Partition) -> None:
    sides = itertools.repeat(trial.device.offers("allocate"))
    for inputs, execution, error in _failures(trial):
        run, later = (_Run(trial, partition, x, sides) for x in (inputs, trial.case.inputs))
        try:
            fence = run.enqueue(execution)
        except error:
            continue
        with drained() as fences:
            fences.append(fence)
            # The first is told before the failure, as a rule, and the others after it.
            followers = _followers(trial, later, fences)
            outcomes = {_outcome(fence) for _ in range(2)}
            followers += _followers(trial, later, fences)
        if outcomes == {None} and error is not nnhal.InvalidArgumentError:
            run.require("in a run that was asked to stop, and whose fence reported success")
        elif outcomes != {error}:
            names = " and ".join(sorted(x.__name__ if x else "success" for x in outcomes))
            raise Fault(f"the fence of a run gave {names}, and not {error.__name__} each time")
        elif any(_outcome(follower) is None for follower in followers):
            raise Fault("work succeeded although a fence that it waits for has failed")
        else:
            untouched = list(map(unlike, trial.outputs))
            later.require("after work whose wait failed, which touches no buffer", untouched)
        later.finish(queued=True)
        later.require("after a run that failed")


def _followers(trial: Trial, run: _Run, fences: list[Fence]) -> list[Fence]:
    """A run and a copy that wait for all of `fences`, and join them. Either may fail at once."""
    count, device = len(fences), trial.device
    with suppress(nnhal.Error):
        fences.append(run.enqueue(waits=fences[:]))
    with suppress(nnhal.Error):
        fences.append(device.copy(device.allocate(8), device.allocate(8), fences[:1]))
    return fences[count:]


def fences(trial: Trial) -> None:
    """A fence fires once its run is over, after those that it waits for, and tells any failure."""
    case = trial.case
    partition = trial.device.context().prepare(case.graph)
    for sides in _sides(trial):
        (run := _Run(trial, partition, case.inputs, sides)).finish(queued=True)
        run.require("as soon as a run's fence has fired")
    runs = [_Run(trial, partition, case.inputs, sides) for sides in (_sides(trial) * 2)[:2]]
    with drained() as started, ThreadPoolExecutor(3) as pool:
        started += [run.enqueue() for run in runs]
        if not all(pool.map(Fence.wait, [started[-1]] * 3 + started)):
            raise Fault("of several threads that waited for a fence, one found it pending")
    for run in runs:
        run.require("when queued runs overlap")
    _runs_wait(trial, partition)
    _failures_show(trial, partition)
    if case.size[1] < 2000:
        require_level(trial.device, lambda: run.finish(queued=True), "queued run")


def _spared(trial: Trial, output: int, source: int, refused: bool) -> Array | None:
    """Which bytes of an input its operator leaves alone, if it is one that writes only a part."""
    graph = trial.case.graph
    node = next(node for node in graph.nodes if graph.outputs[output] in node.outputs)
    if not (isinstance(node.op, ops.CacheWrite) and node.inputs[0] is graph.inputs[source]):
        return None
    arrays = trial.case.evaluated()
    cache, rows, length = (arrays[x] for x in node.inputs)
    written = node.op.reference(np.zeros(cache.shape), np.full(rows.shape, not refused), length)
    return np.repeat(written.reshape(-1) == 0, cache.itemsize)


def _failures_spare(trial: Trial, partition: Partition, pairs: Mapping[int, int]) -> None:
    ways = itertools.product(_failures(trial), _sides(trial)[:2], _manners(trial))
    for (inputs, execution, error), sides, queued in ways:
        run, refused = _Run(trial, partition, inputs, sides, pairs), execution is _PLAIN
        try:
            run.finish(queued, execution)
        except error:
            found = run.results(trial.outputs)
        else:
            if refused:
                raise Fault("no InvalidArgumentError came of bad inputs in place")
            run.require("in place, in a run that was asked to stop and reported success")
            continue
        for output, source in pairs.items():
            spared = _spared(trial, output, source, refused)
            changed = bytes_of(found[output]) != bytes_of(inputs[source])
            if spared is not None and (changed & spared).any():
                raise Fault("a run in place failed, and changed bytes that its operator does not")


def in_place(trial: Trial) -> None:
    """An output may be the input that the partition names, alone or with the others, and again."""
    case = trial.case
    partition = trial.device.context().prepare(case.graph)
    if not (named := dict(partition.traits().in_place)):
        return
    alone = [dict([pair]) for pair in named.items()][: 3 * (len(named) > 1)]
    for pairs, sides, queued in itertools.product([named, *alone], _sides(trial), _manners(trial)):
        (run := _Run(trial, partition, case.inputs, sides, pairs)).finish(queued)
        run.require("when an output is its input")
    # As a state is: the results are the next inputs.
    inputs = list(case.inputs)
    for output, source in named.items():
        inputs[source] = typed(trial.outputs[output], partition.input_types[source])
    with suppress(nnhal.InvalidArgumentError):
        wanted = partition.run(inputs)
        for sides in _sides(trial)[:2]:
            run = _Run(trial, partition, case.inputs, sides, named)
            run.execute()
            run.execute()
            run.require("in a second run in place", wanted)
    _failures_spare(trial, partition, named)
