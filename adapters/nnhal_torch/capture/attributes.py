"""Notices what `forward` assigns to, which an exported graph leaves out."""

from collections import Counter, deque
from collections.abc import Hashable, Iterator, Sequence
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


def lost_assignment(paths: Sequence[str]) -> UnsupportedError:
    return UnsupportedError(
        f"forward assigns to {', '.join(paths)}, which a converted model would not do. Make it a "
        "buffer with `register_buffer`, and it becomes the model's state; if it is only filled in "
        "once, call the module before converting it."
    )


def plain_attributes(module: torch.nn.Module) -> dict[str, Any]:
    return {
        f"{path}.{name}".lstrip("."): item
        for path, child in module.named_modules()
        for name, item in vars(child).items()
        if name not in MODULE_BOOKKEEPING
    }


class Attributes:
    """The plain attributes of a module and its children, as they were before it was traced."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        self._before = Contents(plain_attributes(module))
        self._replaced: list[str] = []

    def observe(self) -> dict[str, Any]:
        """What is assigned where no tensor was, which may be a cache.

        Call this right after `forward`, before export puts some of the attributes back.
        """
        now = Contents(plain_attributes(self._module))
        paths = self._before.changed_in(now)
        self._replaced = [path for path in paths if torch.is_tensor(self._before.items.get(path))]
        return {path: now.items.get(path) for path in paths if path not in self._replaced}

    def check(self, read: set[Hashable]) -> None:
        """Refuses to replace a tensor that is among those `read`."""
        if lost := [path for path in self._replaced if identity(self._before.items[path]) in read]:
            raise lost_assignment(lost)


class Buffers:
    """Turns `self.buffer = value` into a write in place, as export does for the root only."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        self._before = {path: table[name] for path, table, name in self._entries()}

    def _entries(self) -> Iterator[tuple[str, dict[str, Any], str]]:
        for path, child in self._module.named_modules():
            for table in (read(child) for read in tensor_tables):
                yield from ((f"{path}.{name}".lstrip("."), table, name) for name in list(table))

    def take_filled(self) -> dict[str, Any]:
        """Empties the buffers that were None or absent, and gives what they have held."""
        filled = {}
        for path, table, name in self._entries():
            if self._before.get(path) is None and table[name] is not None:
                filled[path], table[name] = table[name], None
        return filled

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
                way_out = "Pass it in and out."
                if old is not None and not old.numel():
                    way_out = "If only the first call does that, call the module before converting."
                raise UnsupportedError(
                    f"forward replaces the buffer {path} ({_kind(old)}) by {_kind(new)}, but a "
                    f"model's state is unshared and keeps its shape and type. {way_out}"
                )
        outputs = [x.clone() if isinstance(x, torch.Tensor) else x for x in outputs]
        for path, new in [(path, new.clone()) for path, new in assigned.items()]:
            self._before[path].copy_(new)
        return outputs


def _kind(tensor: torch.Tensor | None) -> str:
    return "None" if tensor is None else f"{tensor.dtype}{list(tensor.shape)}"
