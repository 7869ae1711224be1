"""Reads `dynamic_shapes`, which is as in `torch.export`, without PyTorch."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from nnhal.errors import InvalidArgumentError
from nnhal.graph.dims import Dim, Expr, Symbol
from nnhal.model.structure import Slot


def wished_sizes(
    given: Any, names: Sequence[str], ranks: Sequence[int], arguments: Mapping[str, Any]
) -> list[dict[int, Any]]:
    """For each input, its entries by axis. `arguments` nests the inputs' slots as a call does."""
    wishes = _wishes(given, names, arguments)
    return [_by_axis(names[i], wishes.get(i), rank) for i, rank in enumerate(ranks)]


def _wishes(given: Any, names: Sequence[str], arguments: Mapping[str, Any]) -> dict[int, Any]:
    """The entry of `dynamic_shapes` for each input that has one."""
    wishes: dict[int, Any] = {}
    flat = {name: Slot(index) for index, name in enumerate(names)}

    def walk(nest: Any, wish: Any) -> None:
        listed = isinstance(wish, tuple | list)
        if isinstance(nest, Slot):
            wishes[nest.index] = wish
        elif isinstance(nest, Mapping) and isinstance(wish, Mapping) and {*wish} <= {*nest}:
            for key, item in wish.items():
                walk(nest[key], item)
        elif isinstance(nest, tuple | list) and listed and len(nest) == len(wish):
            for pair in zip(nest, wish, strict=True):
                walk(*pair)
        elif wish is not None:
            raise InvalidArgumentError(
                f"dynamic_shapes must follow the model's inputs {list(names)}, but has {wish!r:.80}"
            )

    if isinstance(given, tuple | list):
        nests = [*arguments.values()]
        walk(nests[: len(given)] if len(given) <= len(nests) else [*flat.values()], given)
    else:
        walk({**arguments, **flat}, given)
    return wishes


def _by_axis(name: str, wish: Any, rank: int) -> dict[int, Any]:
    if wish is None or (isinstance(wish, tuple | list) and len(wish) == rank):
        return dict(enumerate(wish or ()))
    if isinstance(wish, Mapping) and all(axis in range(-rank, rank) for axis in wish):
        return {axis % rank: dim for axis, dim in wish.items()}
    raise InvalidArgumentError(
        f"dynamic_shapes: input '{name}' has {rank} axes, which {wish!r:.80} does not fit"
    )


def wished_dim(wish: Any, size: int | None, unnamed: Symbol) -> Dim:
    """What an entry asks for. With none it is `size`, or `unnamed` if that is free."""
    hint = getattr(getattr(wish, "type", None), "name", None)
    if wish is None or hint == "STATIC":
        return unnamed if size is None else size
    if isinstance(wish, int | Expr):
        return wish
    if isinstance(wish, str):
        return Symbol(wish, example=unnamed.example)
    if hasattr(wish, "root"):
        offset = int(wish.fn(0))
        return wished_dim(wish.root, None, Symbol("")) * (int(wish.fn(1)) - offset) + offset
    if not (hint or hasattr(wish, "min")):
        raise InvalidArgumentError(f"dynamic_shapes: {wish!r:.80} is not a size or the name of one")
    bounded = wish.max is not None and float(wish.max) < math.inf
    name = unnamed.name if hint else wish.__name__
    return Symbol(name, int(wish.min or 0), int(wish.max) if bounded else None, unnamed.example)
