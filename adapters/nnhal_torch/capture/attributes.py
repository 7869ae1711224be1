"""Notices what `forward` assigns to, which an exported graph leaves out."""

from collections import Counter, deque
from collections.abc import Hashable, Iterator
from types import ModuleType
from typing import Any

import torch

from nnhal import UnsupportedError
from nnhal_torch.internals import MODULE_BOOKKEEPING, tensor_tables
from nnhal_torch.storages import identity

_SCALARS = (torch.SymInt, torch.SymFloat, int, float, str)
_DEEPEST = 5


class Contents:
    """The tensors, numbers and strings in nested containers and objects, by their paths."""

    def __init__(self, roots: dict[str, Any]) -> None:
        self.items: dict[str, Any] = {}
        self._seen: set[int] = set()
        for path, root in roots.items():
            self._visit(path, root, _DEEPEST, scalars=True)

    def _visit(self, path: str, item: Any, depth: int, scalars: bool) -> None:
        if isinstance(item, torch.Tensor) or (scalars and isinstance(item, _SCALARS)):
            self.items[path] = item
        elif depth and isinstance(item, dict | list | tuple | deque):
            self._seen.add(id(item))
            for key, child in item.items() if isinstance(item, dict) else enumerate(item):
                self._visit(f"{path}[{key!r}]", child, depth - 1, scalars)
        elif depth and _is_record(item) and id(vars(item)) not in self._seen:
            # An object's numbers are settings, such as a configuration that fills in its defaults.
            self._visit(path, vars(item), depth, scalars=False)

    def changed_in(self, later: "Contents") -> list[str]:
        def differs(old: Any, new: Any) -> bool:
            plain = isinstance(old, int | float | str) and type(old) is type(new)
            return old is not new and not (plain and repr(old) == repr(new))

        paths = self.items | later.items
        return [path for path in paths if differs(self.items.get(path), later.items.get(path))]


def _is_record(item: Any) -> bool:
    return hasattr(item, "__dict__") and not (callable(item) or isinstance(item, ModuleType))


class Attributes:
    """The plain attributes of a module and its children, as they were before it was traced."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        self._before = self._contents()
        self._assigned: list[str] = []

    def _contents(self) -> Contents:
        return Contents(
            {
                f"{path}.{name}".lstrip("."): item
                for path, child in self._module.named_modules()
                for name, item in vars(child).items()
                if name not in MODULE_BOOKKEEPING
            }
        )

    def observe(self) -> None:
        """Call this right after `forward`, before export puts some of the attributes back."""
        self._assigned = self._before.changed_in(self._contents())

    def check(self, read: set[Hashable]) -> None:
        """Refuses assignments, unless they replace a tensor that is not among those `read`."""
        old = {path: self._before.items.get(path) for path in self._assigned}
        lost = [p for p, x in old.items() if not isinstance(x, torch.Tensor) or identity(x) in read]
        if lost:
            raise UnsupportedError(
                f"forward assigns to {', '.join(lost)}, which a converted model would not do. "
                "Make it a buffer with `register_buffer`, and it becomes the model's state; if "
                "it is only filled in once, call the module before converting it."
            )


class Buffers:
    """Turns `self.buffer = value` into a write in place, as export does for the root only."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        self._before = {path: table[name] for path, table, name in self._entries()}

    def _entries(self) -> Iterator[tuple[str, dict[str, Any], str]]:
        for path, child in self._module.named_modules():
            for table in (read(child) for read in tensor_tables):
                yield from ((f"{path}.{name}".lstrip("."), table, name) for name in list(table))

    def write_back(self, outputs: list[Any]) -> list[Any]:
        """Gives `outputs`, or copies of them, since one may be a buffer's old content."""
        assigned = {}
        for path, table, name in self._entries():
            if table[name] is not self._before.get(path):
                assigned[path], table[name] = table[name], self._before.get(path)
        if not assigned:
            return outputs
        uses = Counter(map(id, self._before.values()))
        for path, new in assigned.items():
            old = self._before.get(path)
            if _kind(old) != _kind(new) or uses[id(old)] > 1:
                raise UnsupportedError(
                    f"forward replaces the buffer {path} ({_kind(old)}) by {_kind(new)}, but a "
                    "model's state is unshared and keeps its shape and type. Pass it in and out."
                )
        outputs = [x.clone() if isinstance(x, torch.Tensor) else x for x in outputs]
        for path, new in [(path, new.clone()) for path, new in assigned.items()]:
            self._before[path].copy_(new)
        return outputs


def _kind(tensor: torch.Tensor | None) -> str:
    return "None" if tensor is None else f"{tensor.dtype}{list(tensor.shape)}"
