"""New tensors, copies and casts."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nnhal import Value
from nnhal.adapter import Dim, DType, Expr, Operand, floor_divide, is_float, maximum
from nnhal_torch.internals import aten, prims
from nnhal_torch.lowerings.registry import Site, lowers, rewrites


@lowers(aten.full.default)
def full(b: Site, size: Sequence[Dim], value: Operand) -> Value:
    return b.filled(size, value)


@lowers(aten.full_like, aten.fill)
def full_like(b: Site, x: Value, value: Operand) -> Value:
    return b.filled(x.shape, value)


@lowers(aten.new_full)
def new_full(b: Site, x: Value, size: Sequence[Dim], value: Operand) -> Value:
    return b.filled(size, value)


for _name, _value in {"empty": 0, "zeros": 0, "ones": 1}.items():
    lowers(getattr(aten, _name))(partial(full, value=_value))
    lowers(getattr(aten, f"{_name}_like"))(partial(full_like, value=_value))
    lowers(getattr(aten, f"new_{_name}"))(partial(new_full, value=_value))
lowers(aten.zero)(partial(full_like, value=0))


@lowers(aten.empty_strided, aten.empty_permuted)
def empty_strided(b: Site, size: Sequence[Dim], layout: Sequence[Dim]) -> Value:
    return b.filled(size, 0)


@lowers(aten.scalar_tensor)
def scalar_tensor(b: Site, value: Operand) -> Value:
    return b.typed(value)


@lowers(aten.arange)
def arange(b: Site, *limits: Operand, step: Operand = 1) -> Value:
    start, end, step = (0, limits[0], step) if len(limits) == 1 else (*limits, step)[:3]
    count: Dim
    exact: DType
    if (
        isinstance(start, int | Expr)
        and isinstance(end, int | Expr)
        and isinstance(step, int | Expr)
    ):
        count, exact = maximum(-floor_divide(start - end, step), 0), np.dtype(np.int64)
    else:
        exact = np.dtype(np.float64)
        span = b.div(b.sub(b.typed(end, exact), b.typed(start, exact)), b.typed(step, exact))
        (count,) = b.dims(b.typed(b.ceil(span), np.int64), min=0)
    if not is_float(b.dtype):
        exact = np.dtype(np.int64)
    values = b.typed(b.iota(count=count), exact)
    values = values if step == 1 else b.mul(values, b.typed(step, exact))
    # Adding 0 turns the -0.0 of a negative step into 0.0.
    return (
        values
        if start == 0 and (step == 1 or not is_float(exact))
        else b.add(values, b.typed(start, exact))
    )


@lowers(prims.iota)
def iota(b: Site, length: Dim, start: Dim, step: Dim, requires_grad: bool) -> Value:
    return b.add(b.mul(b.iota(count=length), step), start)


@lowers(aten.clone, aten._to_copy, aten.alias_copy, aten.detach_copy)
@lowers(aten.alias, aten.detach, aten.contiguous, prims.convert_element_type)
@lowers(prims.view_of)
def same(b: Site, x: Value) -> Value:
    return x


@rewrites(aten.lift_fresh, aten.lift_fresh_copy)
def lift_fresh(x: Any) -> Any:
    """PyTorch would treat the result as a constant, also after it has been written to."""
    return x.clone()


@rewrites(aten.to.dtype)
def number_to(x: Any, dtype: Any, *options: Any, **more: Any) -> Any:
    """`torch.vmap` casts the numbers beside a tensor."""
    return aten.scalar_tensor(x, dtype=dtype) if isinstance(x, int | float) else NotImplemented


@lowers(aten.copy)
def copy(b: Site, x: Value, source: Operand) -> Value:
    value = b.typed(source)
    return b.expanded(b.shaped(value, value.shape[max(value.rank - x.rank, 0) :]), x.shape)


@rewrites(aten._assert_tensor_metadata)
def nothing(*args: Any, **kwargs: Any) -> None:
    """Element types are fixed by the model's inputs, so export's checks of them cannot fail."""


@rewrites(aten.detach_.default)
def detach_in_place(x: Any) -> Any:
    return x
