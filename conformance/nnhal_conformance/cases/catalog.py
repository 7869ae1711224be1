"""The list of cases. A name and a seed determine a case."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

import nnhal
from nnhal import ops
from nnhal.ops import Draw
from nnhal_conformance.cases.blocks import BLOCKS, block
from nnhal_conformance.cases.case import Case, RunSettings
from nnhal_conformance.cases.device_checks import DEVICE_CHECKS, device_cases
from nnhal_conformance.cases.graphs import driver_operators, random_graph
from nnhal_conformance.cases.net import Net

GRAPH = "graph"
RELAXED = "relaxed"
_CONTRACT_CHECKS = (
    "concurrency",
    "export",
    "context",
    "execution",
    "deadline",
    "cancellation",
    "tuning",
    "malformed",
    "leaks",
)
CHECKS = (*_CONTRACT_CHECKS, *DEVICE_CHECKS)
# Runs overlap, can be stopped midway, and are worth tuning, only if they take a while.
_NEED_TIME = ("concurrency", "deadline", "cancellation", "tuning")

# The themes of an operator's cases after the first, which is a sweep.
_THEMES: tuple[Any, ...] = (
    *("edge", "special", "degenerate", "small", "long", "edge", "special", "large", "edge"),
    *("medium", "special", "degenerate", "edge", "long", "medium", "special", "small", "edge"),
)
_HUGE = 26
# Cases in a quick and in a full run, before an operator's or a block's own factor.
_PER_OPERATOR = {
    "float32": (9, 45),
    **dict.fromkeys(("int32", "int64", "qint8", "quint8"), (3, 18)),
    "quint16": (1, 3),
}
_PER_OTHER_TYPE = (2, 9)
_RELAXED = {"float32": (2, 9), "float16": (1, 3)}
_PER_BLOCK = {"float32": (6, 36), "qint8": (2, 12)}
_PER_OTHER_BLOCK = (1, 4)
_GRAPHS = {
    "float32": (80, 1000),
    "qint8": (15, 150),
    **dict.fromkeys(("quint8", "int32", "float16"), (5, 60)),
    **dict.fromkeys(("qint16", "int64", "uint8", "bool", "float64", "bfloat16"), (2, 20)),
}
_PER_OTHER_CUSTOM_TYPE = (5, 18)
# The others test the driver alone, and only the host can tell a custom operator's malformed graph.
_CUSTOM_CHECKS = ("concurrency", "export", "context")
_CHECKED_TYPES = ("float32", "qint8")


def _is_custom(subject: str) -> bool:
    return "." in subject


@dataclass(frozen=True)
class Spec:
    """`subject` is an operator, a block or `graph`. `mode` is `relaxed`, a check, or empty."""

    subject: str
    type: str
    index: int
    mode: str = ""

    def __str__(self) -> str:
        return f"{self.subject}/{self.type}/{self.index}" + f"/{self.mode}" * bool(self.mode)

    @classmethod
    def parse(cls, name: str) -> Spec:
        subject, type, index, *mode = name.split("/")
        return cls(subject, type, int(index), "".join(mode))

    @property
    def single(self) -> bool:
        return self.subject in ops.OPERATORS or _is_custom(self.subject)

    @property
    def group(self) -> tuple[str, str, str]:
        return self.subject, self.type, self.mode if self.mode in CHECKS else ""

    @property
    def theme(self) -> str:
        return str(self._theme()[0])

    def _theme(self) -> tuple[Any, int]:
        if not self.single:
            return "linked", self.index
        if self.mode in CHECKS:
            slow = self.mode in _NEED_TIME and not self.index % 2
            return "large" if slow else "edge", self.index
        if not self.index or (self.index, self.type) == (_HUGE, "float32"):
            return "huge" if self.index else "sweep", 0
        rounds, place = divmod(self.index - 1, len(_THEMES))
        theme = _THEMES[place]
        return theme, rounds * _THEMES.count(theme) + _THEMES[:place].count(theme)

    def draw(self, seed: int, replay: Sequence[int] | None = None) -> tuple[Case, list[int]]:
        """The case and the choices behind it. With `replay`, the one for those choices."""
        if replay is None:
            return self._first_valid(seed)[1]
        return self._attempt(seed, _valid_attempt(self, seed), replay)

    def _first_valid(self, seed: int) -> tuple[int, tuple[Case, list[int]]]:
        for attempt in range(300):
            try:
                return attempt, self._attempt(seed, attempt, None)
            except nnhal.InvalidModelError as error:
                last = error
        raise nnhal.InvalidModelError(f"no valid case came of `cases` of {self.subject}: {last}")

    def _attempt(
        self, seed: int, attempt: int, replay: Sequence[int] | None
    ) -> tuple[Case, list[int]]:
        theme, turn = self._theme()
        draw = Draw(self.type, theme, f"{self} {seed} {attempt}", turn, replay)
        with np.errstate(all="ignore"):
            case = self._build(draw)
        return replace(case, settings=self._settings(seed, draw.large)), draw.made

    def _build(self, draw: Draw) -> Case:
        if not self.single:
            return random_graph(draw) if self.subject == GRAPH else block(self.subject, draw)
        net = Net(draw)
        net.add(net.node(ops.find(self.subject).cases(draw)))
        return net.case()

    def _settings(self, seed: int, large: bool) -> RunSettings:
        dice = random.Random(f"{self} {seed}")
        return RunSettings(
            "relaxed" if self.mode == RELAXED else "exact",
            dice.choice((1, 2, 3, 4) if large else (1, 1, 1, 1, 1, 1, 2, 3)),
            self.mode if self.mode in CHECKS else None,
            shifted=dice.random() < 0.3,
            decoy_first=dice.random() < 0.5,
        )


@lru_cache(maxsize=1)
def _valid_attempt(spec: Spec, seed: int) -> int:
    """A replay takes its data from the attempt that gave the case."""
    return spec._first_valid(seed)[0]


def catalog(quick: bool = False, custom: Sequence[str] = ()) -> Iterator[Spec]:
    """Every case, with those of the `custom` operators. A quick run's are among a full one's."""

    def run(
        subject: str, type: str, counts: tuple[int, int], effort: int, mode: str = ""
    ) -> Iterator[Spec]:
        count = counts[0] * min(effort, 1 + effort // 3) if quick else counts[1] * effort
        return (Spec(subject, type, index, mode) for index in range(count))

    def checks(subject: str, type: str, effort: int, attributes: bool = False) -> Iterator[Spec]:
        for check in _CONTRACT_CHECKS:
            # An export must carry each attribute's every value.
            count = 8 if attributes and check == "export" else 1
            yield from run(subject, type, (type == "float32" and effort > 3, count), effort, check)

    for op in driver_operators():
        types = op.case_types()
        for type in types:
            yield from run(op.name, type, _PER_OPERATOR.get(type, _PER_OTHER_TYPE), op.effort)
            yield from run(op.name, type, _RELAXED.get(type, (0, 0)), op.effort, RELAXED)
            if type == "float32" or (type == "qint8" and op.effort > 2):
                yield from checks(op.name, type, min(op.effort, 4), bool(op.schema()))
            elif type == types[-1] and "float32" not in types:
                yield from checks(op.name, type, 1)
    for op in map(ops.find, custom):
        for position, type in enumerate(map(str, op.dtypes)):
            yield from run(
                op.name,
                type,
                _PER_OTHER_CUSTOM_TYPE if position else _PER_OPERATOR["float32"],
                op.effort,
            )
        for check in _CUSTOM_CHECKS:
            yield from run(op.name, str(op.dtypes[0]), (1, 2), 1, check)
    for name, (_, types, effort) in BLOCKS.items():
        for type in types:
            yield from run(name, type, _PER_BLOCK.get(type, _PER_OTHER_BLOCK), effort)
            yield from run(name, type, _RELAXED.get(type, (0, 0)), effort, RELAXED)
            if type in _CHECKED_TYPES:
                yield from checks(name, type, 1)
    for type, counts in _GRAPHS.items():
        yield from run(GRAPH, type, counts, 1)
        yield from run(GRAPH, type, _RELAXED.get(type, (0, 0)), 10, RELAXED)
        yield from checks(GRAPH, type, 8 if type in _CHECKED_TYPES else 2)
    yield from (Spec(*fields) for fields in device_cases(quick))


def select(
    quick: bool = False,
    subjects: Sequence[str] = (),
    types: Sequence[str] = (),
    names: Sequence[str] = (),
) -> list[Spec]:
    """The cases that match each of the lists that is not empty. A subject may also be a check."""
    named = (*subjects, *(name.partition("/")[0] for name in names))
    custom = list(dict.fromkeys(filter(_is_custom, named)))
    everything = list(catalog(custom=custom))
    wanted = [{item.lower() for item in items} for items in (subjects, types, names)]

    def keys(spec: Spec) -> tuple[set[str], ...]:
        return {spec.subject.lower(), spec.mode}, {spec.type}, {str(spec).lower()}

    for position, kind in enumerate(("operator, block or check", "type", "case")):
        if not wanted[position]:
            continue
        known = set().union(*(keys(spec)[position] for spec in everything))
        if unknown := sorted(wanted[position] - known):
            raise nnhal.InvalidArgumentError(
                f"there is no {kind} named {', '.join(unknown)}; `nnhal conform --list` shows all"
            )
    specs = list(catalog(True, custom)) if quick and not names else everything
    if not any(wanted):
        return specs
    return [s for s in specs if all(w & k or not w for w, k in zip(wanted, keys(s), strict=True))]
