"""Calls a converted model the way its module is called."""

from collections.abc import Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any

import torch

from nnhal import InvalidArgumentError, UnsupportedError
from nnhal_torch.capture import trees
from nnhal_torch.capture.trees import Branch, Constant, Leaf, Tree
from nnhal_torch.compiled_module import CompiledModule
from nnhal_torch.tensors import from_pairs


class Arguments:
    """The arguments of the example call, which every later call must be shaped like."""

    def __init__(self, signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]):
        self._signature = signature
        self._positional = len(args)
        tree, self.examples = trees.flatten(self._by_name(args, kwargs, complete=True))
        assert isinstance(tree, Branch)
        self.tree = tree
        self.names = trees.names(tree, "input")
        kinds = {name: parameter.kind for name, parameter in signature.parameters.items()}
        leading = [name for name in kinds if kinds[name] <= Parameter.POSITIONAL_OR_KEYWORD]
        only_tensors = all(isinstance(child, Leaf) for child in tree.children.values())
        self._flat = only_tensors and list(tree.children) == leading[: len(tree.children)]

    def _by_name(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], complete: bool = False
    ) -> dict[str, Any]:
        """The arguments in the signature's order, with `*args` and `**kwargs` spread out."""
        try:
            bind = self._signature.bind if complete else self._signature.bind_partial
            bound = bind(*args, **kwargs).arguments
        except TypeError as error:
            advice = "; pass example inputs in `args` or `kwargs`" * complete
            raise InvalidArgumentError(
                f"the arguments do not fit forward({', '.join(self._signature.parameters)}): "
                f"{error}{advice}"
            ) from None
        named: dict[str, Any] = {}
        for name, item in bound.items():
            kind = self._signature.parameters[name].kind
            if kind == Parameter.VAR_POSITIONAL:
                named.update({f"{name}_{place}": x for place, x in enumerate(item)})
            else:
                named.update(item if kind == Parameter.VAR_KEYWORD else {name: item})
        return named

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        return self._signature.parameters

    def call_with(self, tensors: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """The example call, with other tensors."""
        items = list(trees.fill(self.tree, lambda leaf: tensors[leaf.index]).items())
        return [item for _, item in items[: self._positional]], dict(items[self._positional :])

    def by_argument(self, entries: Sequence[Any]) -> dict[str, Any]:
        """An entry for each tensor, nested as `dynamic_shapes` takes them. None is left out."""

        def nested(tree: Tree) -> Any:
            if not isinstance(tree, Branch):
                return entries[tree.index] if isinstance(tree, Leaf) else None
            found = {key: x for key, child in tree.children.items() if (x := nested(child))}
            return found if tree.plain is dict or not found else [*map(found.get, tree.children)]

        return dict(nested(self.tree))

    def tensors_of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        if self._flat and not kwargs and len(args) == len(self.names):
            return args
        given = self._by_name(args, kwargs)
        expected = self.tree.children
        for name, parameter in self._signature.parameters.items():
            if name in expected and parameter.default is not Parameter.empty:
                given.setdefault(name, parameter.default)
            elif name in given and Constant(parameter.default).matches(given[name]):
                del given[name]
        tensors: list[Any] = []
        _collect(self.tree, given, "", tensors)
        return tensors


class ModuleCaller:
    compiled_class = CompiledModule

    def __init__(self, arguments: Arguments, results: Tree, settings: Mapping[str, Any]) -> None:
        self.arguments, self._results, self.settings = arguments, results, settings

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        refuse_autocast()
        return self.arguments.tensors_of(args, kwargs)

    def unflatten(self, outputs: Sequence[Any]) -> Any:
        def restored(leaf: Leaf) -> Any:
            y = outputs[leaf.index]
            return y.item() if leaf.number else from_pairs(y) if leaf.complex else y

        return trees.fill(self._results, restored)


def refuse_autocast() -> None:
    if torch.is_autocast_enabled("cpu"):
        raise UnsupportedError(
            "torch.autocast is on, but a converted model's element types are fixed. Convert and "
            'call it outside that block, with precision="relaxed" for 16-bit floats, or move the '
            "block into forward."
        )


def _collect(tree: Tree, item: Any, where: str, tensors: list[Any]) -> None:
    if isinstance(tree, Leaf):
        if item is None:
            raise InvalidArgumentError(f"the input '{where}' is missing")
        tensors.append(item)
    elif isinstance(tree, Constant):
        if not tree.matches(item):
            raise InvalidArgumentError(
                f"'{where}' became the constant {tree.value!r} when the model was converted, but "
                f"is {'now another' if item is tree.value else f'{item!r:.60}'}. Convert again "
                "for this value, or make it a tensor."
            )
    else:
        children = (trees.split(item) or [None])[0]
        if children is None:
            kind = tree.plain.__name__
            raise InvalidArgumentError(f"'{where}' must be a {kind}, not a {type(item).__name__}")
        if tree.plain is not dict and len(children) == len(tree.children):
            children = dict(zip(tree.children, children.values(), strict=True))
        if children.keys() != tree.children.keys():
            subject = f"'{where}' must hold" if where else "the model takes"
            more = not where and children.keys() > tree.children.keys()
            raise InvalidArgumentError(
                f"{subject} {list(tree.children)}, but got {list(children)}"
                + ". To pass the others, give them in `kwargs=` when converting." * more
            )
        for key, child in tree.children.items():
            _collect(child, children[key], f"{where}[{key!r}]" if where else key, tensors)
