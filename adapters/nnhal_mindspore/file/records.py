"""A MindIR file as plain data.

It is a functional program. A node calls a primitive, a graph, or a function that another node
gives. Names are unique in the whole file, so any graph may use any constant or weight.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nnhal.adapter import Array, DType

UNKNOWN_RANK = (-2,)


@dataclass(frozen=True)
class Opaque:
    """A value that may be passed around, but not computed with."""

    description: str


# An argument that only orders effects.
MONAD = Opaque("a monad")


@dataclass(frozen=True)
class Declared:
    """A type that MindSpore has inferred. A free size is -1, and a Python number has no shape."""

    dtype: DType
    shape: tuple[int, ...] | None


@dataclass(frozen=True)
class Primitive:
    operator: str
    attributes: Mapping[str, Any]


@dataclass(frozen=True)
class Node:
    """`declared` is a `Declared`, an `Opaque`, None, or a tuple of those."""

    name: str
    callee: Primitive | str
    inputs: Sequence[str]
    declared: Any
    source: str


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: Mapping[str, Any]
    nodes: Sequence[Node]
    output: str


@dataclass(frozen=True)
class Program:
    main: Graph
    graphs: Mapping[str, Graph]
    constants: Mapping[str, Any]
    weights: Mapping[str, Array | Opaque]


def short_name(name: str) -> str:
    """That of an input or a weight, without its graph's."""
    return name.partition(":")[2] or name
