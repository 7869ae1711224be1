"""What a compilation decided, and why."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict

from nnhal import files
from nnhal.errors import InvalidArgumentError, printable

_LONGEST_LIST = 20
_LAYERS_SHOWN = 2


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class PartitionEntry(_Entry):
    device: str
    ops: list[str]
    # The mean time for each call of the model, copies included, with `Options.profile`.
    milliseconds: float | None = None


class Refusal(_Entry):
    op: str
    device: str
    reason: str


class Timing(_Entry):
    """The mean time of what ran for `ops`. A driver books a fused group to one of its members."""

    ops: list[str]
    type: str
    device: str
    partition: int
    milliseconds: float
    # The source model's layers or nodes that `ops` came from, the one that gave `type` first.
    layers: list[str] = []

    @property
    def label(self) -> str:
        """For a person: the layers, or for a model that names none, the operator."""
        # TFLite's converter joins the names of all that it has fused with semicolons.
        names = [layer.partition(";")[0] for layer in self.layers] or self.ops[-1:]
        more = [f"{len(names) - _LAYERS_SHOWN} more"] * (len(names) > _LAYERS_SHOWN)
        return " + ".join([*names[:_LAYERS_SHOWN], *more])


class Verdict(_Entry):
    """How an accelerator that was neither named nor certified did against `cpu` on this model.

    It has `failed` if it raised an error, crashed or hung. It is `untried` if nothing could be
    compared, and `unavailable` if it was absent or full, which no cache keeps.
    """

    outcome: Literal["used", "wrong", "slower", "failed", "untried", "unavailable"]
    reason: str
    # Of a call, copies included, if it came to be timed.
    milliseconds: float | None = None
    cpu_milliseconds: float | None = None
    cached: bool = False

    @property
    def used(self) -> bool:
        return self.outcome == "used"

    def __str__(self) -> str:
        return f"{self.outcome} by {'a cached' if self.cached else 'a'} trial: {self.reason}"


class AppliedCertificate(_Entry):
    """`signer` is a public key, and is there only if `Options.certifiers` had it checked."""

    path: str
    date: str
    verdict: str
    suite_version: str
    profiles: list[str]
    signer: str | None = None

    def __str__(self) -> str:
        facts = self.verdict, self.date, f"suite {self.suite_version}", self.signer and "signed"
        return f"{self.path} ({', '.join(filter(None, facts))})"


class Report(_Entry):
    """Operators go by their names in `model.ops`. It prints as a table."""

    partitions: list[PartitionEntry]
    # Operators that vanished, or that depend on shapes alone.
    folded: list[str]
    # Control flow, and operators whose results decide sizes.
    host: list[str]
    refusals: list[Refusal]
    # These five go by device name.
    skipped_devices: dict[str, str]
    ignored_options: dict[str, list[str]]
    deviations: dict[str, list[str]]
    trials: dict[str, Verdict] = {}
    certificates: dict[str, list[AppliedCertificate]] = {}
    cache: Literal["hit", "miss", "off"] = "off"
    tuning: Literal["hit", "measured", "off"] = "off"
    # What heterogeneous tuning measured: the whole model on each device, and its best "split".
    measured_ms: dict[str, float] = {}
    # Why a cache missed, and what tuning could not do.
    notes: list[str] = []
    # The bytes that the calls so far have copied between memories.
    transfers: int = 0
    # For each call of the model so far, with `Options.profile`.
    profile: list[Timing] = []

    def __str__(self) -> str:
        return printable("\n".join(self._lines()))

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the profile of a mean call in Chrome's trace format, which Perfetto opens."""
        if not self.profile:
            raise InvalidArgumentError("there is no profile: compile with profile=True, and run")
        tracks = list(dict.fromkeys(entry.device for entry in self.partitions))
        events: list[dict[str, object]] = [
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": tid, "args": {"name": device}}
            for tid, device in enumerate(tracks, start=1)
        ]

        def add(name: str, device: str, start: float, length: float, ops: list[str]) -> float:
            place = {"pid": 1, "tid": tracks.index(device) + 1, "ts": start * 1e3}
            events.append(
                {"ph": "X", "name": name, **place, "dur": length * 1e3, "args": {"ops": ops}}
            )
            return start + length

        end = 0.0
        for index, entry in enumerate(self.partitions):
            start, end = (
                end,
                add(f"partition {index}", entry.device, end, entry.milliseconds or 0, []),
            )
            for timing in self.profile:
                if timing.partition == index and timing.milliseconds:
                    name = f"{timing.label} ({timing.type})" if timing.layers else timing.type
                    start = add(name, entry.device, start, timing.milliseconds, timing.ops)
        files.write(path, json.dumps({"traceEvents": events}))

    def _lines(self) -> Iterator[str]:
        header = ["partition", "device", "operators", *["ms"] * bool(self.profile), "kinds"]
        yield from table(
            header,
            [
                (
                    i,
                    p.device,
                    len(p.ops),
                    *[f"{p.milliseconds or 0:.3f}"] * bool(self.profile),
                    _tally(p.ops),
                )
                for i, p in enumerate(self.partitions)
            ],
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
        yield from (f"{device} is {v}" for device, v in self.trials.items() if v.used)
        for device, applied in self.certificates.items():
            yield from (f"{device} is held to the certificate {one}" for one in applied)
        for device, options in self.ignored_options.items():
            yield f"{device} did not honour: {', '.join(options)}"
        for device, deviations in self.deviations.items():
            yield f"{device} declares: {', '.join(deviations)}"
        yield f"cache: {self.cache}, tuning: {self.tuning}"
        if self.transfers:
            yield f"copied between memories: {self.transfers:,} bytes"
        if self.measured_ms:
            yield "measured: " + ", ".join(f"{n} {t:.3g} ms" for n, t in self.measured_ms.items())
        yield from self.notes
        if self.profile:
            yield ""
            slowest = sorted(self.profile, key=lambda timing: -timing.milliseconds)
            times = [(f"{t.milliseconds:.3f}", t.device, t.type, t.label) for t in slowest]
            yield from _shortened(table(["ms", "device", "type", "layer"], times))


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[printable(cell, keep="") for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _shortened(lines: list[str]) -> list[str]:
    more = len(lines) - 1 - _LONGEST_LIST
    return [*lines[: _LONGEST_LIST + 1], f"and {more} more"] if more > 0 else lines


def _tally(names: Sequence[str]) -> str:
    counts = Counter(name.rpartition("_")[0] or name for name in names)
    shown = [f"{count} {kind}" for kind, count in counts.most_common(6)]
    return ", ".join(shown + ["..."] * (len(counts) > len(shown)))
