"""Nested arguments and results: where the tensors are in them, and what to call each."""

import copy
import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch

from nnhal.adapter import ConstantArgument, Slot
from nnhal_torch.internals import node_type_of, pytree
from nnhal_torch.tensors import is_complex

Path: TypeAlias = tuple[Any, ...]
Constant: TypeAlias = ConstantArgument
_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(frozen=True)
class Leaf:
    """The tensor number `index`. With `number`, it is a 0-d one that stands for a Python number."""

    index: int
    path: Path
    number: bool
    complex: bool = False


@dataclass(frozen=True)
class Branch:
    """A container. `plain` is the built-in type that stands for it in a file."""

    children: dict[Any, "Tree"]
    rebuild: Callable[[list[Any]], Any]
    plain: type


Tree: TypeAlias = Leaf | Constant | Branch


def split(item: Any) -> tuple[dict[Any, Any], Callable[[list[Any]], Any], type] | None:
    """A container's children by key, a way to make one like it, and its plain type."""
    node = pytree.SUPPORTED_NODES.get(node_type_of(item))
    if node is None and isinstance(item, Mapping):
        return dict(item), partial(_mapping, list(item)), dict
    if node is None and isinstance(item, tuple | list):
        plain: type = tuple if isinstance(item, tuple) else list
        return dict(enumerate(item)), plain, plain
    if node is None and dataclasses.is_dataclass(item) and not isinstance(item, type):
        fields = {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
        return fields, partial(_dataclass, type(item), list(fields)), dict
    if node is None:
        return None
    children, context = node.flatten_fn(item)
    keys: Sequence[Any] = range(len(children))
    if isinstance(item, Mapping) and len(item) == len(children):
        keys = list(item)
    elif hasattr(item, "_fields"):
        keys = item._fields
    elif dataclasses.is_dataclass(item) and node.flatten_with_keys_fn:
        keys = [getattr(key, "name", key) for key, _ in node.flatten_with_keys_fn(item)[0]]
    plain = tuple if isinstance(item, tuple) else list if isinstance(keys, range) else dict
    rebuild = partial(_registered, node.unflatten_fn, copy.copy(context))
    return dict(zip(keys, children, strict=True)), rebuild, plain


def _mapping(keys: list[Any], children: list[Any]) -> Any:
    return dict(zip(keys, children, strict=True))


def _dataclass(cls: type, names: list[str], children: list[Any]) -> Any:
    made: Any = object.__new__(cls)
    for name, child in zip(names, children, strict=True):
        object.__setattr__(made, name, child)
    return made


def _registered(unflatten: Callable[..., Any], context: Any, children: list[Any]) -> Any:
    return unflatten(children, context)


def flatten(item: Any) -> tuple[Tree, list[Any]]:
    """The shape of `item`, and the tensors in it."""
    tensors: list[Any] = []

    def visit(item: Any, path: Path) -> Tree:
        if isinstance(item, (torch.Tensor, np.ndarray, *_NUMBERS)):
            tensors.append(item)
            return Leaf(len(tensors) - 1, path, isinstance(item, _NUMBERS), is_complex(item))
        if (parts := split(item)) is None:
            return Constant(item)
        return Branch({key: visit(x, (*path, key)) for key, x in parts[0].items()}, *parts[1:])

    return visit(item, ()), tensors


def fill(tree: Tree, tensor: Callable[[Leaf], Any]) -> Any:
    if isinstance(tree, Branch):
        return tree.rebuild([fill(child, tensor) for child in tree.children.values()])
    return tensor(tree) if isinstance(tree, Leaf) else tree.value


def ends(tree: Tree) -> list[Leaf | Constant]:
    if isinstance(tree, Branch):
        return [end for child in tree.children.values() for end in ends(child)]
    return [tree]


def slots(tree: Tree) -> Any:
    """The structure that a saved model returns."""
    if not isinstance(tree, Branch):
        return Slot(tree.index) if isinstance(tree, Leaf) else tree.value
    children = {key: slots(child) for key, child in tree.children.items()}
    return children if tree.plain is dict else tree.plain(children.values())


def names(tree: Tree, default: str) -> list[str]:
    """A name for each tensor: its innermost key, with the positions below that key.

    Names that would be the same spell out their whole paths.
    """
    paths = [end.path for end in ends(tree) if isinstance(end, Leaf)]
    paths = [path if path and isinstance(path[0], str) else (default, *path) for path in paths]
    innermost = [max(i for i, key in enumerate(path) if isinstance(key, str)) for path in paths]
    short = ["_".join(map(str, path[i:])) for path, i in zip(paths, innermost, strict=True)]
    counts = Counter(short)
    found: list[str] = []
    for name, path in zip(short, paths, strict=True):
        name = name if counts[name] == 1 else "_".join(map(str, path))
        while name in found:
            name += "_"
        found.append(name)
    return found
