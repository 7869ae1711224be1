"""The list of cases. A name and a seed determine a case."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import nnhal
from nnhal import ops
from nnhal.ops import Form
from nnhal_conformance.cases import crossing, limits, ordering, pairs
from nnhal_conformance.cases.architectures import ARCHITECTURES
from nnhal_conformance.cases.blocks import BLOCKS
from nnhal_conformance.cases.case import Case, Decoy, Neighbours, Precision, Preference, RunSettings
from nnhal_conformance.cases.device_checks import DEVICE_CHECKS, device_cases
from nnhal_conformance.cases.graphs import driver_operators
from nnhal_conformance.cases.neighbours import with_all_digits
from nnhal_conformance.cases.recipes import Drawn, Recipe, first_valid

GRAPH, PAIRS = "graph", "pairs"
RELAXED, LIMITS, FORMS, PATTERNS = "relaxed", "limits", "forms", "patterns"
CROSSED, SCALARS, TWINS, SEQUENCES = "crossed", "scalars", "twins", "sequences"
ORDERED, SCALES, COINCIDENCES = "ordered", "scales", "coincidences"
# The theme of each of the modes whose cases no profile demands.
_STEERED = {LIMITS: "lean", FORMS: "small", PATTERNS: "patterned"}
_STEERED |= {CROSSED: "lean", SCALARS: "small", TWINS: "small", SEQUENCES: "small"}
_STEERED |= {ORDERED: "lean", SCALES: "small", COINCIDENCES: "small"}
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
# Whole vectors and tiles, for which drivers have fast paths, equal sizes, and high ranks.
_FORMS = (
    *(Form(4, 16), Form(4, side=4), Form(3, 32, 16), Form(5), Form(4, 32, 2), Form(2, side=16)),
    *(Form(4, 8, 4), Form(3, side=8), Form(2, 64, 32), Form(6), Form(4, 4), Form(4, 64)),
    *(Form(4, side=3), Form(2, side=64), Form(4, 16, 8), Form(3, 8, 8), Form(4, side=8)),
)
# By a case's place among the themes.
_NEIGHBOURS: dict[int, Neighbours] = {9: "poison", 13: "poison", 6: "lookalikes", 17: "lookalikes"}
_NEIGHBOURS_BY_FORM: dict[int, Neighbours] = dict.fromkeys((1, 5, 7, 12), "lookalikes")
_DECOYS: tuple[Decoy, ...] = (
    *("reversed", "reversed", "reversed", "reversed", "poison", "poison", "poison"),
    *("loud", "loud", "zeros", "zeros", "middle", "first", "last"),
)
_PREFERENCES: tuple[Preference, ...] = ("throughput", "low_power", *(("latency",) * 10))
# Cases in a quick and in a full run, before an operator's or a block's own factor.
_PER_OPERATOR = {
    "float32": (9, 45),
    **dict.fromkeys(("int32", "int64", "qint8", "quint8"), (3, 18)),
    "quint16": (1, 3),
}
_PER_OTHER_TYPE = (2, 9)
# In a full run: on an operator's main type, on qint8, and on the other common types.
_PER_STEERED = {LIMITS: (5, 2, 1), FORMS: (7, 3, 1), PATTERNS: (12, 5, 2)}
_COMMON_TYPES = ("float32", "float16", "qint8", "quint8", "int32", "int64")
_RELAXED = {"float32": (2, 9), "float16": (1, 3)}
_PER_BLOCK = {"float32": (5, 36), "qint8": (2, 12)}
_PER_OTHER_BLOCK = (1, 4)
_ONLY_IN_FULL = (
    *("outlier", "crowded", "shared_weights"),
    *("chains", "still_read", "abreast", "rearrangements"),
)
_GRAPHS = {
    "float32": (36, 1000),
    "qint8": (10, 150),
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
    """`subject` is an operator, a block, a network, `pairs` or `graph`. `mode` is `relaxed`, one of
    `_STEERED`, a check, or empty. A `searched` case depends on what the device claims."""

    subject: str
    type: str
    index: int
    mode: str = ""
    searched: bool = False

    def __str__(self) -> str:
        index = f"{'+' * self.searched}{self.index}"
        return f"{self.subject}/{self.type}/{index}" + f"/{self.mode}" * bool(self.mode)

    @classmethod
    def parse(cls, name: str) -> Spec:
        subject, type, index, *mode = name.split("/")
        return cls(subject, type, int(index), "".join(mode), index.startswith("+"))

    @property
    def single(self) -> bool:
        return self.subject in ops.OPERATORS or _is_custom(self.subject)

    @property
    def group(self) -> tuple[str, str, str]:
        return self.subject, self.type, self.mode if self.mode in CHECKS else ""

    @property
    def precision(self) -> Precision:
        return "relaxed" if self.mode == RELAXED else "exact"

    @property
    def theme(self) -> str:
        return str(self._theme()[0])

    def _theme(self) -> tuple[Any, int]:
        if not self.single:
            return "linked", self.index
        if self.mode in _STEERED:
            return _STEERED[self.mode], self.index
        if self.mode in CHECKS:
            slow = self.mode in _NEED_TIME and not self.index % 2
            return "large" if slow else "edge", self.index
        if not self.index or (self.index, self.type) == (_HUGE, "float32"):
            return "huge" if self.index else "sweep", 0
        rounds, place = divmod(self.index - 1, len(_THEMES))
        theme = _THEMES[place]
        return theme, rounds * _THEMES.count(theme) + _THEMES[:place].count(theme)

    def draw(self, seed: int, replay: Sequence[int] | None = None) -> tuple[Case, list[int]]:
        """A listed case and the choices behind it. With `replay`, the one for those choices."""
        drawn = self.drawn(seed)
        drawn = drawn if replay is None else drawn.recipe.draw(replay)
        return self.case(drawn, seed), drawn.choices

    def drawn(self, seed: int) -> Drawn:
        assert not self.searched
        return first_valid(self._recipes(seed))

    def _recipes(self, seed: int) -> Iterator[Recipe]:
        (theme, turn), name = self._theme(), f"{self} {seed}"
        if self.mode == LIMITS:
            first = _vast(ops.find(self.subject), self.type)
            if turn < first:
                yield from limits.vast(self.subject, self.type, seed, turn, first)
            yield from limits.long(self.subject, self.type, name, turn - first)
        if self.mode == CROSSED:
            count = _crossed(ops.find(self.subject), self.type)
            yield from crossing.crossed(self.subject, self.type, seed, turn % count, count)
        for attempt in range(300):
            recipe = Recipe(self.subject, self.type, theme, f"{name} {attempt}", turn)
            if self.mode == FORMS:
                # A form that the operator cannot take gives way to any other.
                place = turn + attempt // 3 * (1 + turn // len(_FORMS))
                place = place if attempt < 30 else attempt
                recipe = recipe.steered(form=_FORMS[place % len(_FORMS)], most=2**16)
            elif self.mode == ORDERED:
                dice = random.Random(recipe.name)
                sizes = {dice.randrange(6): dice.randint(1100, 2300)}
                recipe = replace(recipe, manner="ordered").steered(sizes=sizes, most=2**15)
            elif self.mode in (SCALARS, SCALES, TWINS, SEQUENCES, COINCIDENCES):
                recipe = self._in_manner(recipe)
            yield recipe.steered() if self.mode in (PATTERNS, CROSSED) else recipe

    def _in_manner(self, recipe: Recipe) -> Recipe:
        if self.mode == SCALARS:
            return replace(recipe, manner="scalars")
        if self.mode == COINCIDENCES:
            return replace(recipe, manner="coincidences")
        # Some have whole vectors and tiles, since only fast kernels pack and keep anything.
        recipe = recipe.steered(most=2**14)
        recipe = replace(recipe, theme="edge") if self.index % 4 > 1 else recipe
        if self.mode == SCALES:
            return replace(recipe, manner="scales")
        if self.mode == TWINS:
            return recipe if self._among_lookalikes else replace(recipe, manner="twins")
        return recipe if self.index % 2 else replace(recipe, manner="inputs")

    @property
    def _among_lookalikes(self) -> bool:
        return self.mode == TWINS and self.index % 3 == 1

    def case(self, drawn: Drawn, seed: int) -> Case:
        """With the way in which it is run."""
        usual = drawn.case.usual and not (self.searched or self.mode in _STEERED)
        graph = drawn.case.graph
        if (self.mode, self.type, self.index % 2) == ("export", "float32", 1) and self.single:
            graph = graph.mapped(lambda node: replace(node, op=with_all_digits(node.op)))
        return replace(drawn.case, graph=graph, settings=self._settings(seed), usual=usual)

    def _settings(self, seed: int) -> RunSettings:
        dice = random.Random(f"{self} {seed}")
        threads = (1, 2, 3, 4) if self.theme in ("large", "huge") else (1, 1, 1, 1, 1, 1, 2, 3)
        settings = RunSettings(
            self.precision,
            dice.choice((1, 1, 2, 3, 4, 7, 16) if self.mode in (LIMITS, CROSSED) else threads),
            self.mode if self.mode in CHECKS else None,
            shifted=dice.random() < 0.3,
            decoy_first=dice.random() < 0.5,
            decoy=dice.choice(_DECOYS),
            neighbours=self._neighbours(),
            preference=dice.choice(_PREFERENCES),
        )
        if self.mode == SEQUENCES:
            return replace(settings, decoy="sequence")
        # Only after such data can a stale result pass for a fresh one.
        similar = settings.decoy in ("middle", "first", "last")
        return replace(settings, decoy_first=True) if similar else settings

    def _neighbours(self) -> Neighbours:
        if self._among_lookalikes:
            return "each"
        if self.mode not in ("", RELAXED, FORMS) or self.theme in ("large", "huge"):
            return "none"
        places = _NEIGHBOURS_BY_FORM if self.mode == FORMS else _NEIGHBOURS
        return places.get(self.index % len(_THEMES), "none")


def needed(passed: int, refused: int) -> int:
    """How many distinct cases must pass for an operator and type to count as tested."""
    return 100 if refused > passed else 8


def _vast(op: type[ops.Operator], type: str) -> int:
    """How many cases have an axis beyond 2¹⁶. An operator has up to six kinds of axis."""
    if issubclass(op, ops.Elementwise):
        single = len(op.operands()) == 1
        if type == _main_type(op):
            return 1 if single else 4
        return int(type in _COMMON_TYPES and op.effort > 1)
    if type == _main_type(op):
        return 6 * (1 + op.effort // 4)
    return 6 * (type in ("qint8", "float16") and op.effort > 1) or int(type in _COMMON_TYPES)


def _main_type(op: type[ops.Operator]) -> str:
    types = op.case_types()
    return next((type for type in ("float32", "int32") if type in types), types[0])


def _crossed(op: type[ops.Operator], type: str) -> int:
    """How many cases pair an axis of several blocks with the operator's other traits."""
    main, common = type == _main_type(op), type in _COMMON_TYPES
    if issubclass(op, ops.Elementwise):
        return 1 if len(op.operands()) == 1 else 6 if main else 2 if common else 1
    effort = min(max(op.effort, 2 * bool(op.schema())), 4)
    # Enough for each choice of an attribute to meet the axis that the operator works along.
    choices = max((len(attribute.choices) for attribute in op.schema()), default=0)
    return max(effort * (15 if main else 6 if common else 2), choices * (3 if common else 2))


def _conjunctions(op: type[ops.Operator], type: str) -> dict[str, int]:
    main, common = type == _main_type(op), type in _COMMON_TYPES
    elementwise, operands = issubclass(op, ops.Elementwise), len(op.operands())
    effort = 1 if elementwise else min(op.effort, 4)
    varies = bool(op.schema()) or not elementwise
    scalars = 6 if main else 4 if type in ("int32", "int64") else 2
    large = bool(ordering.magnitudes(op))
    along = large or ordering.works_along_an_axis(op)
    # An operator that only moves data cannot tell one order from another.
    orders = 2 if op.moves_data else len(ordering.ORDERS)
    scales = {"qint8": min(op.effort, 8), "quint8": (effort + 1) // 2}.get(type, effort // 2)
    crowds = 2 + 2 * min(op.effort, 4) if main else int(common and op.effort > 1)
    # These take floats, and quantized weights.
    dynamic = issubclass(op, ops.DynamicLinear | ops.DynamicConv)
    return {
        CROSSED: _crossed(op, type),
        ORDERED: along * (orders if main else orders // 2 * common * large or common),
        SCALES: effort if dynamic else scales * type.startswith("q"),
        COINCIDENCES: crowds * (bool(op.schema()) or operands > 1 or not elementwise),
        SCALARS: scalars * (elementwise and operands == 2),
        TWINS: (4 * effort if main else 3 if common else 1) if varies else 2 * common,
        SEQUENCES: (4 * effort if main else effort * common) if operands > 1 else int(main),
    }


def _steered(op: type[ops.Operator], type: str) -> Iterator[Spec]:
    simple = issubclass(op, ops.Elementwise) and op.effort == 1
    for mode, counts in _PER_STEERED.items():
        kind = 0 if type == _main_type(op) else 1 if type == "qint8" else 2
        count = counts[kind] * op.effort if type in _COMMON_TYPES or not kind else int(not simple)
        count = -(-count // 3) if simple and len(op.operands()) == 1 else count
        count += _vast(op, type) * (mode == LIMITS)
        yield from (Spec(op.name, type, index, mode) for index in range(count))
    for mode, count in _conjunctions(op, type).items():
        yield from (Spec(op.name, type, index, mode) for index in range(count))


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
            yield from () if quick else _steered(op, type)
            if type == "float32" or (type == "qint8" and op.effort > 2):
                yield from checks(op.name, type, min(op.effort, 4), bool(op.schema()))
            elif type == types[-1] and "float32" not in types:
                yield from checks(op.name, type, 1)
            elif type in _COMMON_TYPES and op.effort > 1:
                # Each type has kernels, constants and scratch of its own.
                yield from run(op.name, type, (0, 2), 1, "export")
                yield from () if quick else [Spec(op.name, type, 1, "concurrency")]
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
            if quick and name in _ONLY_IN_FULL:
                break
            yield from run(name, type, _PER_BLOCK.get(type, _PER_OTHER_BLOCK), effort)
            yield from run(name, type, _RELAXED.get(type, (0, 0)), effort, RELAXED)
            if type in _CHECKED_TYPES:
                yield from checks(name, type, 1)
    for type in () if quick else pairs.TYPES:
        yield from run(PAIRS, type, (0, pairs.count(type)), 1)
    for name, (_, counts_by_type) in ARCHITECTURES.items():
        for type, count in counts_by_type.items():
            yield from run(name, type, (0, count), 1)
        yield from run(name, "float32", (0, 1), 1, RELAXED)
        yield from run(name, "float32", (0, 1), 1, "export")
    for type, counts in _GRAPHS.items():
        yield from run(GRAPH, type, counts, 1)
        yield from run(GRAPH, type, _RELAXED.get(type, (0, 0)), 10, RELAXED)
        yield from checks(GRAPH, type, 8 if type in _CHECKED_TYPES else 2)
    yield from (Spec(*fields) for fields in device_cases(quick))


def _searched(names: Sequence[str], listed: Sequence[Spec]) -> Iterator[Spec]:
    """Those that are named. They are on no list, but their operator, type and mode are."""
    wanted = []
    for name in names:
        with suppress(ValueError):
            wanted += [spec for spec in [Spec.parse(name.lower())] if spec.searched]
    kinds = {(s.subject.lower(), s.type, s.mode): s.subject for s in listed} if wanted else {}
    for spec in wanted:
        if subject := kinds.get((spec.subject, spec.type, spec.mode)):
            yield replace(spec, subject=subject)


def select(
    quick: bool = False,
    subjects: Sequence[str] = (),
    types: Sequence[str] = (),
    names: Sequence[str] = (),
) -> list[Spec]:
    """The cases that match each of the lists that is not empty. A subject may also be a check."""
    named = (*subjects, *(name.partition("/")[0] for name in names))
    custom = list(dict.fromkeys(filter(_is_custom, named)))
    if not (subjects or types or names):
        return list(catalog(quick))
    everything = list(catalog(custom=custom))
    everything += _searched(names, everything)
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
    return [s for s in specs if all(w & k or not w for w, k in zip(wanted, keys(s), strict=True))]
