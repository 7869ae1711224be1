"""Reductions, running totals and ordering."""

from collections.abc import Callable, Sequence
from typing import Literal

from nnhal.adapter.lowerings.operands import number, numbers
from nnhal.graph.dims import product
from nnhal.graph.nodes import Value
from nnhal.graph.types import INT32, INT64, is_float
from nnhal.model.builder import Builder
from nnhal.ops.checks import normalize_axis


def reduce(
    method: Callable[..., Value], b: Builder, x: Value, axes: Value, *, keep_dims: bool
) -> Value:
    """`method` is one such as `Builder.reduce_sum`. An axis may be named twice."""
    along = {normalize_axis(axis, x.rank) for axis in numbers(b, axes, "axes")} if x.rank else ()
    return method(b, x, axes=sorted(along), keep_dims=keep_dims)


def mean(b: Builder, x: Value, *, axes: Sequence[int], keep_dims: bool) -> Value:
    """That of integers is rounded toward zero."""
    if is_float(x.dtype):
        return b.reduce_mean(x, axes=axes, keep_dims=keep_dims)
    wide = x if x.dtype == "uint64" else b.to(x, INT64)
    total = b.reduce_sum(wide, axes=axes, keep_dims=keep_dims)
    return b.to(b.div(total, product(x.shape[axis] for axis in axes)), x.dtype)


def arg_extreme(method: Callable[..., Value], b: Builder, x: Value, axis: Value) -> Value:
    """`method` is `Builder.arg_max` or `Builder.arg_min`."""
    return method(b, b.to(x, INT32) if x.dtype == bool else x, axis=number(b, axis, "axis"))


def cumulative(
    combine: Literal["add", "mul"],
    b: Builder,
    x: Value,
    axis: Value,
    *,
    exclusive: bool,
    reverse: bool,
) -> Value:
    along, step = number(b, axis, "axis"), -1 if reverse else 1
    x = b.slice_axis(x, along, step=step)
    if exclusive:
        x = b.narrow(b.pad_axis(x, along, 1, 0, int(combine == "mul")), along, 0, x.shape[along])
    return b.slice_axis(b.cumulative(x, axis=along, combine=combine), along, step=step)


def top_k(b: Builder, x: Value, k: Value) -> tuple[Value, ...]:
    return b.top_k(x, axis=-1, k=b.dims(k, min=0)[0])


def local_response_norm(
    b: Builder, x: Value, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Value:
    """`x / (bias + alpha * sum)**beta`, with the sum of the squares nearby on the last axis."""
    around, taps = [depth_radius], 2 * depth_radius + 1
    means = b.average_pool(
        b.reshape(b.mul(x, x), shape=[product(x.shape[:-1]), x.shape[-1], 1]),
        window=[taps],
        before=around,
        after=around,
        counted_before=around,
        counted_after=around,
    )
    base = b.add(b.mul(b.reshape(means, shape=x.shape), alpha * taps), bias)
    return b.mul(x, b.pow(base, -beta))
