"""Collects unsupported operators, so that one error can name each cause once."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nnhal.errors import UnsupportedError

_PLACES_SHOWN = 3


class Refusal(NamedTuple):
    """`alone` names the operator and its place where no other has the same cause."""

    operator: str
    place: str
    reason: str
    alone: str


def by_cause(refusals: Iterable[Refusal]) -> Iterator[str]:
    """A line for each operator and reason. Layers that repeat give reasons with other numbers."""
    causes: dict[tuple[str, str], list[Refusal]] = {}
    for refusal in refusals:
        cause = refusal.operator, re.sub(r"\d+", "0", refusal.reason)
        causes.setdefault(cause, []).append(refusal)
    for first, *others in causes.values():
        if not others:
            yield f"  {first.alone}: {first.reason}"
            continue
        places = [refusal.place for refusal in (first, *others)]
        shown = ", ".join(places[:_PLACES_SHOWN] + ["..."] * (len(places) > _PLACES_SHOWN))
        example = "the first: " * any(other.reason != first.reason for other in others)
        yield f"  {first.operator}, {len(places)} times ({shown}): {example}{first.reason}"


class Refusals:
    def __init__(self) -> None:
        self._refusals: dict[Refusal, None] = {}

    def __bool__(self) -> bool:
        return bool(self._refusals)

    @property
    def reasons(self) -> list[str]:
        return [refusal.reason for refusal in self._refusals]

    def add(self, operator: str, source: str, reason: str) -> None:
        self._refusals[Refusal(operator, source, reason, f"{operator} ({source})")] = None

    def check(self, way_out: str) -> None:
        """Raises an `UnsupportedError` that ends with the sentence `way_out`, if any was added."""
        if count := len(self._refusals):
            headline = f"cannot convert {count} operator{'s' * (count > 1)}:"
            lines = [headline, *by_cause(self._refusals), way_out]
            error = UnsupportedError("\n".join(filter(None, lines)))
            vars(error)["_refusals"] = [*self._refusals]
            raise error


def refusals_in(error: Exception) -> list[Refusal]:
    """All that `Refusals.check` has summed up in it."""
    return list(vars(error).get("_refusals", ()))
