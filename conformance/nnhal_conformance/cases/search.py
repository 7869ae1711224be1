"""Finds cases that a device claims, where it refuses most of those on the list.

A device answers only yes or no. So the search tries the forms of shape that accelerators take,
draws more in those that got a yes, and then moves single sizes for as long as the answer stays.
"""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from nnhal import ops
from nnhal.ops import Form, Steering
from nnhal_conformance.cases import limits
from nnhal_conformance.cases.case import Case, Precision, RunSettings
from nnhal_conformance.cases.catalog import LIMITS, Spec
from nnhal_conformance.cases.recipes import Drawn, Recipe

# Any shape, then channels for the widest vectors, then whole tiles, then few channels.
_FORMS = (None, Form(4, 64), Form(4, 64, 8), Form(3, 64), Form(2, 64, 16), Form(1, 64), Form(4))
# For each round over the forms, how likely each choice is to be the simplest.
_PLAIN = (1.0, 0.6, 0.0, 0.3)
_THEMES = ("small", "edge", "special", "patterned", "small", "edge")
_ATTEMPTS, _GRAPH_ATTEMPTS = 120, 6
# Their forms stand for those of graphs.
_TYPICAL = ("Conv", "Linear", "Add")
# Enough for an axis beyond `limits.LONGEST` beside 32 channels.
_ROOMY = 2**21 + 2**16


class Search:
    """The cases follow from the seed and the device's answers alone."""

    def __init__(self, claims: Callable[[Case], bool], seed: int) -> None:
        self._claims, self._seed = claims, seed
        self._known: dict[tuple[str, str, Precision], list[Recipe]] = {}

    def known(self, spec: Spec) -> list[Recipe]:
        """Recipes that lead to what the device claims. With none, a search is hopeless."""
        if spec.single:
            return self._probed(spec.subject, spec.type, spec.precision)
        typical = [name for name in _TYPICAL if spec.type in ops.OPERATORS[name].case_types()]
        found = [r for name in typical for r in self._probed(name, spec.type, spec.precision)]
        counts = Counter(_form(recipe) for recipe in found)
        # If the device takes any shape, it refuses graphs for their operators.
        return [] if 2 * counts[None] > max(counts.values(), default=0) else found

    def _probed(self, subject: str, type: str, precision: Precision) -> list[Recipe]:
        if (subject, type, precision) not in self._known:
            rounds = range(min(2 + 2 * ops.find(subject).effort, 20))
            probes = (
                Recipe(subject, type, "small", f"{self._seed} {turn} {form}").steered(
                    form=form, plain=_PLAIN[turn % len(_PLAIN)] * (0.8 if turn > 3 else 1)
                )
                for turn in rounds
                for form in _FORMS
            )
            found = [recipe for recipe in probes if self._claimed(recipe, precision)]
            self._known[subject, type, precision] = found
        return self._known[subject, type, precision]

    def _claimed(self, recipe: Recipe, precision: Precision) -> Drawn | None:
        drawn = recipe.attempt()
        settings = RunSettings(precision)
        return drawn if drawn and self._claims(replace(drawn.case, settings=settings)) else None

    def draw(self, spec: Spec) -> Drawn | None:
        """A case that the device claims, in place of the listed one of that name."""
        if not (known := self.known(spec)):
            return None
        dice, precision = random.Random(f"{spec} {self._seed}"), spec.precision
        if spec.mode == LIMITS and (drawn := self._shortened(spec)):
            return drawn
        if not (drawn := self._fresh(spec, known, dice)) or not (spec.single and drawn.sizes):
            return drawn
        stretch = spec.mode == LIMITS or spec.theme == "large" or spec.index % 4 == 3
        roomy = spec.index % 48 == 7
        slot = dice.randrange(len(drawn.sizes))
        for other in range(len(drawn.sizes)):
            # Sizes next to a claimed one show what the device's own rule lets through.
            size = drawn.sizes[other] if other < len(drawn.sizes) else 1
            near = (size + 1, size - 1, size // 2, size * 3 // 2, size // 4 * 3, 1, 3, 8)
            for new in (1, 8, 16, 32) if roomy else dice.sample(near, dice.choice((0, 1, 2))):
                if new > 0 and (
                    moved := self._claimed(drawn.recipe.resized({other: new}), precision)
                ):
                    drawn = moved
                    break
        if stretch and slot < len(drawn.sizes):
            return self._longest(drawn, slot, _ROOMY if roomy else 150_000, precision)
        return drawn

    def _fresh(self, spec: Spec, known: Sequence[Recipe], dice: random.Random) -> Drawn | None:
        name, precision = f"{spec} {self._seed}", spec.precision
        for attempt in range(_ATTEMPTS if spec.single else _GRAPH_ATTEMPTS):
            theme = _THEMES[(spec.index + attempt // 40) % len(_THEMES)]
            # Narrower channels than the probes' are worth a try.
            form = _form(dice.choice(known))
            if form and form.unit > 1 and attempt < _ATTEMPTS // 2:
                form = replace(
                    form, unit=dice.choice((64, 32, 32, 16, 8) if spec.single else (32, 64))
                )
            steering = Steering(form, plain=0.5 * attempt / _ATTEMPTS)
            theme = theme if spec.single else "linked"
            recipe = Recipe(
                spec.subject, spec.type, theme, f"{name} {attempt}", spec.index, steering
            )
            if drawn := self._claimed(recipe, precision):
                return drawn
        if not spec.single:
            return None
        return self._claimed(dice.choice(known).steered(variant=dice.getrandbits(32)), precision)

    def _shortened(self, spec: Spec) -> Drawn | None:
        """The listed case, with its long axis as long as the device takes it."""
        recipe = replace(spec, searched=False).drawn(self._seed).recipe
        assert recipe.steering is not None
        for slot in recipe.steering.sizes:
            if base := self._claimed(recipe.steered(sizes={}), spec.precision):
                return self._longest(base, slot, recipe.steering.most, spec.precision)
        return None

    def _longest(self, drawn: Drawn, slot: int, most: int, precision: Precision) -> Drawn:
        """Bisects for the greatest multiple of the size, and then of 8 and 1, that is claimed."""
        recipe, size = drawn.recipe.steered(most=most), drawn.sizes[slot]
        largest = max(math.prod(value.type.static_shape) for value in drawn.case.values)
        refused = min(limits.LONGEST + 128, most * size // max(largest, 1)) + 1
        for step in (size, 8, 1):
            # The first guess is that nothing but the room of a case limits it.
            count = (refused - 1 - size) // step
            while count > 0:
                if longer := self._claimed(recipe.resized({slot: size + count * step}), precision):
                    drawn, size = longer, size + count * step
                else:
                    refused = size + count * step
                count = ((refused - 1 - size) // step + 1) // 2
            refused = max(refused, size + step)
        return drawn


def _form(recipe: Recipe) -> Form | None:
    return recipe.steering.form if recipe.steering else None
