"""The kinds of operator definitions, and their registry."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar, dataclass_transform

from nnhal.graph.nodes import Operator

FEATURE_LEVEL = 2
OPERATORS: dict[str, type[Operator]] = {}

_Definition = TypeVar("_Definition", bound="type[Operator]")


@cache
def snake_case(name: str) -> str:
    """`mat_mul` for `MatMul`, and for `acme.MatMul` too."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name.rpartition(".")[2]).lower()


@dataclass_transform(frozen_default=True, kw_only_default=True)
def family(cls: _Definition) -> _Definition:
    """Marks a base class whose attributes several operators share."""
    dataclasses.dataclass(frozen=True, kw_only=True, eq=False)(cls)
    return cls


@dataclass_transform(frozen_default=True, kw_only_default=True)
def operator(*, number: int, since: int) -> Callable[[_Definition], _Definition]:
    """Registers a definition under its permanent number and the feature level that added it."""

    def register(cls: _Definition) -> _Definition:
        for other in OPERATORS.values():
            if other.number == number or other.name == cls.__name__:
                raise TypeError(f"{cls.__name__} has the name or the number of {other.name}")
        cls.number, cls.since, cls.name = number, since, cls.__name__
        cls.method = snake_case(cls.name)
        OPERATORS[cls.name] = cls
        return family(cls)

    return register


class Composite(Operator):
    """An operator that a driver may refuse: `decompose(builder, *values)` builds it from others."""

    if TYPE_CHECKING:

        def decompose(self, *args: Any, **kwargs: Any) -> Any: ...


class HostOperator(Operator):
    """An operator that the host runs itself. No driver ever sees one."""
