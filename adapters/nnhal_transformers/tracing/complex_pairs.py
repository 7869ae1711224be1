"""Complex numbers as pairs of real tensors, as far as rotary embeddings use them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

_MOVES = {"to", "unsqueeze", "view", "reshape", "transpose", "expand"}


@dataclass
class _Pair:
    real: torch.Tensor
    imag: torch.Tensor

    def __mul__(self, other: Any) -> "_Pair":
        if not isinstance(other, _Pair):
            return _Pair(self.real * other, self.imag * other)
        return _Pair(
            self.real * other.real - self.imag * other.imag,
            self.real * other.imag + self.imag * other.real,
        )

    def __getitem__(self, index: Any) -> "_Pair":
        return _Pair(self.real[index], self.imag[index])

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "device"):
            return getattr(self.real, name)
        if name not in _MOVES:
            raise AttributeError(f"`{name}` of a complex tensor is not supported")
        parts = getattr(self.real, name), getattr(self.imag, name)
        return lambda *args, **kwargs: _Pair(*(move(*args, **kwargs) for move in parts))

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        if function is torch.view_as_real:
            return torch.stack([args[0].real, args[0].imag], -1)
        return NotImplemented


class ComplexPairs(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if function is torch.polar and not kwargs:
            return _Pair(args[0] * args[1].cos(), args[0] * args[1].sin())
        if function is torch.view_as_complex and not kwargs:
            return _Pair(*args[0].unbind(-1))
        return function(*args, **kwargs or {})
