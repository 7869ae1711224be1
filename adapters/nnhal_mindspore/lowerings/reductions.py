"""Reductions, running totals and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nnhal import Value
from nnhal.adapter import Dim, lowerings, maximum, product
from nnhal_mindspore.lowerings.registry import lowers
from nnhal_mindspore.lowerings.site import Site


def _axes(x: Value, axes: Sequence[int] | None) -> Sequence[int]:
    """None named means all. A 0-d tensor lets axis 0 or -1 be named."""
    return axes if axes and x.rank else range(x.rank)


def _log_sum_exp(b: Site, x: Value, axes: Sequence[int], keep_dims: bool) -> Value:
    peak = b.reduce_max(x, axes=axes, keep_dims=True)
    peak = b.select(b.less(b.abs(peak), math.inf), peak, 0)
    total = b.log(b.reduce_sum(b.exp(b.sub(x, peak)), axes=axes, keep_dims=keep_dims))
    return b.add(total, b.as_shape(peak, total.shape))


def _reduce(
    function: Callable[..., Value],
    b: Site,
    x: Value,
    axis: Sequence[int] | None = None,
    keep_dims: bool = False,
    dtype: Any = None,
) -> Value:
    return function(b, b.typed(x), axes=_axes(x, axis), keep_dims=keep_dims)


_REDUCTIONS: dict[str, Callable[..., Value]] = {
    "SumExt": Site.reduce_sum,
    "ReduceMean MeanExt": Site.reduce_mean,
    "ReduceProd ProdExt": Site.reduce_prod,
    "ReduceMax Max ReduceAny Any AnyExt": Site.reduce_max,
    "ReduceMin Min ReduceAll": Site.reduce_min,
    "LogSumExp": _log_sum_exp,
}
for _names, _function in _REDUCTIONS.items():
    lowers(_names)(partial(_reduce, _function))


@lowers("ReduceSum")
def reduce_sum(
    b: Site,
    x: Value,
    axis: Sequence[int] | None = None,
    keep_dims: bool = False,
    skip_mode: bool = False,
) -> Value:
    return x if skip_mode and not axis else _reduce(Site.reduce_sum, b, x, axis, keep_dims)


@lowers("VarMean")
def variance_and_mean(
    b: Site, x: Value, axis: Sequence[int] | None, correction: int, keep_dims: bool
) -> tuple[Value, Value]:
    axes = _axes(x, axis)
    mean = b.reduce_mean(x, axes=axes, keep_dims=True)
    squares = b.reduce_sum(b.mul(gap := b.sub(x, mean), gap), axes=axes, keep_dims=keep_dims)
    count = maximum(product([x.shape[i] for i in axes]) - correction, 0)
    return b.div(squares, b.typed(count)), b.as_shape(mean, squares.shape)


@lowers("StdMean")
def deviation_and_mean(
    b: Site, x: Value, axis: Sequence[int] | None, correction: int, keep_dims: bool
) -> tuple[Value, Value]:
    spread, mean = variance_and_mean(b, x, axis, correction, keep_dims)
    return b.sqrt(spread), mean


@lowers("ReduceStd")
def reduce_deviation(
    b: Site, x: Value, axis: Sequence[int] | None, unbiased: bool, keep_dims: bool
) -> tuple[Value, Value]:
    return deviation_and_mean(b, x, axis, unbiased, keep_dims)


def _without_mean(
    function: Callable[..., tuple[Value, Value]],
    b: Site,
    x: Value,
    axis: Sequence[int] | None,
    correction: int,
    keep_dims: bool,
) -> Value:
    return function(b, x, axis, correction, keep_dims)[0]


lowers("Var")(partial(_without_mean, variance_and_mean))
lowers("Std")(partial(_without_mean, deviation_and_mean))


@lowers("Norm LinalgVectorNorm")
def norm(
    b: Site, x: Value, p: float, axis: Sequence[int] | None, keep_dims: bool, dtype: Any = None
) -> Value:
    size = b.abs(b.typed(x))
    total = partial(b.reduce_sum, axes=_axes(x, axis), keep_dims=keep_dims)
    if math.isinf(p):
        return _reduce(Site.reduce_max if p > 0 else Site.reduce_min, b, size, axis, keep_dims)
    if p == 0:
        return total(b.typed(b.not_equal(size, 0)))
    if p == 2:
        return b.sqrt(total(b.mul(size, size)))
    return total(size) if p == 1 else b.pow(total(b.pow(size, p)), 1 / p)


@lowers("LpNormV2")
def norm_with_floor(
    b: Site, x: Value, p: float, axis: Sequence[int] | None, keep_dims: bool, epsilon: float
) -> Value:
    return b.maximum(norm(b, x, p, axis, keep_dims), epsilon)


@lowers("LpNorm")
def norm_by_attributes(
    b: Site, x: Value, *, axis: Sequence[int], p: float, keep_dims: bool, epsilon: float
) -> Value:
    return norm_with_floor(b, x, p, axis, keep_dims, epsilon)


def _place(
    largest: bool, b: Site, x: Value, axis: int | None = None, keep_dims: bool = False
) -> Value:
    find = b.arg_max if largest else b.arg_min
    if axis is not None and x.rank:
        return find(x, axis=axis, keep_dims=keep_dims)
    return b.as_shape(find(b.as_shape(x, [product(x.shape)]), axis=0), [1] * (x.rank * keep_dims))


def _typed_place(largest: bool, b: Site, x: Value, axis: int, output_type: Any = None) -> Value:
    return _place(largest, b, x, axis)


def _extreme(
    largest: bool, order: int, b: Site, x: Value, axis: int, keep_dims: bool = False
) -> tuple[Value, ...]:
    value = (b.reduce_max if largest else b.reduce_min)(
        x, axes=_axes(x, [axis]), keep_dims=keep_dims
    )
    return (value, _place(largest, b, x, axis, keep_dims))[::order]


for _largest, _name in ((True, "Max"), (False, "Min")):
    lowers(f"Arg{_name}Ext")(partial(_place, _largest))
    lowers(f"Arg{_name.lower()} Arg{_name.lower()}V2")(partial(_typed_place, _largest))
    lowers(f"{_name}Dim")(partial(_extreme, _largest, 1))
    lowers(f"Arg{_name}WithValue", implied="dimension")(partial(_extreme, _largest, -1))


def _running(
    combine: Any, b: Site, x: Value, axis: Value, exclusive: bool = False, reverse: bool = False
) -> Value:
    return lowerings.cumulative(combine, b, x, axis, exclusive=exclusive, reverse=reverse)


lowers("CumSum")(partial(_running, "add"))
lowers("CumProd")(partial(_running, "mul"))


@lowers("CumsumExt")
def running_sum(b: Site, x: Value, axis: int, dtype: Any = None) -> Value:
    return b.cumulative(b.typed(x), axis=axis)


@lowers("TopkExt")
def top_k_along(
    b: Site, x: Value, k: Dim, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Value, ...]:
    return b.top_k(x, axis=axis, k=k, largest=largest)


@lowers("TopK")
def top_k(b: Site, x: Value, k: Dim, sorted: bool = True) -> tuple[Value, ...]:
    return b.top_k(x, axis=-1, k=k)


@lowers("Sort SortExt")
def sort(
    b: Site, x: Value, axis: int = -1, descending: bool = False, stable: bool = False
) -> tuple[Value, ...]:
    return b.top_k(x, axis=axis, k=x.shape[axis], largest=descending)


@lowers("ArgSort")
def order_of(
    b: Site, x: Value, axis: int = -1, descending: bool = False, stable: bool = False
) -> Value:
    return sort(b, x, axis, descending)[1]
