"""Ordinary modules that compute what TorchScript modules and functions do."""

from inspect import Parameter, Signature
from typing import Any

import torch

from nnhal import UnsupportedError
from nnhal_torch.capture.packed_weights import unpacked
from nnhal_torch.capture.torchscript import graphs, interpreter
from nnhal_torch.internals import hook_tables, pytree, script_attributes, script_methods


class Function:
    """A script's function, or with an `owner` its method."""

    __slots__ = ("__signature__", "_graph", "_owner", "_script")

    def __init__(self, script: Any, *owner: torch.nn.Module) -> None:
        self._script, self._owner = script, owner
        self._graph: graphs.Block | None = None
        self.__signature__ = Signature(list(map(_parameter, script.schema.arguments[len(owner) :])))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        bound = self.__signature__.bind(*args, **kwargs)
        bound.apply_defaults()
        self._graph = self._graph or graphs.read(self._script)
        return interpreter.run(self._graph, [*self._owner, *bound.arguments.values()])


def _parameter(argument: Any) -> Parameter:
    kind = Parameter.KEYWORD_ONLY if argument.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD
    default = argument.default_value if argument.has_default_value() else Parameter.empty
    return Parameter(argument.name.replace(".", "_"), kind, default=default)


class Interpreted(torch.nn.Module):  # type: ignore[misc]
    """It shares the script's tensors. All are buffers, so that assigning to one makes it state."""

    def __init__(self, script: Any) -> None:
        super().__init__()
        if any(hook_tables(script)[:2]):
            raise UnsupportedError("a TorchScript module with hooks of its own is not supported")
        children = dict(script.named_children())
        for name, item in script_attributes(script):
            if isinstance(item, torch.Tensor):
                self.register_buffer(name, item.detach())
            elif name not in children and not name.endswith("_backward_hook"):
                self.__dict__[name] = pytree.tree_map(_attribute, item)
        for name, child in children.items():
            self.add_module(name, Interpreted(child))
        for name, method in script_methods(script).items():
            if not name.startswith("__"):
                self.__dict__[name] = Function(method, self)


def _attribute(item: Any) -> Any:
    return item.detach() if isinstance(item, torch.Tensor) else unpacked(item)


def traced_inputs(script: torch.jit.ScriptModule) -> tuple[torch.Tensor, ...]:
    """Zeros like the tensors that the module in a file was traced with, if the file tells."""
    forward = script_methods(script).get("forward")
    kinds = [value.type() for value in forward.graph.inputs()][1:] if forward else []
    if not all(isinstance(kind, torch.TensorType) and kind.sizes() is not None for kind in kinds):
        return ()
    return tuple(torch.zeros(kind.sizes(), dtype=kind.dtype()) for kind in kinds)
