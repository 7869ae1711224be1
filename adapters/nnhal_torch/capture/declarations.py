"""`dynamic_shapes`, as symbolic shapes for the inputs."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from inspect import Parameter
from typing import Any

import torch

from nnhal import InvalidArgumentError, Symbol
from nnhal.adapter import Dim, Expr, Shape, bounds
from nnhal_torch.capture import trees
from nnhal_torch.capture.calling import Arguments
from nnhal_torch.capture.trees import Branch, Leaf, Tree
from nnhal_torch.internals import DerivedDim, DimHint, StaticDim


@dataclass
class Declaration:
    """The inputs' shapes, and the symbols in them by name."""

    shapes: list[Shape] = field(default_factory=list)
    symbols: dict[str, Symbol] = field(default_factory=dict)
    # Symbols for `Dim.AUTO` and `Dim.DYNAMIC`, which tracing may show to depend on other sizes.
    unnamed: set[str] = field(default_factory=set)
    # Symbols for `Dim.AUTO`, which tracing may also show to be constant.
    optional: set[str] = field(default_factory=set)

    @property
    def example(self) -> dict[str, int]:
        return {name: symbol.example or 0 for name, symbol in self.symbols.items()}


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int:
    return dim.evaluate(sizes) if isinstance(dim, Expr) else dim


def declare(arguments: Arguments, dynamic_shapes: Any) -> Declaration:
    specs: dict[int, Any] = {}
    _assign(arguments.tree, _by_argument(arguments, dynamic_shapes), "dynamic_shapes", specs)
    declared = Declaration()
    for index, (name, example) in enumerate(zip(arguments.names, arguments.examples, strict=True)):
        wishes = _by_axis(specs.get(index), name, example.ndim)
        sizes = enumerate(example.shape)
        declared.shapes.append(tuple(_dim(declared, wishes.get(i), name, i, n) for i, n in sizes))
    return declared


def _by_argument(arguments: Arguments, spec: Any) -> Any:
    """`spec` by the names of the arguments, with `*args` and `**kwargs` spread out."""
    if not isinstance(spec, Mapping | tuple | list):
        return spec
    if isinstance(spec, Mapping) and len(arguments.names) == 1 and set(map(type, spec)) == {int}:
        # The axes of the only tensor.
        return arguments.by_argument([spec])
    names, parameters = list(arguments.tree.children), arguments.parameters
    rest = {p.kind: name for name, p in parameters.items()}
    star, stars = rest.get(Parameter.VAR_POSITIONAL), rest.get(Parameter.VAR_KEYWORD)
    if not isinstance(spec, Mapping):
        starred = {f"{star}_{place}" for place in range(len(names))}
        groups = list(
            dict.fromkeys(n if n in parameters else star if n in starred else stars for n in names)
        )
        nested = len(spec) == len(groups)
        if nested and len(spec) == len(names):
            # With one argument in each group, only the entries tell which form is meant.
            entries = zip(groups, names, spec, strict=True)
            nested = any(
                group != name and _wraps(entry, name, arguments, group == star)
                for group, name, entry in entries
            )
        if len(spec) != len(names) and not nested:
            raise InvalidArgumentError(f"dynamic_shapes needs an entry for each of {names}")
        spec = dict(zip(groups if nested else names, spec, strict=True))
    spec = dict(spec)
    if star in spec:
        spec.update({f"{star}_{place}": x for place, x in enumerate(spec.pop(star) or ())})
    if stars in spec and stars not in names:
        spec.update(spec.pop(stars) or {})
    return spec


def _wraps(entry: Any, name: str, arguments: Arguments, positional: bool) -> bool:
    """Whether `entry` is for `*args` or `**kwargs` as a whole, not for `name`, their only item."""
    if not positional:
        return isinstance(entry, Mapping) and list(entry) == [name]
    return (
        isinstance(entry, tuple | list)
        and len(entry) == 1
        and _fits(arguments.tree.children[name], entry[0], arguments)
    )


def _fits(tree: Tree, spec: Any, arguments: Arguments) -> bool:
    specs: dict[int, Any] = {}
    try:
        _assign(tree, spec, "", specs)
        wishes = [_by_axis(x, "", arguments.examples[i].ndim) for i, x in specs.items()]
    except InvalidArgumentError:
        return False
    return not any(isinstance(x, Mapping | tuple | list) for axes in wishes for x in axes.values())


def _assign(tree: Tree, spec: Any, where: str, specs: dict[int, Any]) -> None:
    if spec is None:
        return
    if isinstance(tree, Leaf):
        specs[tree.index] = spec
        return
    if not isinstance(tree, Branch):
        if spec in ({}, (), [], torch.export.Dim.STATIC):
            return
        raise InvalidArgumentError(f"{where} is not about a tensor; other arguments are constants")
    children = (trees.split(spec) or [{None: None}])[0]
    if isinstance(spec, tuple | list) and len(spec) == len(tree.children):
        children = dict(zip(tree.children, spec, strict=True))
    if not children.keys() <= tree.children.keys():
        raise InvalidArgumentError(f"{where} must be about {list(tree.children)}, but is {spec}")
    for key, child in children.items():
        _assign(tree.children[key], child, f"{where}[{key!r}]", specs)


def _by_axis(spec: Any, name: str, rank: int) -> dict[int, Any]:
    if spec is None:
        return {}
    if isinstance(spec, tuple | list) and len(spec) == rank:
        return dict(enumerate(spec))
    if isinstance(spec, Mapping) and all(axis in range(-rank, rank) for axis in spec):
        return {axis % rank: wish for axis, wish in spec.items()}
    raise InvalidArgumentError(f"dynamic_shapes has {spec} for '{name}', which has {rank} axes")


def _dim(declared: Declaration, wish: Any, name: str, axis: int, size: int) -> Dim:
    where = f"axis {axis} of '{name}'"
    dim: Dim
    if isinstance(wish, DimHint) and wish.type.name != "STATIC":
        dim = _symbol(declared, f"{name}_{axis}", wish, size)
        declared.unnamed.add(dim.name)
        if wish.type.name == "AUTO":
            declared.optional.add(dim.name)
    elif wish is None or isinstance(wish, DimHint):
        return size
    elif isinstance(wish, int | StaticDim):
        dim = wish if isinstance(wish, int) else wish.value
    elif isinstance(wish, DerivedDim):
        factor, offset = wish.fn(1) - wish.fn(0), wish.fn(0)
        root = _symbol(declared, wish.root.__name__, wish.root, (size - offset) // factor)
        dim = root * factor + offset
    elif isinstance(wish, torch.export.Dim):
        dim = _symbol(declared, wish.__name__, wish, size)
    elif isinstance(wish, str) and wish.isidentifier():
        dim = declared.symbols.setdefault(wish, Symbol(wish, 0, None, size))
    else:
        raise InvalidArgumentError(
            f'dynamic_shapes has {wish!r} for {where}; use a name such as "batch", or a '
            "torch.export.Dim"
        )
    low, high = bounds(dim)
    if evaluate(dim, declared.example) != size or not low <= size <= high:
        limits = f", from {low} to {high}" * (not low <= size <= high and low != high)
        known = f" = {evaluate(dim, declared.example)}" * (isinstance(dim, Expr) and not limits)
        raise InvalidArgumentError(
            f"{where} is {size} in the example, but dynamic_shapes says {dim}{known}{limits}"
        )
    return dim


def _symbol(declared: Declaration, name: str, wish: Any, example: int) -> Symbol:
    symbol = Symbol(name, int(wish.min or 0), finite(wish.max), example)
    return declared.symbols.setdefault(name, symbol)


def finite(limit: Any) -> int | None:
    """An upper bound, or None for each of the ways that PyTorch has to say there is none."""
    endless = limit is None or float(limit) == math.inf or int(limit) >= sys.maxsize - 1
    return None if endless else int(limit)
