"""Lets a compiled model be called like the Python callable that it came from."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import nnhal.adapter.trees as trees
from nnhal.adapter.arguments import ConstantArgument
from nnhal.errors import InvalidArgumentError
from nnhal.model.structure import Slot


def by_name(names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """One entry for each input: the first from `args`, the others from `kwargs`."""
    if len(args) == 1 and isinstance(args[0], Mapping):
        return by_name(names, (), {**args[0], **kwargs})
    if len(args) > len(names) or set(kwargs) != set(names[len(args) :]):
        raise InvalidArgumentError(
            f"the model takes the inputs {list(names)}, but got {len(args)} by position "
            f"and {list(kwargs)} by name"
        )
    return [*args, *(kwargs[name] for name in names[len(args) :])]


@dataclass(frozen=True)
class Call:
    """`arguments` has a slot for each input, and the values that became constants.

    A call may also give just the tensors, in order or by the inputs' `names`.
    """

    signature: inspect.Signature
    arguments: Mapping[str, Any]
    names: Sequence[str]
    results: Any = None
    _expected: Mapping[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_expected", trees.map_leaves(_expectation, self.arguments))

    @cached_property
    def _plain(self) -> bool:
        """Whether the tensors alone, by position, make the call that was converted."""
        given = zip(self.signature.parameters, self.arguments.items(), strict=False)
        return all(name == key and isinstance(x, Slot) for name, (key, x) in given)

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        bare = len(args) == len(self.names) and not kwargs and all(map(trees.is_tensor, args))
        if bare and self._plain:
            return args
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            try:
                return by_name(self.names, args, kwargs)
            except InvalidArgumentError as other:
                raise InvalidArgumentError(f"{error}: {other}") from None
        try:
            return self._match(bound.arguments)
        except _Reshaped:
            tensors = [*args, *kwargs.values()]
            if len(tensors) == 1 and isinstance(tensors[0], Mapping):
                return by_name(self.names, tensors, {})
            if len(tensors) == len(self.names) and all(map(trees.is_tensor, tensors)):
                return by_name(self.names, args, kwargs)
            raise

    def _match(self, given: Mapping[str, Any]) -> list[Any]:
        tensors: list[Any] = [None] * len(self.names)
        for name in {**self.arguments, **given}:
            parameter = self.signature.parameters[name]
            default = _NOTHING.get(parameter.kind, parameter.default)
            expected, actual = (side.get(name, default) for side in (self.arguments, given))
            # Keras takes None for False here.
            if not (name == "training" and expected in (None, False) and _is_off(actual)):
                expected = self._expected.get(name) or trees.map_leaves(_expectation, expected)
                _collect(name, expected, actual, tensors)
        return tensors

    def unflatten(self, outputs: Sequence[Any]) -> Any:
        return trees.fill(self.results, outputs)


_NOTHING: dict[Any, Any] = {inspect.Parameter.VAR_POSITIONAL: (), inspect.Parameter.VAR_KEYWORD: {}}


class _Reshaped(InvalidArgumentError):
    """The call's nesting is not the one that was converted."""


def _expectation(_: trees.Path, leaf: Any) -> Slot | ConstantArgument:
    return leaf if isinstance(leaf, Slot) else ConstantArgument(leaf)


def _is_off(flag: Any) -> bool:
    return flag is None or flag is False


def _outline(tree: Any) -> str:
    def word(_: trees.Path, leaf: Any) -> Any:
        return "tensor" if isinstance(leaf, Slot) or trees.is_tensor(leaf) else leaf

    return f"{trees.map_leaves(word, tree)!r:.200}".replace("'tensor'", "tensor")


def _collect(where: str, expected: Any, given: Any, tensors: list[Any]) -> None:
    listed = isinstance(given, tuple | list)
    if isinstance(expected, Slot) and not isinstance(given, Mapping):
        wrapped = listed and len(given) == 1 and len(getattr(given[0], "shape", ())) > 0
        tensors[expected.index] = given[0] if wrapped else given
    elif isinstance(expected, Mapping) and isinstance(given, Mapping) and {*expected} == {*given}:
        for key, item in expected.items():
            _collect(f"{where}[{key!r}]", item, given[key], tensors)
    elif isinstance(expected, tuple | list) and listed and len(expected) == len(given):
        for index, item in enumerate(expected):
            _collect(f"{where}[{index}]", item, given[index], tensors)
    elif isinstance(expected, Slot | Mapping | tuple | list) or trees.is_tensor(given):
        raise _Reshaped(f"argument {where}: expected {_outline(expected)}, got {_outline(given)}")
    elif not expected.matches(given):
        raise InvalidArgumentError(
            f"argument {where} became the constant {expected!r} when the model was converted, "
            f"but is now {given!r}; convert the model again, with a tensor there if it varies"
        )
