"""Remembers the results of calls on tensors without data, for layers that repeat.

With symbolic sizes, PyTorch takes a millisecond or more for each, even from its own cache,
which is therefore off.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch

from nnhal_torch.internals import fake_alias, symbolic_shapes
from nnhal_torch.storages import storage_of
from nnhal_torch.tensors import is_dense

_PLAIN = (bool, int, float, str, type(None), torch.dtype, torch.device, torch.memory_format)


def _key(item: Any) -> Hashable:
    """An object that equals no other, for what cannot be told apart."""
    if isinstance(item, torch.SymInt):
        return (item.node.expr,)
    if isinstance(item, torch.Tensor):
        # A view's own views may reach all of its storage.
        reach = item.storage_offset(), item.untyped_storage().nbytes()
        return item.dtype, _key(item.shape), _key(item.stride()), _key(reach)
    if isinstance(item, list | tuple):
        return tuple(map(_key, item))
    return (type(item), item) if isinstance(item, _PLAIN) else object()


class Repeats:
    """The results of equal calls share their storage, so ask `is_view` and not that."""

    def __init__(self) -> None:
        self._results: dict[Hashable, tuple[torch.Tensor, bool]] = {}
        self._last: tuple[torch.Tensor | None, bool] = (None, False)

    def call(
        self, run: Callable[[], Any], op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        key = op, _key(args), _key(tuple(kwargs.items()))
        if known := self._results.get(key):
            self._last = fake_alias(known[0]), known[1]
            return self._last[0]
        result = run()
        is_new = isinstance(result, torch.Tensor) and not any(result is x for x in args)
        # A size that the data decides is another in each call.
        if is_new and is_dense(result) and not symbolic_shapes.free_unbacked_symbols(result):
            self._results[key] = fake_alias(result), bool(args) and self.is_view(result, args[0])
        return result

    def is_view(self, result: torch.Tensor, parent: Any) -> bool:
        """Of a result of the last call."""
        if result is self._last[0]:
            return self._last[1]
        return isinstance(parent, torch.Tensor) and storage_of(parent) == storage_of(result)
