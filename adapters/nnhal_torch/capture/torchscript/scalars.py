"""Sizes in a traced graph, which `torch.jit.trace` computes with as 0-d tensors.

They are numbers here for as long as they can be, so that they stay symbolic.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from nnhal_torch.internals import symbolic_shapes


@dataclass(frozen=True, slots=True)
class Size:
    """A 0-d int64 tensor that holds `number`."""

    number: Any


def traced_constant(item: Any) -> Any:
    is_size = isinstance(item, torch.Tensor) and (item.ndim, item.dtype) == (0, torch.int64)
    return Size(item.item()) if is_size else item


def as_tensor(number: Any) -> torch.Tensor:
    """As `prim::NumToTensor`. Tracing knows what `torch.tensor` holds, but it takes no symbol."""
    dtype = torch.int64
    if isinstance(number, bool | torch.SymBool):
        dtype = torch.bool
    elif isinstance(number, float | torch.SymFloat):
        dtype = torch.float64
    make = torch.tensor if isinstance(number, int | float) else torch.scalar_tensor
    return make(number, dtype=dtype)


def materialized(item: Any) -> Any:
    if isinstance(item, list | tuple) and any(isinstance(x, Size) for x in item):
        return list(map(materialized, item))
    return as_tensor(item.number) if isinstance(item, Size) else item


def _divide(x: Any, y: Any, rounding: str | None = None) -> Any:
    agree = rounding == "trunc" and all(map(symbolic_shapes.guard_or_false, (x >= 0, y > 0)))
    return x // y if rounding == "floor" or agree else NotImplemented


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda x, y, alpha: x + y * alpha,
    "sub": lambda x, y, alpha: x - y * alpha,
    "rsub": lambda x, y, alpha: y - x * alpha,
    "mul": operator.mul,
    "neg": operator.neg,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "div": _divide,
    "detach": lambda x: x,
}


def on_sizes(name: str, args: Sequence[Any]) -> Any:
    """The result of the ATen operator `name`, or `NotImplemented` if it takes tensors."""
    whole = all(isinstance(x, Size | int | torch.SymInt | str) for x in args)
    compute = _ARITHMETIC.get(name.removesuffix("_"))
    if not (compute and whole and any(isinstance(x, Size) for x in args)):
        return NotImplemented
    result = compute(*(x.number if isinstance(x, Size) else x for x in args))
    return result if result is NotImplemented else Size(result)
