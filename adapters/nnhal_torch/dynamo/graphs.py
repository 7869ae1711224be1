"""Converts one of Dynamo's graphs, whose weights and sizes arrive among its arguments."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from nnhal import Model, Symbol, UnsupportedError
from nnhal.adapter import Dim, Refusals
from nnhal_torch.capture.trace import expression
from nnhal_torch.dynamo.weights import Copy, SharingSite
from nnhal_torch.tensors import port_type
from nnhal_torch.translation.dispatch import Dispatcher
from nnhal_torch.translation.interpreter import report, run, translation


@dataclass(frozen=True)
class Converted:
    """The model takes the arguments at the places `taken`.

    It gives the graph's results, then the new content of the arguments at the places `written`.
    """

    model: Model
    taken: list[int]
    written: list[int]
    copies: list[Copy]


def convert(
    graph: torch.fx.GraphModule,
    examples: Sequence[Any],
    arguments: Sequence[Any],
    frozen: Collection[int],
) -> Converted:
    """`examples` are Dynamo's symbolic forms of `arguments`. Those at `frozen` become constants."""
    b, refusals = SharingSite(), Refusals()
    names = [node.name for node in graph.graph.find_nodes(op="placeholder")]
    taken: list[int] = []
    with translation(b, refusals) as dispatcher:
        inputs = list(arguments)
        dims: dict[Any, Dim] = {}
        # Tensors come first, since most numbers are sizes of theirs.
        for place in sorted(range(len(names)), key=lambda i: not torch.is_tensor(arguments[i])):
            name, example, real = names[place], examples[place], arguments[place]
            if place in frozen:
                inputs[place] = dispatcher.weight(real, b.weight)
            elif isinstance(real, torch.Tensor):
                if example.ndim != real.ndim:
                    raise UnsupportedError(f"the shape of {name} is changed in place; clone it")
                shape = list(map(partial(_dim, dispatcher, dims), example.shape, real.shape))
                value = b.input(name, *port_type(real.dtype, shape))
                inputs[place] = dispatcher.entering(value, real.dtype)
                taken.append(place)
            elif isinstance(example, torch.SymInt) and not expression(example).is_Integer:
                if expression(example) not in dims:
                    (dims[expression(example)],) = b.dims(b.input(name, "int64", ()))
                    dispatcher.fakes.declare(dims[expression(example)], real)
                    taken.append(place)
                inputs[place] = dispatcher.fakes.size(dims[expression(example)])
        results = run(dispatcher, graph, inputs)
        report(refusals)
        written = [i for i, x in enumerate(inputs) if torch.is_tensor(x) and dispatcher.changed(x)]
        for number, result in enumerate([*results, *(inputs[place] for place in written)]):
            b.output(f"output_{number}", dispatcher.leaving(result))
    return Converted(b.build(), taken, written, [*b.copies.values()])


def _dim(dispatcher: Dispatcher, dims: dict[Any, Any], size: Any, actual: int) -> Any:
    expr = expression(size)
    if expr.is_Integer:
        return actual
    dim = dims.setdefault(expr, Symbol(f"s{len(dims)}", example=actual))
    dispatcher.fakes.declare(dim, actual)
    return dim
