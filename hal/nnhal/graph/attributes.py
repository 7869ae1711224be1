"""The types that an operator's attributes can have, read from its annotations."""

from __future__ import annotations

import dataclasses
import operator
import typing
from array import array
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, Literal, NamedTuple

from nnhal.errors import InvalidModelError
from nnhal.graph.dims import Dim, Expr, Symbol
from nnhal.graph.types import DType, TensorType, as_dtype

Kind = Literal["bool", "int", "float", "str", "dim", "dtype", "symbol", "type", "graph"]


class Subgraph:
    """The base of `Graph`, by which attributes know one."""


_KINDS: dict[object, Kind] = {
    bool: "bool",
    int: "int",
    float: "float",
    str: "str",
    int | Expr: "dim",
    DType: "dtype",
    Symbol: "symbol",
    TensorType: "type",
}


def as_dim(value: Any) -> Dim:
    return value if isinstance(value, Expr) else _as_int(value)


def _as_int(value: Any) -> int:
    result = operator.index(value)
    if not -(2**63) <= result < 2**63:
        raise ValueError("it does not fit 64 bits")
    return result


def _as_bool(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("expected True or False")
    return bool(value)


def _instance_of(cls: type) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not isinstance(value, cls):
            raise TypeError(f"expected a {cls.__name__}")
        return value

    return check


_CONVERTERS: dict[Kind, Callable[[Any], Any]] = {
    "bool": _as_bool,
    "int": _as_int,
    "float": float,
    "str": _instance_of(str),
    "dim": as_dim,
    "dtype": as_dtype,
    "symbol": _instance_of(Symbol),
    "type": _instance_of(TensorType),
    "graph": _instance_of(Subgraph),
}


class Attribute(NamedTuple):
    """`many` marks a tuple of `kind`. `default` is `dataclasses.MISSING` where there is none."""

    name: str
    kind: Kind
    many: bool
    choices: tuple[str, ...]
    default: Any

    def items(self, value: Any) -> tuple[Any, ...]:
        return tuple(value) if self.many else (value,)

    def key(self, value: Any) -> Hashable:
        """What tells two values apart. For floats it is their bits: `0.0 == -0.0` in Python."""
        if self.kind != "float":
            return self.items(value)
        return array("d", self.items(value)).tobytes()

    def convert(self, value: Any) -> Any:
        try:
            if self.choices and value not in self.choices:
                raise ValueError(f"expected one of {', '.join(self.choices)}")
            convert = _CONVERTERS[self.kind]
            return tuple(map(convert, value)) if self.many else convert(value)
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidModelError(f"bad attribute {self.name}={value!r}: {error}") from None


@cache
def attributes_of(cls: type) -> tuple[Attribute, ...]:
    aliases = {"Dim": int | Expr, "Expr": Expr, "Shape": tuple[int | Expr, ...]}
    hints = typing.get_type_hints(cls, localns=aliases)
    found = []
    for field in dataclasses.fields(cls):
        hint = hints[field.name]
        many = typing.get_origin(hint) is tuple
        if many:
            hint = typing.get_args(hint)[0]
        choices = typing.get_args(hint) if typing.get_origin(hint) is Literal else ()
        is_graph = isinstance(hint, type) and issubclass(hint, Subgraph)
        kind = "str" if choices else "graph" if is_graph else _KINDS.get(hint)
        if kind is None:
            raise TypeError(f"{cls.__name__}.{field.name}: an attribute cannot be a {hint}")
        found.append(Attribute(field.name, kind, many, choices, field.default))
    return tuple(found)
