"""Runs a model on one accelerator and on `cpu`, and compares their results and their times."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

import _nnhal
from nnhal.compiler.lowering import lower
from nnhal.compiler.options import Options, Precision, TuningMode
from nnhal.compiler.placement import Placement, place
from nnhal.compiler.report import Verdict
from nnhal.compiler.selection import DeviceFailure, Selection
from nnhal.compiler.trial.inputs import Inputs, sequences
from nnhal.compiler.tuning.stopwatch import Stopwatch
from nnhal.errors import (
    DeadlineExceededError,
    DeviceMemoryError,
    DeviceUnavailableError,
    Error,
    InvalidArgumentError,
    UnsupportedError,
)
from nnhal.graph.difference import Difference, compare, float_tolerance
from nnhal.graph.types import Array, TensorType, is_float
from nnhal.model.model import Model, network_of
from nnhal.model.network import Network
from nnhal.model.passes.pipeline import simplify
from nnhal.runtime.host import Host

# The accelerator must win by more than noise could explain.
_MARGIN = 0.97
_ROUNDS = 3
# One round is enough to tell times that are this many times apart.
_CLEAR_RATIO = 3

_Call = tuple[Inputs, dict[str, Array]]


def try_device(model: Model, options: Options, name: str, show: Callable[[str], None]) -> Verdict:
    """`show` is told what it is about to do."""
    try:
        return _Comparison(model, options, name, show).verdict()
    except (Error, DeviceFailure) as failure:
        error = failure.error if isinstance(failure, DeviceFailure) else failure
        if isinstance(error, DeadlineExceededError):
            reason = f"it did not finish in {options.tuning_budget:g} s (see `tuning_budget`)"
            return Verdict(outcome="failed", reason=reason)
        passing = isinstance(error, DeviceMemoryError | DeviceUnavailableError)
        return Verdict(outcome="unavailable" if passing else "failed", reason=str(error))


class _Comparison:
    def __init__(
        self, model: Model, options: Options, name: str, show: Callable[[str], None]
    ) -> None:
        self._name, self._show = name, show
        self._stopwatch = Stopwatch(options.tuning_budget, show)
        show("opening the devices")
        self._selection = selection = Selection(options, model, unnamed=[name])
        network = network_of(model)
        self._network = _exposed(replace(network, graph=simplify(network.graph, selection.pins)))

    def verdict(self) -> Verdict:
        selection, network = self._selection, self._network
        if self._name in selection.skipped:
            raise DeviceUnavailableError(selection.skipped[self._name])
        device, *others = selection.order
        self._show("the support query")
        placement = place(network, network.graph, selection, selection.order, {})
        if device not in placement.places.values():
            refused = (why for (_, by), why in placement.refusals.items() if by == self._name)
            reason = f"it takes no operator of this model: {next(refused, 'they are pinned')}"
            return Verdict(outcome="untried", reason=reason)
        self._show("a run on cpu")
        try:
            baseline = self._instance(place(network, network.graph, selection, others, {}))
        except UnsupportedError as error:
            return Verdict(outcome="untried", reason=f"cpu cannot run the model: {error}")
        if not (calls := self._expected(baseline)):
            reason = "on made-up inputs, the model gives no results that could be compared"
            return Verdict(outcome="untried", reason=reason)
        self._show(f"a run on {self._name}")
        candidate = self._instance(placement)
        if fault := self._fault(candidate, calls):
            return Verdict(outcome="wrong", reason=fault)
        if selection.options.tuning_mode is TuningMode.HETEROGENEOUS:
            return Verdict(outcome="used", reason="it is right, and tuning decides what it gets")
        return self._race(candidate, baseline, calls[0][0])

    def _instance(self, placement: Placement) -> _nnhal.Instance:
        selection = self._selection
        traits = {device: selection.traits[name] for name, device in selection.devices.items()}
        return Host(traits, selection.cores).open(lower(placement)).instance()

    def _expected(self, baseline: _nnhal.Instance) -> list[_Call]:
        """Calls that `cpu` completes, whose results vary, and if possible hold no NaN."""
        found: list[_Call] = []
        for sequence in sequences(self._network):
            baseline.reset()
            calls: list[_Call] = []
            # A loop may never end on such inputs.
            with suppress(InvalidArgumentError, DeadlineExceededError):
                for inputs in sequence:
                    calls.append((inputs, baseline.run(inputs, None, self._stopwatch.left / 4)))
            results = [[given[name] for _, given in calls] for name in self._network.output_names]
            if any(map(_varies, results)):
                found = calls
                if not any(np.isnan(array).any() for arrays in results for array in arrays):
                    break
        return found

    def _fault(self, candidate: _nnhal.Instance, calls: Sequence[_Call]) -> str | None:
        graph = self._network.graph
        tolerance = float_tolerance(graph, self._selection.options.precision is Precision.RELAXED)
        for number, (inputs, expected) in enumerate(calls, start=1):
            try:
                found = candidate.run(inputs, None, self._stopwatch.left)
            except (UnsupportedError, DeviceMemoryError):
                # A call whose sizes the device cannot take goes to the next device.
                if number > 2 and self._selection.options.fallback:
                    break
                raise
            for (name, array), value in zip(found.items(), graph.outputs, strict=False):
                difference = _difference(array, expected[name], value.type, tolerance)
                if not difference.passed:
                    return (
                        f"in call {number}, '{name}' differs from cpu's by {difference.error:.3g}, "
                        f"where {difference.allowed:g} is allowed"
                    )
        return None

    def _race(
        self, candidate: _nnhal.Instance, baseline: _nnhal.Instance, inputs: Inputs
    ) -> Verdict:
        self._show("timing")
        # With time to spare, so that a slow device is not taken for one that hangs.
        stopwatch = Stopwatch(self._stopwatch.left / 2, self._show)
        runs = [partial(_run, instance, inputs) for instance in (candidate, baseline)]
        times = [math.inf, math.inf]
        for _ in range(_ROUNDS):
            times = list(map(min, times, stopwatch.race(runs, 1)))
            if max(times) > _CLEAR_RATIO * min(times) or not stopwatch.left:
                break
        own, cpu = (seconds * 1e3 for seconds in times)
        faster, figures = own < _MARGIN * cpu, f"{own:.3g} ms against {cpu:.3g} ms on cpu"
        return Verdict(
            outcome="used" if faster else "slower",
            reason=f"it is right and takes {figures}" if faster else f"it takes {figures}",
            milliseconds=own,
            cpu_milliseconds=cpu,
        )


def _run(instance: _nnhal.Instance, inputs: Inputs) -> None:
    try:
        instance.run(inputs, None, None)
    except InvalidArgumentError:
        # A state such as a key-value cache is full.
        instance.reset()
        instance.run(inputs, None, None)


def _exposed(network: Network) -> Network:
    """With outputs for the scores that operators select by: noise may leave them nothing."""
    graph, count = network.graph, len(network.output_names)
    scores = {
        f"input {index} of {network.describe(node.origins)}": x
        for node in graph.nodes
        if node.op.binds and not node.op.subgraphs
        for index, x in enumerate(node.inputs)
        if x.data is None and is_float(x.dtype)
    }
    outputs = (*graph.outputs[:count], *scores.values(), *graph.outputs[count:])
    names = (*network.output_names, *scores)
    return replace(
        network, graph=replace(graph, outputs=outputs), output_names=names, structure=None
    )


def _varies(arrays: Sequence[Array]) -> bool:
    finite = [part for part in (array[np.isfinite(array)] for array in arrays) if part.size]
    return any((part != finite[0][0]).any() for part in finite)


def _difference(found: Array, expected: Array, tensor: TensorType, tolerance: float) -> Difference:
    """Integers may differ in the share `tolerance` of their elements, as where scores tie."""
    difference = compare(found, expected, tensor, tolerance)
    counted = found.dtype.kind in "biu" and not tensor.quantization and found.size
    return Difference(difference.error / found.size, tolerance) if counted else difference
