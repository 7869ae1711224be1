"""Settles each input's shape from what the source declares, its example and `dynamic_shapes`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from nnhal import InvalidArgumentError, Symbol
from nnhal.adapter import Shape, trees, wished_dim, wished_sizes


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
    known = [_known_sizes(clues, exact=dynamic_shapes is not None) for clues in inputs]
    # Nothing says that two inputs agree in their first size, so each has a symbol of its own.
    by_axis = wished_sizes(dynamic_shapes, names, list(map(len, known)), arguments or {})
    firsts = zip(known, by_axis, strict=True)
    one_batch = (
        sum(sizes[:1] == [None] or wished.get(0) is not None for sizes, wished in firsts) < 2
    )
    stems = trees.distinct([re.sub(r"\W", "_", name) for name in names])
    shapes = []
    for clues, sizes, wished, stem in zip(inputs, known, by_axis, stems, strict=True):
        declared, example = _listed(clues.declared), _listed(clues.example)
        shape = []
        for axis, size in enumerate(sizes):
            name = f"{stem}_dim{axis}" if axis else "batch" if one_batch else f"{stem}_batch"
            typical = example[axis] if example else None
            dim = wished_dim(wished.get(axis), size, Symbol(name, example=typical))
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
