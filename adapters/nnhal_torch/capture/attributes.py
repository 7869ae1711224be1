"""Notices what `forward` assigns to plain attributes, which an exported graph leaves out."""

from collections.abc import Hashable, Iterator
from typing import Any

import torch

from nnhal import UnsupportedError
from nnhal_torch.tensors import identity

# A recurrent layer's list of its own parameters changes when export swaps those.
_BOOKKEEPING = {*vars(torch.nn.Module()), "_flat_weights", "_flat_weight_refs"}
_PLAIN = (torch.Tensor, torch.SymInt, torch.SymFloat, int, float, str, type(None))
_DEEPEST = 4


class Attributes:
    """The plain attributes of a module and its children, as they were before it was traced."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        self._before = dict(self._walk())
        self._own = [(child, set(vars(child))) for child in module.modules()]
        self._contents = [
            (x, x.detach().clone(), x._version)
            for x in self._before.values()
            if isinstance(x, torch.Tensor) and not x.is_inference()
        ]
        self._assigned: list[str] = []

    def _walk(self) -> Iterator[tuple[str, Any]]:
        for path, child in self._module.named_modules():
            for name, item in vars(child).items():
                if name not in _BOOKKEEPING:
                    yield from _plain_items(f"{path}.{name}".lstrip("."), item, _DEEPEST)

    def observe(self) -> None:
        """Call this right after `forward`, before export puts the attributes back."""
        for path, new in self._walk():
            old = self._before.get(path)
            if new is not old and (not isinstance(new, int | float | str) or _differs(old, new)):
                self._assigned.append(path)

    def restore(self) -> None:
        """Undoes what export leaves behind: new attributes, and writes to plain tensors."""
        for child, names in self._own:
            for name in vars(child).keys() - names:
                del vars(child)[name]
        for tensor, content, version in self._contents:
            if tensor._version != version:
                tensor.detach().copy_(content)

    def check(self, read: set[Hashable]) -> None:
        """Refuses assignments, unless they replace a tensor that is not among those `read`."""
        old = {path: self._before.get(path) for path in self._assigned}
        lost = [p for p, x in old.items() if not isinstance(x, torch.Tensor) or identity(x) in read]
        if lost:
            raise UnsupportedError(
                f"forward assigns to {', '.join(lost)}, which a converted model would not do. "
                "Make it a buffer with `register_buffer`, and it becomes the model's state; if "
                "it is only filled in once, call the module before converting it."
            )


def _differs(old: Any, new: Any) -> bool:
    return type(old) is not type(new) or bool(old != new)


def _plain_items(path: str, item: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(item, _PLAIN):
        yield path, item
    elif depth and isinstance(item, dict | list | tuple):
        for key, child in item.items() if isinstance(item, dict) else enumerate(item):
            yield from _plain_items(f"{path}[{key!r}]", child, depth - 1)
