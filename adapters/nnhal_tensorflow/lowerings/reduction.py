"""Reductions, running totals and ordering."""

from collections.abc import Callable, Sequence
from functools import partial

from nnhal import Value
from nnhal.adapter import lowerings as shared
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.lowerings.registry import lowers


def _norm(b: GraphBuilder, x: Value, *, axes: Sequence[int], keep_dims: bool) -> Value:
    return b.sqrt(b.reduce_sum(b.mul(x, x), axes=axes, keep_dims=keep_dims))


_REDUCTIONS: dict[str, Callable[..., Value]] = {
    "All": GraphBuilder.reduce_min,
    "Any": GraphBuilder.reduce_max,
    "EuclideanNorm": _norm,
    "Max": GraphBuilder.reduce_max,
    "Mean": shared.mean,
    "Min": GraphBuilder.reduce_min,
    "Prod": GraphBuilder.reduce_prod,
    "Sum": GraphBuilder.reduce_sum,
}
for _name, _reduce in _REDUCTIONS.items():
    lowers(_name)(partial(shared.reduce, _reduce))


@lowers("L2Loss")
def l2_loss(b: GraphBuilder, x: Value) -> Value:
    return b.div(b.reduce_sum(b.mul(x, x), axes=range(x.rank)), 2)


lowers("ArgMax")(partial(shared.arg_extreme, GraphBuilder.arg_max))
lowers("ArgMin")(partial(shared.arg_extreme, GraphBuilder.arg_min))
lowers("Cumsum")(partial(shared.cumulative, "add"))
lowers("Cumprod")(partial(shared.cumulative, "mul"))
lowers("TopKV2", ignores=["sorted", "is_stable"])(shared.top_k)


@lowers("InTopKV2")
def in_top_k(b: GraphBuilder, scores: Value, targets: Value, k: Value) -> Value:
    classes = b.arange(scores.shape[1], targets.dtype)
    chosen = b.equal(b.unsqueeze(targets, 1), classes)
    score = b.reduce_sum(b.select(chosen, scores, 0), axes=[1], keep_dims=True)
    higher = b.reduce_sum(b.cast(b.less(score, scores), dtype=k.dtype), axes=[1])
    finite = b.reduce_min(b.less(b.abs(scores), float("inf")), axes=[1])
    return b.bitwise_and(b.bitwise_and(b.reduce_max(chosen, axes=[1]), finite), b.less(higher, k))
