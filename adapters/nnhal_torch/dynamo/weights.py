"""Holds one copy of each weight for all graphs, which `cpu` multiplies where it lies."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np
import torch

from nnhal import Value, ops
from nnhal.adapter import Array, Operand, is_float
from nnhal_torch.dynamo.watching import content
from nnhal_torch.lowerings import Site
from nnhal_torch.tensors import snapshot

# Each graph may pack a smaller matrix for itself.
_LEAST_SHARED = 1 << 16


@dataclass
class Copy:
    """It lasts as long as a converted graph holds it."""

    data: Array


_copies: WeakValueDictionary[Hashable, Copy] = WeakValueDictionary()


class SharingSite(Site):
    """A driver packs the weights of a `Linear` for each graph, and not those of a `MixedLinear`."""

    def __init__(self) -> None:
        super().__init__()
        self.copies: dict[Value, Copy] = {}

    def weight(self, tensor: torch.Tensor) -> Value:
        key = content(tensor), tensor.dtype
        copy = _copies.get(key) or _copies.setdefault(key, Copy(snapshot(tensor)))
        value = self.constant(copy.data, copy=False)
        self.copies[value] = copy
        return value

    def linear(self, x: Operand, weights: Operand, bias: Operand | None = None) -> Value:
        shared = self._shared(weights, transposed=False)
        if shared and shared.dtype == np.float32:
            return self.mixed_linear(x, shared, bias)
        # A 16-bit `Linear` becomes a `MixedLinear` when it is placed.
        return super().linear(x, shared or weights, bias)

    def mat_mul(self, x: Operand, y: Operand) -> Value:
        shared = self._shared(y, transposed=True)
        return self.linear(x, shared) if shared else super().mat_mul(x, y)

    def _shared(self, value: Operand, transposed: bool) -> Value | None:
        """A large matrix among the weights, in rows. Its copy takes that order for good."""
        if not isinstance(value, Value) or not is_float(value.dtype):
            return None
        while (node := self._producers.get(value)) and isinstance(node.op, ops.Transpose):
            value, transposed = node.inputs[0], transposed != (node.op.perm == (1, 0))
        copy = self.copies.get(value)
        if copy is None or copy.data.ndim != 2 or copy.data.size < _LEAST_SHARED:
            return None
        if transposed:
            copy.data = np.asfortranarray(copy.data)
        rows = self.constant(copy.data.T if transposed else copy.data, copy=False)
        self.copies[rows] = Copy(copy.data.T) if transposed else copy
        return rows
