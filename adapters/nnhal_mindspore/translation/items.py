"""What a node can give: functions, tensors, the records' constants, sizes, and nests of them."""

from dataclasses import dataclass
from typing import Any

from nnhal.adapter import trees
from nnhal_mindspore.file.records import Graph
from nnhal_mindspore.translation.memory import Tensor


@dataclass(frozen=True, eq=False)
class Closure:
    graph: Graph
    arguments: tuple[Any, ...] = ()


@dataclass(frozen=True, eq=False)
class Choice:
    """One of two functions, by a condition that is a `bool` or a value."""

    condition: Any
    then: "Closure | Choice"
    otherwise: "Closure | Choice"


def unwrapped(item: Any) -> Any:
    """With the value that each tensor has now."""
    return trees.map_leaves(lambda _, x: x.read() if isinstance(x, Tensor) else x, item)


def tensors_in(item: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(item).values() if isinstance(leaf, Tensor)]


def leaves(item: Any) -> dict[trees.Path, Any]:
    found: dict[trees.Path, Any] = {}
    trees.map_leaves(found.__setitem__, item)
    return found
