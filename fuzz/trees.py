"""Mutates a parsed file: a tree of lists, dicts and plain objects."""

import copy
from collections.abc import Iterator
from random import Random
from typing import Any

_FLOATS = (0.0, -1.0, 0.5, 2.0, 1e-30, 1e6, 1e30, float("inf"), float("nan"))
_STRANGERS: tuple[Any, ...] = (None, True, "", [], {}, -1, 0.5, [[]], 2**64)
_Place = tuple[Any, Any]


def _places(tree: Any) -> Iterator[_Place]:
    """Each container in the tree, with each of its keys."""
    container = vars(tree) if hasattr(tree, "__dict__") else tree
    if isinstance(container, dict | list):
        for key in list(container) if isinstance(container, dict) else range(len(container)):
            if container[key] is not None:
                yield container, key
                yield from _places(container[key])


def _integer(old: int, dice: Random) -> int:
    power = 1 << dice.choice((7, 8, 15, 16, 20, 24, 30, 31, 32, 36, 62, 63))
    small = dice.randint(-2, 12)
    return dice.choice((small, small, small, old + 1, old - 1, 2 * old, power, power - 1, -power))


def _changed(old: Any, relatives: list[Any], dice: Random) -> Any:
    """`relatives` are what the tree holds elsewhere of the same type."""
    if dice.random() < 0.03:
        return copy.deepcopy(dice.choice(_STRANGERS))
    if isinstance(old, bool):
        return not old
    if isinstance(old, int):
        return _integer(old, dice)
    if isinstance(old, float):
        return dice.choice(_FLOATS)
    # Protobuf's JSON writes 64-bit integers as strings.
    if isinstance(old, str) and old.removeprefix("-").isdecimal():
        return str(_integer(int(old[:20]), dice))
    if isinstance(old, list) and old and dice.random() < 0.8:
        index = dice.randrange(len(old))
        middle = [copy.deepcopy(old[index]) for _ in range(dice.choice((0, 0, 2, 2, 3)))]
        return [*old[:index], *middle, *old[index + 1 :]]
    if isinstance(old, dict) and old and dice.random() < 0.5:
        dropped = dice.choice([*old])
        return {key: item for key, item in old.items() if key != dropped}
    return copy.deepcopy(dice.choice(relatives))


def mutate(tree: Any, dice: Random) -> None:
    for _ in range(dice.choice((1, 1, 1, 2, 3))):
        places = list(_places(tree))
        if not places:
            return
        container, key = dice.choice(places)
        old = container[key]
        alike = [(c, k) for c, k in places if type(c[k]) is type(old)]
        new = container[key] = _changed(old, [c[k] for c, k in alike], dice)
        # A size stays plausible only if it changes in all the tensors that share it.
        if isinstance(old, int | str) and old not in (0, 1) and dice.random() < 0.3:
            for other, other_key in alike:
                if other[other_key] == old:
                    other[other_key] = new
