"""Nests of tuples, lists and mappings. These keep a mapping's order."""

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from nnhal.model.structure import Slot

Path: TypeAlias = tuple[Any, ...]


def is_tensor(x: Any) -> bool:
    """Also true of arrays and of `tf.TensorSpec`."""
    return hasattr(x, "shape") and hasattr(x, "dtype") and not isinstance(x, type)


def map_leaves(function: Callable[[Path, Any], Any], tree: Any, path: Path = ()) -> Any:
    if isinstance(tree, Mapping):
        items = ((key, map_leaves(function, item, (*path, key))) for key, item in tree.items())
        return OrderedDict(items) if isinstance(tree, OrderedDict) else dict(items)
    if not isinstance(tree, tuple | list):
        return function(path, tree)
    keys = getattr(tree, "_fields", range(len(tree)))
    parts = [map_leaves(function, x, (*path, key)) for key, x in zip(keys, tree, strict=True)]
    if hasattr(tree, "_fields"):
        return tree._make(parts)  # type: ignore[union-attr]
    return tuple(parts) if isinstance(tree, tuple) else parts


def split(tree: Any) -> tuple[Any, dict[Path, Any]]:
    """The tree with a slot in place of each tensor, and the tensors."""
    tensors: dict[Path, Any] = {}

    def take(path: Path, leaf: Any) -> Any:
        if not is_tensor(leaf):
            return leaf
        tensors[path] = leaf
        return Slot(len(tensors) - 1)

    return map_leaves(take, tree), tensors


def fill(template: Any, tensors: Sequence[Any]) -> Any:
    if isinstance(template, Slot):
        return tensors[template.index]
    return map_leaves(lambda _, x: tensors[x.index] if isinstance(x, Slot) else x, template)


def names_of(paths: Sequence[Path]) -> list[str]:
    """Each path from its last string on, or whole where that alone would be ambiguous."""

    def short(path: Path) -> str:
        start = max(i for i, key in enumerate(path) if isinstance(key, str))
        return "_".join(map(str, path[start:]))

    names = list(map(short, paths))
    pairs = zip(names, paths, strict=True)
    return distinct([n if names.count(n) == 1 else "_".join(map(str, p)) for n, p in pairs])


def distinct(names: Sequence[str]) -> list[str]:
    taken: list[str] = []
    for name in names:
        numbered = (f"{name}_{i}" if i else name for i in range(len(names) + 1))
        taken.append(next(candidate for candidate in numbered if candidate not in taken))
    return taken
