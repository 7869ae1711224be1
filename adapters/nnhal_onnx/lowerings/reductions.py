"""Reductions, running totals and ordering."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from nnhal import Value
from nnhal.adapter import is_float, normalize_axis, product
from nnhal_onnx.builder import Builder
from nnhal_onnx.lowerings.axes import around, marks, to_rows, without
from nnhal_onnx.registry import lowers

# Takes the builder and a tensor, then the keywords `axes` and `keep_dims`.
_Reducer: TypeAlias = Callable[..., Value]


def _mean(b: Builder, x: Value, *, axes: Sequence[int], keep_dims: bool) -> Value:
    if is_float(x.dtype):
        return b.reduce_mean(x, axes=axes, keep_dims=keep_dims)
    total = b.reduce_sum(x, axes=axes, keep_dims=keep_dims)
    return b.div(total, product(x.shape[axis] for axis in axes))


def _log_sum_exp(b: Builder, x: Value, *, axes: Sequence[int], keep_dims: bool) -> Value:
    peak = b.reduce_max(x, axes=axes, keep_dims=True)
    peak = b.select(b.less(b.abs(peak), math.inf), peak, 0)
    result = b.add(b.log(b.reduce_sum(b.exp(b.sub(x, peak)), axes=axes, keep_dims=True)), peak)
    return result if keep_dims else b.squeeze(result, *axes)


def _widened(reducer: _Reducer) -> _Reducer:
    """For reducers that need floats, and whose sums would overflow float16."""

    def reduce(b: Builder, x: Value, **where: object) -> Value:
        wide = np.result_type(x.dtype, np.float32) if is_float(x.dtype) else np.float64
        return b.to(reducer(b, b.to(x, wide), **where), x.dtype)

    return reduce


_REDUCERS: dict[str, _Reducer] = {
    "ReduceL1": lambda b, x, **where: b.reduce_sum(b.abs(x), **where),
    "ReduceL2": _widened(lambda b, x, **where: b.sqrt(b.reduce_sum(b.mul(x, x), **where))),
    "ReduceLogSum": _widened(lambda b, x, **where: b.log(b.reduce_sum(x, **where))),
    "ReduceLogSumExp": _widened(_log_sum_exp),
    "ReduceMax": Builder.reduce_max,
    "ReduceMean": _mean,
    "ReduceMin": Builder.reduce_min,
    "ReduceProd": Builder.reduce_prod,
    "ReduceSum": Builder.reduce_sum,
    "ReduceSumSquare": lambda b, x, **where: b.reduce_sum(b.mul(x, x), **where),
}


def _reduce(
    reducer: _Reducer,
    b: Builder,
    x: Value,
    axes: Value | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    if axes is None or not b.length(axes):
        every = range(0 if noop_with_empty_axes else x.rank)
        return reducer(b, x, axes=every, keep_dims=bool(keepdims))
    known = b.integers(axes)
    if known is not None:
        distinct = sorted({normalize_axis(axis, x.rank) for axis in known})
        return reducer(b, x, axes=distinct, keep_dims=bool(keepdims))
    result = reducer(b, to_rows(b, x, axes), axes=[1], keep_dims=False)
    if not keepdims:
        return b.reshape(result, shape=without(b, x.shape, axes))
    sizes = b.select(marks(b, axes, x.rank), 1, b.shape_tensor(x.shape))
    return b.reshape(result, shape=b.dims(sizes, 0))


def _extreme(
    find: Callable[..., Value],
    b: Builder,
    x: Value,
    *,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Value:
    if not select_last_index:
        return find(b, x, axis=axis, keep_dims=bool(keepdims))
    from_end = find(b, b.slice_axis(x, axis, step=-1), axis=axis, keep_dims=bool(keepdims))
    return b.sub(x.shape[axis] - 1, from_end)


def _accumulate(
    combine: Literal["add", "mul"],
    b: Builder,
    x: Value,
    along: Value,
    *,
    exclusive: int = 0,
    reverse: int = 0,
) -> Value:
    known = b.integers(along)
    y, (axis,) = (around(b, x, along), [1]) if known is None else (x, known)
    y = b.slice_axis(y, axis, step=-1 if reverse else 1)
    if exclusive:
        y = b.narrow(b.pad_axis(y, axis, 1, 0, int(combine == "mul")), axis, 0, y.shape[axis])
    y = b.cumulative(y, axis=axis, combine=combine)
    return b.shaped(b.slice_axis(y, axis, step=-1 if reverse else 1), *x.shape)


for _name, _reducer in _REDUCERS.items():
    lowers(_name)(partial(_reduce, _reducer))
lowers("ArgMax")(partial(_extreme, Builder.arg_max))
lowers("ArgMin")(partial(_extreme, Builder.arg_min))
lowers("CumSum")(partial(_accumulate, "add"))
lowers("CumProd")(partial(_accumulate, "mul"))


# With `sorted=0` any order is right.
@lowers("TopK")
def top_k(
    b: Builder, x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Value, ...]:
    return b.top_k(x, axis=axis, k=b.size(k), largest=bool(largest))
