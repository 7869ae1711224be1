"""Cases with an axis beyond what a grid, a texture, a tile buffer or an index of hardware holds.

A draw's sizes are stretched one at a time. A probe with a size of `MARKER` shows which axis each
of them becomes, so that every kind of axis of an operator gets a case beyond 2¹⁶.
"""

from __future__ import annotations

import math
import random
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from nnhal import ops
from nnhal.driver import Node
from nnhal.ops import Form, Steering
from nnhal_conformance.cases.case import Case
from nnhal_conformance.cases.net import WORK_PER_ELEMENT
from nnhal_conformance.cases.recipes import Recipe

LONGEST = 2**16
MOST_ELEMENTS = 420_000
MARKER = 211
# The power of two of the other cases, and whether an axis is exactly that long or a little longer.
_LEVELS = (
    *((8, False), (10, False), (12, False), (8, True), (9, False), (10, True), (11, False)),
    *((8, False), (12, True), (10, False), (13, False), (9, True), (8, False), (16, True)),
)
# Around the long axis are sizes that a general kernel takes, or those that a fast one needs.
_SURROUNDINGS = (None, None, Form(4, 8), Form(4, 16), Form(3, 8), Form(2, 16), Form(4, 32))

Role = tuple[int, str, bool]


def role(node: Node, least: int) -> Role | None:
    """The first input with an axis of `least` or more, which kind of axis that is, and whether the
    operator works along adjacent elements."""
    attributes = node.op.attributes
    along = attributes.get("axes", (attributes["axis"],) if "axis" in attributes else ())
    first = node.inputs[0].type.static_shape
    if ("axes" in attributes or along) and math.prod(first[axis] for axis in along) < 2:
        return None
    for position, value in enumerate(node.inputs):
        for axis, size in enumerate(value.type.static_shape):
            if size < least:
                continue
            if along and position:
                return 1, "any", False
            if along:
                kind = "along" if axis in along else "outer" if axis < max(along) else "inner"
                return 0, kind, math.prod(first[max(along) + 1 :]) == 1
            names = {0: "first", value.rank - 2: "rows", value.rank - 1: "last"}
            return position, names.get(axis, "between") if not position else "any", False
    return None


def _load(case: Case) -> float:
    """In elements, the largest tensor or the work of the reference."""
    work = ops.reference_cost(case.graph.nodes[0], {}) / WORK_PER_ELEMENT
    return max(work, *(math.prod(value.type.static_shape) for value in case.values))


@lru_cache(maxsize=4)
def _axes(subject: str, type: str, seed: int, count: int) -> list[list[tuple[Recipe, int]]]:
    """For each kind of axis, the recipes and the number of the size that lengthens it. Those that
    leave room for `LONGEST` come first."""
    found: defaultdict[Role, list[tuple[float, Recipe, int]]] = defaultdict(list)
    for attempt in range(min(4 * count, 20 + count // 2)):
        name = f"{subject} {type} {seed} {attempt}"
        recipe = Recipe(subject, type, "lean", name, steering=Steering(most=MOST_ELEMENTS))
        base = recipe.attempt()
        for slot in range(len(base.sizes) if base else 0):
            probe = recipe.resized({slot: MARKER}).attempt()
            if probe and (kind := role(probe.case.graph.nodes[0], MARKER)):
                load = max(_load(probe.case) / MARKER * LONGEST * 1.02, MOST_ELEMENTS)
                found[kind].append((load, recipe, slot))
    return [
        [(recipe, slot) for _, recipe, slot in sorted(found[kind], key=lambda item: item[0])]
        for kind in sorted(found)
    ]


def vast(subject: str, type: str, seed: int, turn: int, count: int) -> Iterator[Recipe]:
    """Recipes for one of `count` cases, which take the kinds of axis in turn; longest first."""
    if not (axes := _axes(subject, type, seed, count)):
        return
    start = random.Random(f"{subject} {type} {seed}").randrange(len(axes))
    rounds, kind = turn // len(axes), (start + turn) % len(axes)
    options = axes[kind][rounds:] + axes[kind][:rounds]
    beyond = random.Random(f"{subject} {type} {seed} {turn}").randint(2, 700)
    for shift in range(0, 9, 2):
        for recipe, slot in options[:4]:
            yield recipe.resized({slot: (LONGEST + beyond) >> shift}).steered(variant=rounds)


def long(subject: str, type: str, name: str, turn: int) -> Iterator[Recipe]:
    """Recipes with any axis at one of `_LEVELS`, or with two whose product is beyond `LONGEST`."""
    dice = random.Random(name)
    for attempt in range(300):
        power, exactly = _LEVELS[turn % len(_LEVELS) if attempt < 30 else 0]
        form = dice.choice(_SURROUNDINGS)
        theme = dice.choice(("lean", "lean", "small", "special" if power < 11 else "lean"))
        steering = Steering(form, most=max(100_000, 4 << power))
        recipe = Recipe(subject, type, theme, f"{name} {attempt}", turn, steering)
        if not (base := recipe.attempt()):
            continue
        count = len(base.sizes)
        slots = [dice.randrange(count)] if count else []
        if turn % len(_LEVELS) == 7 and count > 1 and attempt < 30:
            slots, recipe = dice.sample(range(count), 2), recipe.steered(most=MOST_ELEMENTS)
        beyond = 0 if exactly else dice.choice((1, dice.randint(2, 60), 8, 32, 64))
        yield recipe.resized(dict.fromkeys(slots, (1 << power) + beyond))
