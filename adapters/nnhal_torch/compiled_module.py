"""A compiled model that is also a module, so that it can take the place of its source."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from nnhal import CompiledModel, InvalidArgumentError, UnsupportedError

_PLAIN = (bool, int, float, str, type(None), torch.dtype, torch.device)


def settings_of(module: torch.nn.Module) -> dict[str, Any]:
    """The public attributes that a parent may read, such as `out_features` and `config`."""

    def is_plain(item: Any) -> bool:
        return all(map(is_plain, item)) if type(item) in (tuple, list) else type(item) in _PLAIN

    own = {name: x for name, x in vars(module).items() if not name.startswith("_")}
    found = {name: x for name, x in own.items() if is_plain(x) or name == "config"}
    # Hugging Face's models compute these two from their parameters.
    computed = (name for name in ("dtype", "device") if hasattr(type(module), name))
    floats = any(x.is_floating_point() for x in module.parameters())
    return found | {name: getattr(module, name) for name in computed if floats}


def holds_keywords(parameters: Mapping[str, Any], args: Sequence[Any]) -> bool:
    """Whether `args` is one mapping with parameters' names for keys, as a tokenizer gives."""
    alone = len(args) == 1 and isinstance(args[0], Mapping)
    return alone and not parameters.keys().isdisjoint(args[0])


class CompiledModule(CompiledModel, torch.nn.Module):  # type: ignore[misc]
    """It has no parameters and no children, and always computes as in `eval()`."""

    def __init__(self, *args: Any) -> None:
        torch.nn.Module.__init__(self)
        CompiledModel.__init__(self, *args)
        self.training = False

    __call__ = torch.nn.Module.__call__

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return _outside_dynamo(self, *args, **kwargs)
        if torch.jit.is_tracing():
            raise UnsupportedError("torch.jit.trace cannot see into a compiled model")
        try:
            return CompiledModel.__call__(self, *args, **kwargs)
        except InvalidArgumentError as error:
            arguments = self._source.arguments
            if holds_keywords(arguments.parameters, args):
                error.args = (f"{error}. To pass a dict's entries by name, put ** before it.",)
            elif "got the shape" in str(error):
                tensors = arguments.tensors_of(args, kwargs)
                self._advise(error, dict(zip(arguments.names, tensors, strict=True)))
            raise

    def run(self, inputs: Mapping[str, Any], **options: Any) -> Any:
        try:
            return CompiledModel.run(self, inputs, **options)
        except InvalidArgumentError as error:
            if "got the shape" in str(error):
                self._advise(error, inputs)
            raise

    def __getattr__(self, name: str) -> Any:
        settings = getattr(vars(self).get("_caller"), "settings", {})
        return settings[name] if name in settings else torch.nn.Module.__getattr__(self, name)

    def extra_repr(self) -> str:
        return repr(self.model)

    @property
    def _source(self) -> Any:
        return self._caller

    def _advise(self, error: InvalidArgumentError, given: Mapping[str, Any]) -> None:
        """Adds to the message the `dynamic_shapes` that would admit these inputs."""
        axes: dict[str, dict[int, str]] = {}
        names: dict[tuple[int, int], str] = {}
        for info in self.model.inputs:
            shape = getattr(given[info.name], "shape", ())
            if len(shape) != len(info.shape):
                return
            for axis, (fixed, size) in enumerate(zip(info.shape, shape, strict=True)):
                name = fixed
                if isinstance(fixed, int) and fixed != size:
                    name = names.setdefault((fixed, size), f"size_{len(names)}")
                if isinstance(name, str):
                    axes.setdefault(info.name, {})[axis] = name
        if names:
            wish = self._source.arguments.by_argument([axes.get(x.name) for x in self.model.inputs])
            error.args = (f"{error}. To let sizes vary, convert it with dynamic_shapes={wish}.",)


_outside_dynamo = torch.compiler.disable(CompiledModule.forward)
