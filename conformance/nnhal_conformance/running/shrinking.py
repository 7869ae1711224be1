"""Looks for the smallest case that still fails."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

import nnhal
from nnhal.driver import Array, Node, Value, WorkerLost, validate
from nnhal_conformance.cases.case import Case, RunSettings
from nnhal_conformance.cases.catalog import Spec
from nnhal_conformance.cases.recipes import Recipe
from nnhal_conformance.running.checker import Checker
from nnhal_conformance.running.results import Cell, Result
from nnhal_conformance.running.runner import Runner

_ATTEMPTS = 400
# A crash costs a new process.
_CRASH_COST = 20


class Shrinker:
    """`case` is the smallest failing case so far, and `result` what came of it."""

    def __init__(self, runner: Runner, case: Case, result: Result) -> None:
        self._runner, self.case, self.result = runner, case, result
        # Each attempt at a hang would take the whole time limit.
        self._budget = 0 if result.outcome == "hung" else _ATTEMPTS

    def _accepts(self, build: Callable[[], Case]) -> bool:
        if self._budget <= 0:
            return False
        self._budget -= 1
        try:
            case = build()
            validate(case.graph)
        except (nnhal.Error, ValueError, LookupError, ArithmeticError):
            # An operator's `cases` need not expect every list of choices.
            return False
        if case.size > self.case.size:
            return False
        result = self._runner.run_one(case)
        self._budget -= {"crashed": _CRASH_COST, "hung": _ATTEMPTS}.get(result.outcome, 0)
        if result.outcome != self.result.outcome:
            return False
        self.case, self.result = case, result
        return True

    def simplify_manner(self) -> None:
        for name in ("check", "threads", "shifted", "neighbours", "decoy", "preference"):
            plain = getattr(RunSettings(), name)
            if (settings := replace(self.case.settings, **{name: plain})) != self.case.settings:
                self._accepts(partial(replace, self.case, settings=settings))

    def keep_only(self, nodes: list[Node]) -> bool:
        return self._accepts(partial(self.case.only, nodes))

    def drop_nodes(self) -> None:
        """From the last to the first, until none can go."""
        dropped = True
        while dropped:
            dropped = False
            for node in reversed(self.case.graph.nodes):
                rest = [other for other in self.case.graph.nodes if other is not node]
                dropped |= bool(rest) and self.keep_only(rest)

    def crop(self) -> None:
        """Cuts all axes of one size short together, which keeps the rest of the data."""
        for size in sorted(
            {n for x in self.case.values for n in x.type.static_shape}, reverse=True
        ):
            _bisect(1, size, partial(self._crops, self.case, size))

    def _crops(self, case: Case, size: int, count: int) -> bool:
        def change(_: Value, data: Array) -> Array:
            kept = tuple(slice(count if n == size else n) for n in data.shape)
            return np.array(data[kept], order="C")

        return self._accepts(lambda: case.mapped(change))


class DrawnShrinker(Shrinker):
    """For a case of the catalog, which can also be drawn again."""

    def __init__(
        self, runner: Runner, spec: Spec, result: Result, excluded: frozenset[Cell]
    ) -> None:
        seed, recipe = runner.target.seed, None
        # Only the worker can repeat a search, unless that is what it dies of.
        with suppress(WorkerLost):
            recipe = runner.call(partial(_found, spec)) if spec.searched else None
        drawn = recipe.draw() if recipe else replace(spec, searched=False).drawn(seed)
        super().__init__(runner, spec.case(drawn, seed).without(excluded), result)
        self._spec, self._recipe, self._choices = spec, drawn.recipe, drawn.choices

    def lower_choices(self) -> None:
        """Draws the case again with lower choices, which also simplifies its attributes."""
        for _ in range(2):
            position = 0
            while position < len(self._choices):
                _bisect(0, self._choices[position], partial(self._chooses, position))
                position += 1

    def _chooses(self, position: int, choice: int) -> bool:
        choices = [*self._choices[:position], choice, *self._choices[position + 1 :]]

        def build() -> Case:
            drawn = self._recipe.draw(list(choices))
            choices[:] = drawn.choices
            return replace(drawn.case, settings=self.case.settings)

        accepted = self._accepts(build)
        self._choices = choices if accepted else self._choices
        return accepted

    def shrink(self) -> None:
        self.simplify_manner()
        if self._spec.single:
            self.lower_choices()
        self.drop_nodes()
        self.crop()


def _found(spec: Spec, checker: Checker) -> Recipe | None:
    drawn = checker.draw(spec)
    return drawn.recipe if drawn else None


def _bisect(least: int, failing: int, fails: Callable[[int], bool]) -> None:
    """Tries `least` first, since most choices do not matter."""
    if failing <= least or fails(least):
        return
    while failing - least > 1:
        middle = (least + failing) // 2
        least, failing = (least, middle) if fails(middle) else (middle, failing)
