"""Puts a model's inputs, outputs and states around its program."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnhal import Model, UnsupportedError, Value
from nnhal.adapter import Caller, DType, Expr, Shape, Slot, trees
from nnhal_mindspore.file.records import Program, short_name
from nnhal_mindspore.lowerings.site import Site
from nnhal_mindspore.translation.interpreter import Interpreter
from nnhal_mindspore.translation.items import unwrapped
from nnhal_mindspore.translation.memory import Memory


@dataclass(frozen=True)
class Input:
    dtype: DType
    shape: Shape


def build(
    program: Program,
    inputs: Mapping[str, Input],
    arguments: Sequence[Any],
    caller: Callable[[Any], Caller | None] = lambda structure: None,
    restore: Callable[[Any], Any] = lambda results: results,
    written: Collection[str] = (),
) -> Model:
    """`arguments` are those of the main graph, with a slot for each of the `inputs`.

    `restore` arranges its results. The weights that are `written` become states.
    A first evaluation finds them.
    """
    b, memory = Site(), Memory()
    tensors = [memory.new(b.input(name, x.dtype, x.shape), False) for name, x in inputs.items()]
    arrays = {name: x for name, x in program.weights.items() if isinstance(x, np.ndarray)}
    states = {name: b.state(short_name(name), arrays[name]) for name in arrays if name in written}
    interpreter = Interpreter(b, memory, program, states)
    first = {name: interpreter.weights[name].value for name in arrays}
    results = unwrapped(interpreter.evaluate(trees.fill(arguments, tensors)))
    changed = {name for name in arrays if interpreter.weights[name].read() is not first[name]}
    if not changed <= set(written):
        return build(program, inputs, arguments, caller, restore, {*written, *changed})
    for name, state in states.items():
        b.update(state, interpreter.weights[name].value)
    outputs: dict[trees.Path, Value] = {}

    def place(path: trees.Path, leaf: Any) -> Any:
        if isinstance(leaf, str | int | float | None):
            return leaf
        if not isinstance(leaf, Value | Expr):
            kind = getattr(leaf, "description", "not a tensor, a number or a string")
            raise UnsupportedError(f"a result of the model is {kind}")
        outputs[path] = b.tensor(leaf)
        return Slot(len(outputs) - 1)

    structure = trees.map_leaves(place, restore(results), ("output",))
    for name, value in zip(trees.names_of([*outputs]), outputs.values(), strict=True):
        b.output(name, value)
    return b.build(structure, caller(structure))
