"""Scripts compute sizes with small tensors, whose content tracing forgets. It is kept here."""

from collections.abc import Sequence
from typing import Any

import torch

from nnhal_torch.capture.torchscript import operators
from nnhal_torch.capture.torchscript.scalars import Size
from nnhal_torch.internals import pytree, without_modes

_MOST_ELEMENTS = 16
_READING = "Bool Float FloatImplicit Int IntImplicit ScalarImplicit is_nonzero item tolist"
_COMPUTING = (
    "NumToTensor abs add as_tensor cat ceil clamp detach div eq floor floor_divide ge gt le log2 "
    "lt max maximum min minimum mul ne neg pow prod reciprocal round rsub select slice sqrt stack "
    "sub sum tensor to"
)
_READERS, _OPERATORS = (frozenset(names.split()) for names in (_READING, _COMPUTING))


class KnownTensors:
    def __init__(self) -> None:
        # A traced tensor is held, so that no other gets its id.
        self._contents: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def call(self, kind: str, overload: str, args: Sequence[Any]) -> Any:
        """As `operators.call`."""
        name = kind.partition("::")[2]
        if name == "_shape_as_tensor":
            return self.call("aten::tensor", "int", [list(args[0].shape)])
        if operators.writes_tensor(kind, overload):
            self._contents.clear()
        relevant = name in _READERS or name in _OPERATORS
        known = relevant and all(map(self._is_known, pytree.tree_leaves(args)))
        if known and name in _READERS:
            return self._computed(kind, overload, args)
        result = operators.call(kind, overload, args)
        if known and torch.is_tensor(result) and result.numel() <= _MOST_ELEMENTS:
            self._contents[id(result)] = result, self._computed(kind, overload, args)
        return result

    def _is_known(self, item: Any) -> bool:
        item = item.number if isinstance(item, Size) else item
        return id(item) in self._contents or not isinstance(item, operators.TRACED)

    def _computed(self, kind: str, overload: str, args: Sequence[Any]) -> Any:
        real = pytree.tree_map_only(torch.Tensor, lambda x: self._contents[id(x)][1], list(args))
        with without_modes():
            return operators.call(kind, overload, real)
