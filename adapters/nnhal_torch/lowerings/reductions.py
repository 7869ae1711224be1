"""Reductions and running totals."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch

from nnhal import Value
from nnhal.adapter import product
from nnhal_torch.internals import aten
from nnhal_torch.lowerings.arithmetic import numeric
from nnhal_torch.lowerings.registry import Site, axis_of, lowers, rewrites

_Dims: TypeAlias = int | Sequence[int] | None


def _axes(x: Value, dims: _Dims) -> list[int]:
    """No axes, like None, means all of them."""
    named = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return [axis_of(x, dim) for dim in named] if x.rank else []


def _reduce(method: str, b: Site, x: Value, dims: _Dims = None, keep: bool = False) -> Value:
    x = b.typed(b.typed(x), numeric(b.dtype))
    result: Value = getattr(b, method)(x, axes=_axes(x, dims), keep_dims=keep)
    return result


@lowers(aten.sum)
def total(b: Site, x: Value, dims: _Dims = None, keep: bool = False) -> Value:
    """torchao sums its weights to undo an offset. The model would hold them a second time."""
    codes = b.stored_bytes(x)
    if codes is None or b.dtype.kind != "i":
        return _reduce("reduce_sum", b, x, dims, keep)
    return b.constant(np.asarray(codes.sum(tuple(_axes(x, dims)), b.dtype, keepdims=keep)))


def _test(method: str, b: Site, x: Value, dims: _Dims = None, keep: bool = False) -> Value:
    axes = [] if dims == [] else _axes(x, dims)
    result: Value = getattr(b, method)(b.typed(x, bool), axes=axes, keep_dims=keep)
    return result


def _position(method: str, b: Site, x: Value, dim: int | None, keep: bool) -> Value:
    vector = b.shaped(x, [product(x.shape)]) if dim is None or not x.rank else x
    found = getattr(b, method)(b.typed(vector, numeric(x.dtype)), axis=dim or 0)
    axes = _axes(x, dim)
    return b.shaped(
        found, [1 if i in axes else n for i, n in enumerate(x.shape) if keep or i not in axes]
    )


def _extreme(kind: str, b: Site, x: Value, dim: int, keep: bool) -> list[Value]:
    return [_reduce(f"reduce_{kind}", b, x, dim, keep), _position(f"arg_{kind}", b, x, dim, keep)]


def _running(combine: Any, b: Site, x: Value, dim: int) -> Value:
    vector = b.vector_if_scalar(b.typed(b.typed(x), numeric(b.dtype)))
    return b.shaped(b.cumulative(vector, axis=dim, combine=combine), x.shape)


def _running_extreme(combine: Any, b: Site, x: Value, dim: int) -> list[Value]:
    """The extreme so far, and the last place that held it."""
    vector = b.vector_if_scalar(b.typed(x, numeric(x.dtype)))
    axis, best = axis_of(x, dim), b.cumulative(vector, axis=dim, combine=combine)
    places = b.shaped(
        b.iota(count=vector.shape[axis]), (vector.shape[axis], *[1] * (vector.rank - axis - 1))
    )
    held = b.bitwise_or(b.equal(vector, best), b.not_equal(vector, vector))
    last = b.cumulative(b.select(held, places, 0), axis=axis, combine="max")
    return [b.shaped(best, x.shape), b.shaped(last, x.shape)]


for _kind in ("prod", "mean"):
    lowers(getattr(aten, _kind))(partial(_reduce, f"reduce_{_kind}"))
for _kind in ("max", "min"):
    _op = getattr(aten, _kind)
    lowers(getattr(aten, f"a{_kind}"), _op.default)(partial(_reduce, f"reduce_{_kind}"))
    lowers(getattr(aten, f"arg{_kind}"))(partial(_position, f"arg_{_kind}"))
    lowers(_op.dim)(partial(_extreme, _kind))
    lowers(getattr(aten, f"cum{_kind}").default)(partial(_running_extreme, _kind))
lowers(aten.any, aten._is_any_true)(partial(_test, "reduce_max"))
lowers(aten.all, aten._is_all_true)(partial(_test, "reduce_min"))
lowers(aten.cumsum.default)(partial(_running, "add"))
lowers(aten.cumprod.default)(partial(_running, "mul"))


@lowers(aten.var.correction)
def var(b: Site, x: Value, dims: _Dims, correction: Any, keepdim: bool) -> Value:
    axes = _axes(x, dims)
    x = b.typed(x, "float64" if x.dtype == "float64" else "float32")
    centred = b.sub(x, b.reduce_mean(x, axes=axes, keep_dims=True))
    squares = b.reduce_sum(b.mul(centred, centred), axes=axes, keep_dims=keepdim)
    count = b.typed(product(x.shape[axis] for axis in axes), x.dtype)
    freedom = b.sub(count, b.typed(1 if correction is None else correction, x.dtype))
    return b.div(squares, b.maximum(freedom, 0))


@rewrites(aten.std.correction)
def std(*args: Any, **kwargs: Any) -> Any:
    return aten.var.correction(*args, **kwargs).sqrt()


@rewrites(aten.var_mean.correction)
def var_mean(x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return aten.var.correction(x, dim, correction=correction, keepdim=keepdim), x.mean(dim, keepdim)


@rewrites(aten.std_mean.correction)
def std_mean(*args: Any, **kwargs: Any) -> Any:
    variance, mean = var_mean(*args, **kwargs)
    return variance.sqrt(), mean


@rewrites(aten.logcumsumexp.default)
def logcumsumexp(x: Any, dim: int) -> Any:
    """Doubles the span in each round: one shared maximum would make early terms underflow."""
    span, y = 1, x.clone()
    while x.ndim and span < x.shape[dim]:
        count = x.shape[dim] - span
        earlier = torch.cat(
            [torch.full_like(y.narrow(dim, 0, span), -math.inf), y.narrow(dim, 0, count)], dim
        )
        span, y = span * 2, torch.logaddexp(y, earlier)
    return y


@rewrites(aten.count_nonzero)
def count_nonzero(x: Any, dim: Any = None) -> Any:
    return (x != 0).sum(dim)


@rewrites(aten.equal.default)
def equal(x: Any, y: Any) -> Any:
    return x.shape == y.shape and (x == y).all().item()


@rewrites(aten.allclose.default)
def allclose(*args: Any) -> Any:
    return torch.isclose(*args).all().item()
