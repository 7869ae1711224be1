"""One replay: every call in order, then the search for the first operator that diverges."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

import nnhal
from nnhal.driver import Array, Graph, WorkerLost, differences
from nnhal_conformance.cases.case import Case
from nnhal_conformance.replay.config import ReplayConfig
from nnhal_conformance.replay.history import after_earlier_calls, operators_of
from nnhal_conformance.replay.locating import Finding, Locator, synthetic_inputs
from nnhal_conformance.replay.player import Outcome, play
from nnhal_conformance.replay.recording import Recording
from nnhal_conformance.replay.schema import Call
from nnhal_conformance.running.runner import Runner


@dataclass
class Match:
    """One output against another: `error` and `allowed` are those of `nnhal verify`."""

    identical: bool
    error: float
    allowed: float

    @property
    def passed(self) -> bool:
        return self.identical or self.error <= self.allowed


@dataclass
class Played:
    """`recorded` and `reference` have a match for each output, where there was one to make."""

    call: Call
    outcome: Outcome
    recorded: list[Match] = field(default_factory=list)
    reference: list[Match] = field(default_factory=list)

    @property
    def diverges(self) -> bool:
        return self.outcome.faulty or not all(match.passed for match in self.reference)


class Session:
    def __init__(
        self,
        recording: Recording,
        config: ReplayConfig,
        runner: Runner,
        show: Callable[[str], None],
    ) -> None:
        self._recording, self._config = recording, config
        self._runner, self._show = runner, show
        self._graphs: dict[int, Graph] = {}

    def replay(self, compare: bool) -> Iterator[Played]:
        """Stops at a call that kills the worker. Comparing stops at the first divergence."""
        recording = self._recording
        for number, call in recording.calls.items():
            self._show(f"call {number} of {len(recording.calls)}, {call.entry}")
            try:
                outcome = self._runner.call(partial(play, self._config, recording.id, number))
            except WorkerLost as lost:
                result = self._runner.result_of(lost)
                yield Played(call, Outcome(result.outcome, result.message))
                return
            played = Played(call, outcome)
            if outcome.outputs is not None:
                self._judge(played, outcome.outputs, compare)
                outcome.outputs = None
            compare &= not played.diverges
            if call.entry == "release_partition":
                self._graphs.pop(call.partition, None)
            yield played

    def _case(self, call: Call) -> Case:
        setup, key = self._recording.setup(call), call.partition or call.call
        assert setup is not None
        if key not in self._graphs:
            self._graphs[key] = self._recording.graph(call)
        graph = self._graphs[key]
        ran = call.runs
        inputs = self._recording.arrays(call.inputs, graph.inputs) if ran else None
        data = map(synthetic_inputs, graph.inputs) if inputs is None else inputs
        return Case(graph, tuple(data), self._config.settings(setup), usual=False)

    def _judge(self, played: Played, outputs: list[Array], compare: bool) -> None:
        case, setup = self._case(played.call), self._recording.setup(played.call)
        result = self._recording.returns.get(played.call.call)
        relaxed = case.settings.precision == "relaxed"
        if setup and setup.forward and result and result.status == "ok":
            recorded = self._recording.arrays(result.outputs, case.graph.outputs)
            either = relaxed or setup.precision == "relaxed"
            played.recorded = _matches(case.graph, outputs, recorded, either)
        if compare:
            try:
                arrays = case.evaluated()
            except nnhal.InvalidArgumentError as error:
                played.outcome = Outcome("failed", f"no error came, although {error}")
            else:
                expected = [arrays[value] for value in case.graph.outputs]
                played.reference = _matches(case.graph, outputs, expected, relaxed)

    def locate(self, played: Sequence[Played]) -> tuple[Call, Finding] | None:
        """Looks into each run that diverged, and the first of each list of operators.

        Later operators may hide a fault from the outputs, so agreement there proves too little.
        """
        locator, seen = Locator(self._runner, self._show), set()
        for entry in played:
            call = entry.call
            if not (entry.reference or (entry.diverges and (call.graph or call.runs))):
                continue
            case = self._case(call)
            self._graphs.clear()
            operators = operators_of(case.graph)
            if entry.diverges or operators not in seen:
                seen.add(operators)
                finding = locator.first_operator(case)
                if finding := finding or (locator.group(case) if entry.diverges else None):
                    return call, locator.shrunk(finding)
            if entry.diverges:
                finding = after_earlier_calls(self._runner, self._config, call, case, self._show)
                return finding and (call, finding)
        return None


def _matches(
    graph: Graph, found: Sequence[Array], expected: Sequence[Array], relaxed: bool
) -> list[Match]:
    measured = differences(graph, found, expected, relaxed)
    return [
        Match(a.tobytes() == np.asarray(b).tobytes(), difference.error, difference.allowed)
        for a, b, difference in zip(found, expected, measured, strict=True)
    ]
