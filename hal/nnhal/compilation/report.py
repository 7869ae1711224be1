"""What a compilation decided, and why."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict

_LONGEST_LIST = 20


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class PartitionEntry(_Entry):
    device: str
    ops: list[str]


class Refusal(_Entry):
    op: str
    device: str
    reason: str


class Timing(_Entry):
    """The mean time of what ran for `ops`. A driver books a fused group to one of its members."""

    ops: list[str]
    type: str
    device: str
    milliseconds: float


class Report(_Entry):
    """Operators go by their names in `model.ops`. It prints as a table."""

    partitions: list[PartitionEntry]
    # Operators that vanished, or that depend on shapes alone.
    folded: list[str]
    # Control flow, and operators whose results decide sizes.
    host: list[str]
    refusals: list[Refusal]
    # These three go by device name.
    skipped_devices: dict[str, str]
    ignored_options: dict[str, list[str]]
    deviations: dict[str, list[str]]
    cache: Literal["hit", "miss", "off"] = "off"
    tuning: Literal["hit", "measured", "off"] = "off"
    # For each call of the model so far, with `Options.profile`.
    profile: list[Timing] = []

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        yield from table(
            ["partition", "device", "operators", "kinds"],
            [(i, p.device, len(p.ops), _tally(p.ops)) for i, p in enumerate(self.partitions)],
        )
        for title, names in (("folded", self.folded), ("on the host", self.host)):
            if names:
                yield f"{title}: {_tally(names)}"
        if self.refusals:
            yield ""
            rows = [(refusal.op, refusal.device, refusal.reason) for refusal in self.refusals]
            yield from _shortened(table(["refused", "by", "reason"], rows))
        for device, reason in self.skipped_devices.items():
            yield f"skipped {device}: {reason}"
        for device, options in self.ignored_options.items():
            yield f"{device} did not honour: {', '.join(options)}"
        for device, deviations in self.deviations.items():
            yield f"{device} declares: {', '.join(deviations)}"
        yield f"cache: {self.cache}, tuning: {self.tuning}"
        if self.profile:
            yield ""
            slowest = sorted(self.profile, key=lambda timing: -timing.milliseconds)
            times = [(f"{t.milliseconds:.3f}", t.device, t.type, t.ops[-1]) for t in slowest]
            yield from _shortened(table(["ms", "device", "type", "operator"], times))


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _shortened(lines: list[str]) -> list[str]:
    more = len(lines) - 1 - _LONGEST_LIST
    return [*lines[: _LONGEST_LIST + 1], f"and {more} more"] if more > 0 else lines


def _tally(names: Sequence[str]) -> str:
    counts = Counter(name.rpartition("_")[0] or name for name in names)
    shown = [f"{count} {kind}" for kind, count in counts.most_common(6)]
    return ", ".join(shown + ["..."] * (len(counts) > len(shown)))
