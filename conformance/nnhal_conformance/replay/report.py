"""What came of a replay, as text and as JSON."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nnhal_conformance.replay.recording import Recording
from nnhal_conformance.replay.session import Match, Played

_MOST_LINES = 10


@dataclass
class Divergence:
    """`ops` are names in the recorded model. `graph` is the shrunk case, which `case` holds,
    unless the fault needs the earlier calls.
    """

    call: int
    ops: list[str]
    type: str
    message: str
    graph: str
    case: str
    command: str


@dataclass
class Report:
    recording: Recording
    device: str
    played: Sequence[Played]
    compared: bool
    withheld: list[str]
    divergence: Divergence | None

    @property
    def passed(self) -> bool:
        """The reference, if it was asked, judges instead of the recording, which may be wrong."""
        if self.divergence or any(entry.diverges for entry in self.played):
            return False
        return self.compared or all(m.passed for entry in self.played for m in entry.recorded)

    def _merged(self, field: str) -> dict[str, str]:
        return {k: v for entry in self.played for k, v in getattr(entry.outcome, field).items()}

    def _recorded_status(self, number: int) -> str:
        if result := self.recording.returns.get(number):
            return result.status
        return "ok" if self.recording.calls[number].entry.startswith("release") else "no return"

    def as_json(self) -> dict[str, Any]:
        def listed(matches: list[Match]) -> list[dict[str, Any]]:
            return [
                vars(m)
                | {"passed": m.passed, "error": m.error if math.isfinite(m.error) else "inf"}
                for m in matches
            ]

        return {
            "passed": self.passed,
            "device": self.device,
            "calls": [
                {
                    "call": entry.call.call,
                    "function": entry.call.entry,
                    "status": entry.outcome.status,
                    "message": entry.outcome.message,
                    "recorded_status": self._recorded_status(entry.call.call),
                    "against_recording": listed(entry.recorded),
                    "against_reference": listed(entry.reference),
                }
                for entry in self.played
            ],
            "refused": self._merged("refused"),
            "fallback": self._merged("elsewhere"),
            "withheld_options": self.withheld,
            "first_divergence": self.divergence and vars(self.divergence),
        }

    def __str__(self) -> str:
        # Names come from the recording, and must not steer the terminal.
        text = "\n".join(self._lines())
        return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)

    def _lines(self) -> Iterator[str]:
        tally = _tally(Counter(entry.call.entry for entry in self.played))
        total = len(self.recording.calls)
        yield f"replayed {len(self.played)} of {total} calls on {self.device}: {tally}"
        if self.withheld:
            names = ", ".join(self.withheld)
            yield f"recorded options that name files need --driver-option to apply: {names}"
        elsewhere = self._merged("elsewhere")
        yield from _few(
            f"refused, and {f'run on {elsewhere[name]}' if name in elsewhere else 'decomposed'}: "
            f"{name}: {reason}"
            for name, reason in self._merged("refused").items()
        )
        yield from _few(self._events())
        yield from self._outputs("recorded", "the recording")
        yield from self._outputs("reference", "the reference")
        if found := self.divergence:
            yield f"first to diverge: {', '.join(found.ops)} ({found.type}), in call {found.call}"
            yield from (f"  {line}" for line in (*found.graph.splitlines(), found.message))
            yield f"  repeat it with: {found.command}"
        elif self.compared:
            yield "no operator diverges" + ("" if self.passed else " in a case of its own")
        yield "passed" if self.passed else "FAILED"

    def _events(self) -> Iterator[str]:
        for entry in self.played:
            outcome, recorded = entry.outcome, self._recorded_status(entry.call.call)
            if outcome.status != "skipped" and (outcome.status, recorded) != ("ok", "ok"):
                message = f": {outcome.message}" if outcome.message else ""
                where = f"call {entry.call.call}, {entry.call.entry}"
                yield f"{where}: {outcome.status}{message} (recorded: {recorded})"

    def _outputs(self, field: str, title: str) -> Iterator[str]:
        matches: list[tuple[int, int, Match]] = [
            (entry.call.call, index, match)
            for entry in self.played
            for index, match in enumerate(getattr(entry, field))
        ]
        yield from _few(
            f"call {number}, output {index} differs from {title}: "
            f"the error is {match.error:.3g}, and {match.allowed:g} is allowed"
            for number, index, match in matches
            if not match.passed
        )
        if matches:
            kinds = Counter(
                "identical" if m.identical else "within tolerance" if m.passed else "different"
                for *_, m in matches
            )
            yield f"outputs against {title}: {_tally(kinds)}"
        elif field == "recorded" and not any(entry.outcome.faulty for entry in self.played):
            yield "there were no true outputs to compare with the recording's"


def _tally(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in counts.items())


def _few(lines: Iterator[str]) -> list[str]:
    listed = list(lines)
    more = len(listed) - _MOST_LINES
    return [*listed[:_MOST_LINES], f"and {more} more"] if more > 0 else listed
