"""Reductions, running totals and ordering."""

from collections.abc import Callable, Sequence
from typing import Literal

from nnhal import Value
from nnhal.adapter import is_float, normalize_axis, product
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.lowerings.registry import lowers


def _mean(b: GraphBuilder, x: Value, *, axes: Sequence[int], keep_dims: bool) -> Value:
    if is_float(x.dtype):
        return b.reduce_mean(x, axes=axes, keep_dims=keep_dims)
    wide = b.as_type(x, "uint64" if x.dtype.kind == "u" else "int64")
    total = b.reduce_sum(wide, axes=axes, keep_dims=keep_dims)
    return b.div(total, product(x.shape[axis] for axis in axes))


def _norm(b: GraphBuilder, x: Value, *, axes: Sequence[int], keep_dims: bool) -> Value:
    return b.sqrt(b.reduce_sum(b.mul(x, x), axes=axes, keep_dims=keep_dims))


def _reduction(reduce: Callable[..., Value]) -> Callable[..., Value]:
    def lower(b: GraphBuilder, x: Value, axes: Value, *, keep_dims: bool) -> Value:
        along = sorted({normalize_axis(axis, x.rank) for axis in b.ints(axes, "the axes")})
        return reduce(b, x, axes=along, keep_dims=keep_dims)

    return lower


_REDUCTIONS: dict[str, Callable[..., Value]] = {
    "All": GraphBuilder.reduce_min,
    "Any": GraphBuilder.reduce_max,
    "EuclideanNorm": _norm,
    "Max": GraphBuilder.reduce_max,
    "Mean": _mean,
    "Min": GraphBuilder.reduce_min,
    "Prod": GraphBuilder.reduce_prod,
    "Sum": GraphBuilder.reduce_sum,
}
for _name, _reduce in _REDUCTIONS.items():
    lowers(_name)(_reduction(_reduce))


@lowers("L2Loss")
def l2_loss(b: GraphBuilder, x: Value) -> Value:
    return b.div(b.reduce_sum(b.mul(x, x), axes=range(x.rank)), 2)


def _ordered(b: GraphBuilder, x: Value) -> Value:
    return b.cast(x, dtype="int32") if x.dtype == bool else x


@lowers("ArgMax")
def arg_max(b: GraphBuilder, x: Value, axis: Value) -> Value:
    return b.arg_max(_ordered(b, x), axis=b.one_int(axis, "the axis"))


@lowers("ArgMin")
def arg_min(b: GraphBuilder, x: Value, axis: Value) -> Value:
    return b.arg_min(_ordered(b, x), axis=b.one_int(axis, "the axis"))


def _cumulative(combine: Literal["add", "mul"], neutral: int) -> Callable[..., Value]:
    def lower(b: GraphBuilder, x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Value:
        along, step = b.one_int(axis, "the axis"), -1 if reverse else 1
        x = b.slice_axis(x, along, step=step)
        if exclusive:
            x = b.narrow(b.pad_axis(x, along, 1, 0, neutral), along, 0, x.shape[along])
        return b.slice_axis(b.cumulative(x, axis=along, combine=combine), along, step=step)

    return lower


lowers("Cumsum")(_cumulative("add", 0))
lowers("Cumprod")(_cumulative("mul", 1))


@lowers("TopKV2", ignores=["sorted", "is_stable"])
def top_k(b: GraphBuilder, x: Value, k: Value) -> tuple[Value, ...]:
    return b.top_k(x, axis=-1, k=b.dims(k, min=0)[0])


@lowers("InTopKV2")
def in_top_k(b: GraphBuilder, scores: Value, targets: Value, k: Value) -> Value:
    classes = b.count(scores.shape[1], targets.dtype)
    chosen = b.equal(b.unsqueeze(targets, 1), classes)
    score = b.reduce_sum(b.select(chosen, scores, 0), axes=[1], keep_dims=True)
    higher = b.reduce_sum(b.cast(b.less(score, scores), dtype=k.dtype), axes=[1])
    finite = b.reduce_min(b.less(b.abs(scores), float("inf")), axes=[1])
    return b.bitwise_and(b.bitwise_and(b.reduce_max(chosen, axes=[1]), finite), b.less(higher, k))
