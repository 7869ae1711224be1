"""Reductions, running totals and ordering."""

from collections.abc import Callable, Sequence
from functools import partial

from nnhal import Builder, Value
from nnhal.adapter import lowerings as shared
from nnhal_tflite.lowering.operation import Operation, lowers, lowers_by

_REDUCTIONS: dict[str, Callable[..., Value]] = {
    "MEAN": shared.mean,
    "REDUCE_ALL": Builder.reduce_min,
    "REDUCE_ANY": Builder.reduce_max,
    "REDUCE_MAX": Builder.reduce_max,
    "REDUCE_MIN": Builder.reduce_min,
    "REDUCE_PROD": Builder.reduce_prod,
    "SUM": Builder.reduce_sum,
}
for _name, _method in _REDUCTIONS.items():
    lowers_by(partial(shared.reduce, _method), _name, options="Reducer")
lowers_by(partial(shared.cumulative, "add"), "CUMSUM", options="Cumsum")


@lowers("ARG_MAX", options="ArgMax")
@lowers("ARG_MIN", options="ArgMin")
def arg_extreme(op: Operation, x: Value, axis: Value) -> Value:
    method = Builder.arg_max if op.name == "ARG_MAX" else Builder.arg_min
    return op.b.to(shared.arg_extreme(method, op.b, x, axis), op.output_dtype())


@lowers("TOPK_V2", copies=True)
def top_k(op: Operation, x: Value, k: Value) -> Sequence[Value]:
    values, indices = shared.top_k(op.b, x, k)
    return values, op.b.to(indices, op.output_dtype(1))
