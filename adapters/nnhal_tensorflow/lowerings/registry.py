"""The table from TensorFlow's operators to the functions that lower them."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Any]
    attributes: frozenset[str]
    ignored: frozenset[str]
    takes: tuple[type, ...]


LOWERINGS: dict[str, Lowering] = {}


def lowers(
    *operators: str,
    ignores: Collection[str] = (),
    takes: tuple[type, ...] = (),
) -> Callable[[_Function], _Function]:
    """Registers `function(b, *inputs, **attributes)`, whose results are cast to the node's types.

    Its keyword-only parameters are the attributes that it honours, and `ignores` are those that
    cannot change a result. A node with any other away from its default is refused. Inputs are
    tensors, or of the kinds in `takes`; an argument that holds several comes as a list. Complex
    ones that it does not take go to `complex_arithmetic`.
    """

    def register(function: _Function) -> _Function:
        parameters = inspect.signature(function).parameters.values()
        attributes = frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        lowering = Lowering(function, attributes, frozenset(ignores), takes)
        LOWERINGS.update(dict.fromkeys(operators, lowering))
        return function

    return register
