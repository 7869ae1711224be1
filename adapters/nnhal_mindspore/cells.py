"""Converts a `Cell` by having MindSpore export it."""

import inspect
import re
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import mindspore
import numpy as np

from nnhal import InvalidArgumentError, Model, Symbol, UnsupportedError
from nnhal.adapter import Call, Request, Slot, trees, wished_dim, wished_sizes
from nnhal_mindspore.file.reader import read
from nnhal_mindspore.file.records import Program, short_name
from nnhal_mindspore.tensors import mindspore_dtype, numpy_dtype
from nnhal_mindspore.translation.assembly import Input, build
from nnhal_mindspore.wrapper import Flattened, untagged


def convert(request: Request) -> Model:
    request.forbid("a MindSpore cell", "signature", "inputs", "outputs")
    cell, signature = request.source, inspect.signature(request.source.construct)
    try:
        arguments, examples = trees.split(signature.bind(*request.args, **request.kwargs).arguments)
    except TypeError as error:
        raise InvalidArgumentError(
            f"the arguments do not fit construct({', '.join(signature.parameters)}): {error}; "
            "pass example inputs in `args` or `kwargs`"
        ) from None
    names = trees.names_of([*examples])
    ranks = [len(example.shape) for example in examples.values()]
    wishes = wished_sizes(request.dynamic_shapes, names, ranks, arguments)
    inputs = {
        name: _input(name, example, wished)
        for name, example, wished in zip(names, examples.values(), wishes, strict=True)
    }
    bound = inspect.BoundArguments(signature, arguments)
    program = _export(Flattened(cell, bound.args, bound.kwargs), [*inputs.values()])
    call = Call(signature, arguments, names)
    slots = list(map(Slot, range(len(names))))
    return build(
        program, inputs, slots, lambda structure: replace(call, results=structure), untagged
    )


def _input(name: str, example: Any, wishes: dict[int, Any]) -> Input:
    """An example such as `Tensor(shape=[None, 8], dtype=...)` leaves sizes free by itself."""
    stem, shape = re.sub(r"\W", "_", name).lstrip("_"), []
    for axis, given in enumerate(example.shape):
        if given == -2:
            raise InvalidArgumentError(f"the example of '{name}' must have a known rank")
        size = given if isinstance(given, int) and given >= 0 else None
        shape.append(wished_dim(wishes.get(axis), size, Symbol(f"{stem}_dim{axis}", example=size)))
    return Input(numpy_dtype(example.dtype), tuple(shape))


def _example(wanted: Input) -> Any:
    sizes: list[Any] = [size if isinstance(size, int) else None for size in wanted.shape]
    dtype = mindspore_dtype(wanted.dtype)
    if None in sizes:
        return mindspore.Tensor(shape=sizes, dtype=dtype)
    return mindspore.Tensor(np.zeros(sizes, wanted.dtype), dtype)


def _without_strangers(own: Collection[str], model: Any) -> None:
    """An export fails at a parameter outside the cell, such as the seed that `mint`'s dropout has.

    Each becomes a constant of no type, and only an operator that needs its value is refused.
    """
    for weight in [x for x in model.graph.parameter if short_name(x.name) not in own]:
        node = model.graph.node.add(op_type="Constant", output=[weight.name])
        node.attribute.add(name="value")
        model.graph.parameter.remove(weight)


def _export(cell: Any, inputs: Sequence[Input]) -> Program:
    level = mindspore.get_context("jit_syntax_level")
    with tempfile.TemporaryDirectory() as folder:
        try:
            mindspore.export(
                cell,
                *map(_example, inputs),
                file_name=f"{folder}/cell",
                file_format="MINDIR",
                custom_func=partial(_without_strangers, cell.parameters_dict()),
            )
        except Exception as error:
            raise UnsupportedError(
                f"MindSpore cannot export this cell for these inputs: {str(error).strip()}"
            ) from error
        finally:
            # An export that fails leaves the process at the strict level.
            mindspore.set_context(jit_syntax_level=level)
        return read(next(Path(folder).glob("*.mindir")))
