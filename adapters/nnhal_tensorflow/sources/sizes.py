"""Settles each input's shape from what the source declares, its example and `dynamic_shapes`."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from nnhal import InvalidArgumentError, Symbol
from nnhal.adapter import Dim, Expr, Shape, Slot
from nnhal_tensorflow.sources.trees import distinct


@dataclass(frozen=True)
class Clues:
    """All that is known of an input. `declared` and `example` are tensors or specs, or None."""

    name: str
    declared: Any = None
    example: Any = None


def shapes_of(
    inputs: Sequence[Clues], dynamic_shapes: Any, arguments: Mapping[str, Any] | None = None
) -> list[Shape]:
    """A declared None stays symbolic, unless a `tf.TensorSpec` or `dynamic_shapes` says otherwise.

    `arguments` tells how the source nests its inputs, if it does.
    """
    names = [clues.name for clues in inputs]
    wishes = _wishes(dynamic_shapes, names, arguments or {})
    known = [_known_sizes(clues, exact=dynamic_shapes is not None) for clues in inputs]
    # Nothing says that two inputs agree in their first size, so each has a symbol of its own.
    by_axis = [_by_axis(names[i], wishes.get(i), len(sizes)) for i, sizes in enumerate(known)]
    firsts = zip(known, by_axis, strict=True)
    one_batch = (
        sum(sizes[:1] == [None] or wished.get(0) is not None for sizes, wished in firsts) < 2
    )
    stems = distinct([re.sub(r"\W", "_", name) for name in names])
    shapes = []
    for clues, sizes, wished, stem in zip(inputs, known, by_axis, stems, strict=True):
        declared, example = _listed(clues.declared), _listed(clues.example)
        shape = []
        for axis, size in enumerate(sizes):
            name = f"{stem}_dim{axis}" if axis else "batch" if one_batch else f"{stem}_batch"
            typical = example[axis] if example else None
            dim = _wished_dim(wished.get(axis), size, Symbol(name, example=typical))
            if declared and declared[axis] not in (None, dim):
                raise InvalidArgumentError(
                    f"input '{clues.name}': axis {axis} has the fixed size {declared[axis]}, "
                    f"and cannot become {dim}"
                )
            shape.append(dim)
        shapes.append(tuple(shape))
    return shapes


def _listed(tensor: Any) -> list[int | None] | None:
    shape = tf.TensorShape(getattr(tensor, "shape", None))
    return None if shape.rank is None else list(shape.as_list())


def _known_sizes(clues: Clues, exact: bool) -> list[int | None]:
    declared, example = _listed(clues.declared), _listed(clues.example)
    if example is None or declared is None:
        sizes = example if declared is None else declared
        if sizes is None:
            raise InvalidArgumentError(
                f"the model does not tell the rank of its input '{clues.name}'; "
                "pass an example or a tf.TensorSpec for each input"
            )
        return sizes
    if not tf.TensorShape(declared).is_compatible_with(example):
        raise InvalidArgumentError(
            f"input '{clues.name}': expected the shape {declared}, but the example has {example}"
        )
    if exact or isinstance(clues.example, tf.TensorSpec):
        return [b if a is None else a for a, b in zip(declared, example, strict=True)]
    return declared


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


def _wished_dim(wish: Any, size: int | None, unnamed: Symbol) -> Dim:
    """`torch.export.Dim` and its relatives are read by their attributes, without PyTorch."""
    hint = getattr(getattr(wish, "type", None), "name", None)
    if wish is None or hint == "STATIC":
        return unnamed if size is None else size
    if isinstance(wish, int | Expr):
        return wish
    if isinstance(wish, str):
        return Symbol(wish, example=unnamed.example)
    if hasattr(wish, "root"):
        offset = int(wish.fn(0))
        return _wished_dim(wish.root, None, Symbol("")) * (int(wish.fn(1)) - offset) + offset
    if not (hint or hasattr(wish, "min")):
        raise InvalidArgumentError(f"dynamic_shapes: {wish!r:.80} is not a size or the name of one")
    bounded = wish.max is not None and float(wish.max) < math.inf
    name = unnamed.name if hint else wish.__name__
    return Symbol(name, int(wish.min or 0), int(wish.max) if bounded else None, unnamed.example)
