"""What an edge of a TensorFlow graph can carry, besides a tensor."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

from nnhal import Value
from nnhal.adapter import Array, Complex, Dim


@dataclass(eq=False, frozen=True)
class Variable:
    """A variable's handle. Its content is loaded only if the graph reads it."""

    name: str
    load: Callable[[], Array]


@dataclass(eq=False)
class Table:
    """A lookup table's handle. `load` gives its keys and values, if they are known.

    It is `fillable` only while the initializers of a stored graph run.
    """

    load: Callable[[], tuple[Array, Array]] | None = None
    fillable: bool = False


@dataclass(frozen=True)
class ArrayHandle:
    """The handle of TensorFlow 1's `TensorArray`, with what it declares."""

    grows: bool
    item_shape: tuple[int | None, ...] | None


@dataclass(frozen=True)
class TensorList:
    """A list, as its items stacked along the first axis.

    TensorFlow often learns the items' shape only from the first write. Until then the list is
    `blank`, and `items` is an empty tensor that tells its length and element type.

    Items may differ in size along their `ragged` axes, and are then padded with zeros. The int32
    `sizes[length, rank]` holds the shape of each, or -1 where none was written.
    """

    items: Value
    blank: bool = False
    ragged: frozenset[int] = frozenset()
    sizes: Value | None = None

    @property
    def length(self) -> Dim:
        return self.items.shape[0]


@dataclass(frozen=True)
class Decimals:
    """Integers written as text, which can only be hashed."""

    integers: Value


class Refusal(NamedTuple):
    operator: str
    source: str
    reason: str


@dataclass(frozen=True)
class Refused:
    """The result of what cannot be converted. It is an error only if the model needs it.

    A string constant keeps its `text`, for the messages of assertions.
    """

    causes: tuple[Refusal, ...]
    text: str = ""


Handle: TypeAlias = Variable | Table | ArrayHandle
Edge: TypeAlias = Value | Handle | Decimals | TensorList | Complex | Refused


def refused_among(edges: Iterable[object]) -> Refused | None:
    causes = [cause for edge in edges if isinstance(edge, Refused) for cause in edge.causes]
    return Refused(tuple(dict.fromkeys(causes))) if causes else None


class Function(Protocol):
    """A function of the graph's library. Calling it adds its operators to the model."""

    def __call__(self, arguments: Sequence[Edge]) -> list[Edge]: ...

    def passes_through(self, position: int) -> bool:
        """Whether the result at `position` is the argument at that position."""
