"""The table of lowerings.

A lowering takes the builder, then the node's inputs in order (None for one left out), then its
attributes as keywords. An attribute that a later opset turned into an input arrives as a constant
in the parameter of its name. A node with an attribute that its lowering lacks is refused.
"""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

# The last opset whose changes of meaning the lowerings take into account.
NEWEST_OPSET = 29
MICROSOFT = "com.microsoft"
# For nodes that the adapter makes out of several.
INTERNAL = "nnhal.internal"


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Any]
    since: int
    until: float
    # Whether inputs may be other than tensors of nnhal's types: sequences, say.
    any_input: bool
    # Whether ONNX Runtime also runs it in the opsets from before ONNX defined it.
    early: bool
    # The function that gets the attributes which this one does not name.
    forwards: Callable[..., Any] | None

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict([*inspect.signature(self.function).parameters.items()][1:])

    @cached_property
    def attributes(self) -> set[str]:
        further = inspect.signature(self.forwards).parameters.values() if self.forwards else ()
        named = (p for p in self.parameters.values() if p.kind is not p.VAR_KEYWORD)
        return {p.name for p in named} | {p.name for p in further if p.kind is p.KEYWORD_ONLY}

    @cached_property
    def inputs(self) -> list[inspect.Parameter]:
        return [p for p in self.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]

    @cached_property
    def variadic(self) -> bool:
        return any(p.kind is p.VAR_POSITIONAL for p in self.parameters.values())


_LOWERINGS = defaultdict[tuple[str, str], list[Lowering]](list)


def lowers(
    *operators: str,
    since: int = 1,
    until: float = math.inf,
    domain: str = "",
    any_input: bool = False,
    early: bool = False,
    forwards: Callable[..., Any] | None = None,
) -> Callable[[_Function], _Function]:
    """Registers a function for these operators, from the opset `since` to the next registered.

    One with `until` is an old form, which goes first in the opsets before that.
    """

    def register(function: _Function) -> _Function:
        lowering = Lowering(function, since, until, any_input, early, forwards)
        for operator in operators:
            _LOWERINGS[domain, operator].append(lowering)
        return function

    return register


def find(domain: str, operator: str, version: int) -> Lowering | None:
    entries = _LOWERINGS.get((domain, operator), ())
    found = [entry for entry in entries if entry.since <= version < entry.until]
    return max(found, key=lambda entry: (entry.since, -entry.until), default=None)


def function_of(operator: str) -> Callable[..., Any]:
    """The newest lowering of an operator of the default domain, for another that builds on it."""
    lowering = find("", operator, NEWEST_OPSET)
    assert lowering is not None
    return lowering.function
