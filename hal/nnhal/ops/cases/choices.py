"""Seeded choices that are recorded, so that a failing case can be drawn again with smaller ones."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import Literal, TypeVar

from nnhal.errors import InvalidModelError
from nnhal.ops.cases.steering import Form, Steering

# `sweep` is every notable value at once, `special` has NaN and infinities, `degenerate` has ranks
# and sizes at their limits, `patterned` has structured data and far-out attributes, and `linked` is
# one node of a graph. The others differ in size: `lean` leaves room for one axis to be stretched.
Theme = (
    Literal["lean", "small", "edge", "long", "medium", "large", "huge"]
    | Literal["sweep", "special", "degenerate", "patterned", "linked"]
)

_Item = TypeVar("_Item")

# On both sides of the widths that vectors and tiles have.
_EDGES = sorted(
    {n + d for n in (2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256) for d in (-1, 0, 1)}
)
_LEAN = (1, 2, 2, 3)
_LONG = (384, 511, 512, 513, 768, 1000, 1023, 1024, 1025, 2049, 3072, 4096, 4097, 8200)
_ELEMENTS = {"medium": (4_000, 40_000), "large": (66_000, 140_000), "huge": (1_050_000, 1_200_000)}


class Choices:
    """Every choice is a count from 0, and a lower one gives a simpler case.

    With `replay`, the choices come from that list, and are 0 past its end. `turn` counts the
    earlier cases of the same theme. `sizes` are those drawn so far, which `steering` can replace.
    """

    def __init__(
        self,
        theme: Theme,
        seed: str,
        turn: int,
        replay: Sequence[int] | None,
        steering: Steering | None = None,
    ) -> None:
        self.theme = theme
        self.turn = turn
        self.made: list[int] = []
        self.sizes: list[int] = []
        self.usual = True
        self.steering = steering
        self.form = steering.form if steering else None
        self._formed = False
        self._random = random.Random(seed)
        self._replay = replay

    def _record(self, fresh: int, most: float = math.inf, forced: bool = False) -> int:
        if self.steering and self._random.random() < self.steering.plain and not forced:
            fresh = 0
        if self._replay is not None:
            position = len(self.made)
            fresh = int(min(self._replay[position], most)) if position < len(self._replay) else 0
        self.made.append(fresh)
        return fresh

    def integer(self, low: int, high: int) -> int:
        """From `low` to `high`, both included."""
        if self.steering:
            # One random number whatever the range, so that another size changes no later choice.
            return low + self._record(int(self._random.random() * (high - low + 1)), high - low)
        return low + self._record(self._random.randint(0, high - low), high - low)

    def pick(self, *items: _Item) -> _Item:
        """Put the simplest first, and repeat one to make it likelier."""
        return items[self.integer(0, len(items) - 1)]

    def chance(self, probability: float) -> bool:
        return bool(self._record(self._random.random() < probability, 1))

    def rarely(self, probability: float) -> bool:
        """`chance` of something that models seldom need, so that no profile demands it."""
        happens = self.chance(probability)
        self.usual &= not happens
        return happens

    def shuffled(self, items: Sequence[_Item]) -> list[_Item]:
        rest = list(items)
        return [rest.pop(self.integer(0, len(rest) - 1)) for _ in items]

    def divisor(self, number: int) -> int:
        divisors = [n for n in range(2, min(number, 257)) if number % n == 0]
        return self.pick(1, max(number, 1), *divisors)

    @property
    def large(self) -> bool:
        """Whether the case should be as large as a real layer."""
        return self.theme in ("large", "huge")

    @property
    def patterned(self) -> bool:
        """Whether the case should have attributes and data that are far from the usual."""
        return self.theme == "patterned"

    def layer(self, *layers: Sequence[int]) -> list[int]:
        """The sizes of one of `layers`. Successive cases take them in turn."""
        return self._sizes(layers[(self.turn + (self.theme == "huge")) % len(layers)])

    def _sizes(self, sizes: Sequence[int]) -> list[int]:
        return [self._size(size) for size in sizes]

    def _size(self, count: int, unit: int = 1) -> int:
        """`count` times `unit`, unless the steering has another size."""
        given = self.steering.sizes.get(len(self.sizes), 0) if self.steering else 0
        if given := given or (self.form.side if self.form else 0):
            count, unit = given, 1
        self.sizes.append(unit * (1 + self._record(count - 1, forced=bool(given))))
        return self.sizes[-1]

    def count(self, *sizes: int) -> int:
        """One of `sizes`, as that of an axis."""
        return self._size(self._random.choice(_LEAN if self.theme == "lean" else sizes))

    def _edge(self, limit: int) -> int:
        return self._random.choice([size for size in _EDGES if size <= limit] or [1])

    def size(self, limit: int, least: int = 1) -> int:
        """One size up to `limit` that suits the theme."""
        if self.form and self.form.unit > 1:
            return self._units(self.form.unit)
        if self.theme == "lean":
            return self.count()
        if self.theme == "degenerate":
            return 0 if least == 0 and self.chance(0.15) else self.pick(1, 1, 2)
        size = self._random.randint(1, min(limit, 5)) if self.theme == "small" else None
        return self._sizes([size or self._edge(limit if self.theme != "linked" else 33)])[0]

    def _units(self, unit: int) -> int:
        return self._size(self._random.choice((1, 1, 2, 3, 4)[: 2 + 128 // unit]), unit)

    def depth(self, limit: int) -> int:
        """The length of a sum: a `size`, but far longer where that is the theme."""
        if self.theme == "long":
            return self._sizes([self._random.choice(_LONG)])[0]
        return self.size(limit, least=0)

    def shape(self, low: int = 0, high: int = 6, least: int = 0) -> tuple[int, ...]:
        """A shape with a rank from `low` to `high`, and no size below `least`, which is 0 or 1."""
        if self.form:
            if not low <= self.form.rank <= high:
                raise InvalidModelError("the operator does not take that rank")
            return self._in_form(self.form)
        if self.theme == "lean":
            return tuple(self.count() for _ in range(min(max(self.pick(2, 3, 3, 4), low), high)))
        if self.theme == "degenerate":
            rank = self.pick(low, high, min(low + 1, high), min(low + 2, high))
            rank += 2 * (rank == 6 and self.chance(0.25))
            sizes = [self.pick(1, 2, 1, 3) for _ in range(rank)]
            if rank and least == 0 and self.chance(0.5):
                sizes[self.integer(0, rank - 1)] = 0
            return tuple(sizes)
        fewest = min(max(low, 1), high)
        most = max(fewest, min(high, 5 if self.theme == "small" else 4))
        return tuple(self._sizes(self._fresh_sizes(self.integer(fewest, most))))

    def _in_form(self, form: Form) -> tuple[int, ...]:
        self._formed = True
        batch = [self.count(1, 1, 1, 2)] if form.rank > 2 else []
        most = 3 if self.theme == "lean" or form.rank > 4 or form.step > 1 else 9
        between = [
            self._size(self._random.randint(1, most), form.step)
            for _ in range(form.rank - len(batch) - 1)
        ]
        return (*batch, *between, self._units(form.unit))

    def rows(self) -> tuple[int, ...]:
        """A shape whose last axis is most often the long one."""
        along = self.theme in ("edge", "long", "special", "patterned") and not self.form
        if along and self.chance(0.6):
            return (*[self.pick(1, 2)] * self.pick(0, 1), self.size(9), self.depth(257))
        return self.shape(1)

    def _fresh_sizes(self, rank: int) -> list[int]:
        sizes = [self._random.randint(1, 5 if self.theme == "small" else 3) for _ in range(rank)]
        if not rank or self.theme == "small":
            return sizes
        # Kernels take their vectors along the last axis, so it is the likeliest to be long.
        first, second = self._random.choice([-1, *range(rank)]), self._random.randrange(rank)
        if self.theme in _ELEMENTS:
            total = self._random.randint(*_ELEMENTS[self.theme])
            sizes = [self._edge(max(2, int(2 * total ** (1 / rank)))) for _ in sizes]
            sizes[first] = 1
            sizes[first] = -(-total // math.prod(sizes))
        elif self.theme == "long":
            sizes[first] = self._random.choice(_LONG)
        else:
            sizes[first] = self._edge(257 if self.theme == "edge" else 65)
            if self.theme != "special":
                sizes[second] = max(sizes[second], self._edge(min(129, 4096 // math.prod(sizes))))
        return sizes
