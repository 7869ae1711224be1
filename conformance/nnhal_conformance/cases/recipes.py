"""All that determines a case's graph and data, in a form that can be varied and sent."""

from __future__ import annotations

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

import nnhal
from nnhal import ops
from nnhal.ops import Draw, Steering
from nnhal_conformance.cases.architectures import ARCHITECTURES, architecture
from nnhal_conformance.cases.blocks import BLOCKS, block
from nnhal_conformance.cases.case import Case
from nnhal_conformance.cases.coincidences import coincidences
from nnhal_conformance.cases.graphs import random_graph
from nnhal_conformance.cases.net import Net
from nnhal_conformance.cases.ordering import ordered
from nnhal_conformance.cases.pairs import paired
from nnhal_conformance.cases.scales import extreme_scales
from nnhal_conformance.cases.twins import scalars, with_twins, without_constants

_GRAPHS = {"graph": random_graph, "pairs": paired}
_MANY_NODES = {
    "scalars": scalars,
    "ordered": ordered,
    "scales": extreme_scales,
    "coincidences": coincidences,
}


@dataclass(frozen=True)
class Recipe:
    """`name` seeds the choices. `manner` makes another graph of a single operator's."""

    subject: str
    type: str
    theme: Any
    name: str
    turn: int = 0
    steering: Steering | None = None
    manner: Literal["plain", "scalars", "ordered", "scales", "coincidences", "twins", "inputs"] = (
        "plain"
    )

    def steered(self, **changes: Any) -> Recipe:
        return replace(self, steering=replace(self.steering or Steering(), **changes))

    def resized(self, sizes: dict[int, int]) -> Recipe:
        return self.steered(sizes={**(self.steering or Steering()).sizes, **sizes})

    def draw(self, replay: Sequence[int] | None = None) -> Drawn:
        """Raises `nnhal.InvalidModelError` if the choices do not work out."""
        draw = Draw(self.type, self.theme, self.name, self.turn, replay, self.steering)
        with np.errstate(all="ignore"):
            return Drawn(self, self._build(draw), draw.made, draw.sizes)

    def attempt(self) -> Drawn | None:
        try:
            return self.draw()
        except nnhal.InvalidModelError:
            return None

    def _build(self, draw: Draw) -> Case:
        if self.subject in _GRAPHS:
            return _GRAPHS[self.subject](draw)
        if self.subject in BLOCKS:
            return block(self.subject, draw)
        if self.subject in ARCHITECTURES:
            return architecture(self.subject, draw)
        if self.manner in _MANY_NODES:
            return _MANY_NODES[self.manner](ops.find(self.subject), draw)
        net = Net(draw)
        net.add(net.node(ops.find(self.subject).cases(draw)))
        if self.manner == "twins":
            return with_twins(net.case(), random.Random(self.name))
        return without_constants(net.case()) if self.manner == "inputs" else net.case()


@dataclass(frozen=True)
class Drawn:
    """A case, with the choices behind it and those of them that are sizes."""

    recipe: Recipe
    case: Case
    choices: list[int]
    sizes: list[int]


def first_valid(recipes: Iterable[Recipe]) -> Drawn:
    for recipe in recipes:
        try:
            return recipe.draw()
        except nnhal.InvalidModelError as error:
            problem = f"no valid case came of `cases` of {recipe.subject}: {error}"
    raise nnhal.InvalidModelError(problem)
