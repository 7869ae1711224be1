"""Converts a `.mindir` file."""

import re
from typing import Any

import numpy as np

from nnhal import InvalidArgumentError, Model, Symbol, UnsupportedError
from nnhal.adapter import Dim, Request, Slot, by_name, trees, wished_dim, wished_sizes
from nnhal_mindspore.file.reader import read
from nnhal_mindspore.file.records import UNKNOWN_RANK, Declared, short_name
from nnhal_mindspore.translation.assembly import Input, build


def convert(request: Request) -> Model:
    request.forbid("a MindIR file", "signature", "inputs", "outputs")
    program = read(request.source)
    declared: dict[trees.Path, Any] = {}

    def place(path: trees.Path, leaf: Any) -> Slot:
        declared[path] = leaf
        return Slot(len(declared) - 1)

    keys = trees.distinct([*map(short_name, program.main.inputs)])
    arguments = trees.map_leaves(place, dict(zip(keys, program.main.inputs.values(), strict=True)))
    names = trees.names_of([*declared])
    given = request.args or request.kwargs
    examples = by_name(names, request.args, request.kwargs) if given else [None] * len(names)
    shapes = [_shape(*each) for each in zip(names, declared.values(), examples, strict=True)]
    wishes = wished_sizes(request.dynamic_shapes, names, list(map(len, shapes)), arguments)
    inputs = {
        name: Input(kind.dtype, tuple(_dim(name, *pair, wished) for pair in enumerate(shape)))
        for name, kind, shape, wished in zip(names, declared.values(), shapes, wishes, strict=True)
    }
    return build(program, inputs, [*arguments.values()])


def _shape(name: str, declared: Any, example: Any) -> tuple[int, ...]:
    if not isinstance(declared, Declared):
        kind = getattr(declared, "description", "not a tensor or a number")
        raise UnsupportedError(f"the input '{name}' is {kind}")
    if declared.shape != UNKNOWN_RANK:
        return declared.shape or ()
    if example is None:
        raise UnsupportedError(f"the file gives no rank for the input '{name}'. Pass an example.")
    return (-1,) * len(np.shape(example))


def _dim(name: str, axis: int, size: int, wishes: dict[int, Any]) -> Dim:
    """The file does not say which free sizes are equal, so each has a symbol of its own."""
    stem = re.sub(r"\W", "_", name).lstrip("_")
    dim = wished_dim(wishes.get(axis), None if size < 0 else size, Symbol(f"{stem}_dim{axis}"))
    if size >= 0 and dim != size:
        raise InvalidArgumentError(
            f"input '{name}': axis {axis} has the fixed size {size}, and cannot become {dim}. "
            "Export the model with None for that size."
        )
    return dim
