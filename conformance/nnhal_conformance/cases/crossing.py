"""Cases of several blocks along an axis, crossed with all else that varies in an operator.

Most faults need two ordinary conditions at once. So from a pool of small draws, each next case is
the one that pairs its kind of axis with the most traits that this kind has not met yet.
"""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import Any

from nnhal import ops
from nnhal.driver import Node, type_name
from nnhal.ops import Steering
from nnhal_conformance.cases.limits import MARKER, Role, role
from nnhal_conformance.cases.recipes import Recipe

# One long axis; the same with runs in its data; two axes of several tiles each.
_MANNERS = ("long", "runs", "long", "both", "long", "runs")
_MOST_ELEMENTS = 90_000
_Candidate = tuple[Recipe, int, int]


def _kind(value: Any) -> Hashable:
    """Values of an attribute that one kernel is likely to serve are of one kind."""
    if isinstance(value, tuple):
        return min(max(value, default=0), 2), min(value, default=0) < 0
    if isinstance(value, float):
        return value == 0, math.isinf(value), value < 0
    return min(value, 2) if isinstance(value, int) and value not in (4, 8) else value


def _traits(node: Node) -> Iterator[Hashable]:
    yield from ((name, _kind(value)) for name, value in node.op.attributes.items())
    yield len(node.inputs), type_name(node.output.type)
    for place, x in enumerate(node.inputs[:6]):
        channels = bool(x.quantization and x.quantization.axis is not None)
        yield place, type_name(x.type), channels
        yield place, "constant", x.data is not None
        yield place, "wide", sum(size > 1 for size in x.type.static_shape) > 1


def _pairs(kind: Role, node: Node) -> dict[Hashable, int]:
    """Each with its weight."""
    # State is carried from block to block along the axis that an operator works on.
    weight = 3 if kind[1] in ("along", "last") else 1
    pairs: dict[Hashable, int] = {(kind, trait): weight for trait in _traits(node)}
    for name, value in node.op.attributes.items():
        if isinstance(value, str | bool):
            # Each of these is a kernel of its own.
            pairs[kind[:2], name, value] = 12 * weight
    return pairs


@lru_cache(maxsize=2)
def _plan(subject: str, type: str, seed: int, count: int) -> list[_Candidate]:
    """For each case a recipe, the number of its long size, and how many sizes it has."""
    pool: list[tuple[_Candidate, dict[Hashable, int]]] = []
    choices = sum(len(attribute.choices) for attribute in ops.find(subject).schema())
    for attempt in range(max(count * 2 // 3, min(count, 8), min(5 * choices, 25))):
        name = f"{subject} {type} {seed} crossed {attempt}"
        recipe = Recipe(subject, type, "lean", name, steering=Steering(most=_MOST_ELEMENTS))
        base = recipe.attempt()
        sizes = len(base.sizes) if base else 0
        for slot in range(sizes):
            probe = recipe.resized({slot: MARKER}).attempt()
            if probe and (kind := role(node := probe.case.graph.nodes[0], MARKER)):
                pool.append(((recipe, slot, sizes), _pairs(kind, node)))
    met: dict[str, Counter[Hashable]] = {manner: Counter() for manner in _MANNERS}
    plan = []
    for turn in range(count if pool else 0):
        seen = met[_MANNERS[turn % len(_MANNERS)]]
        gains = [sum(w * 0.2 ** seen[pair] for pair, w in pairs.items()) for _, pairs in pool]
        candidate, pairs = pool[gains.index(max(gains))]
        seen.update(pairs.keys())
        plan.append(candidate)
    return plan


def crossed(subject: str, type: str, seed: int, turn: int, count: int) -> Iterator[Recipe]:
    """Recipes for one of `count` cases; longest first."""
    if not (plan := _plan(subject, type, seed, count)):
        return
    (recipe, slot, sizes), manner = plan[turn], _MANNERS[turn % len(_MANNERS)]
    dice = random.Random(f"{subject} {type} {seed} {turn}")
    recipe = recipe.steered(variant=turn, runs=manner == "runs")
    if manner == "both" and sizes > 1:
        other = dice.choice([n for n in range(sizes) if n != slot])
        first, second = dice.choice((dice.randint(257, 300), 320, 528)), dice.randint(64, 80)
        for shift in range(3):
            yield recipe.resized({slot: first >> shift // 2, other: second >> (shift + 1) // 2})
    length = dice.randint(3075, 3400) if turn % 12 != 4 else dice.choice((4096, 4160, 8300))
    for shift in range(6):
        yield recipe.resized({slot: length >> shift})
