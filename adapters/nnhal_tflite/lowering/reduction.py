"""Reductions, running totals and ordering."""

from collections.abc import Sequence

import numpy as np

from nnhal import Builder, Value
from nnhal.adapter import is_float, normalize_axis, product
from nnhal_tflite.lowering.operation import Operation, converted, lowers

_REDUCTIONS = {
    "MEAN": Builder.reduce_mean,
    "REDUCE_ALL": Builder.reduce_min,
    "REDUCE_ANY": Builder.reduce_max,
    "REDUCE_MAX": Builder.reduce_max,
    "REDUCE_MIN": Builder.reduce_min,
    "REDUCE_PROD": Builder.reduce_prod,
    "SUM": Builder.reduce_sum,
}


@lowers(*_REDUCTIONS, options="Reducer")
def reduce(op: Operation, x: Value, axes: Value) -> Value:
    b, keep_dims = op.b, op.options.keep_dims
    along = sorted(
        {normalize_axis(axis, x.rank) for axis in op.numbers(axes, "axes")} if x.rank else ()
    )
    if op.name == "MEAN" and not is_float(x.dtype):
        total = b.reduce_sum(converted(b, x, np.int64), axes=along, keep_dims=keep_dims)
        return converted(b, b.div(total, product(x.shape[axis] for axis in along)), x.dtype)
    return _REDUCTIONS[op.name](b, x, axes=along, keep_dims=keep_dims)


@lowers("ARG_MAX", options="ArgMax")
@lowers("ARG_MIN", options="ArgMin")
def arg_extreme(op: Operation, x: Value, axis: Value) -> Value:
    b = op.b
    method = b.arg_max if op.name == "ARG_MAX" else b.arg_min
    numbers = converted(b, x, np.uint8) if x.dtype == bool else x
    return converted(b, method(numbers, axis=op.axis(axis, x.rank)), op.output_dtype())


@lowers("TOPK_V2", copies=True)
def top_k(op: Operation, x: Value, k: Value) -> Sequence[Value]:
    values, indices = op.b.top_k(x, axis=-1, k=op.b.dims(k, min=0)[0])
    return values, converted(op.b, indices, op.output_dtype(1))


@lowers("CUMSUM", options="Cumsum")
def cumsum(op: Operation, x: Value, axis: Value) -> Value:
    b, along = op.b, op.axis(axis, x.rank)
    step = -1 if op.options.reverse else 1
    x = b.slice_axis(x, along, step=step)
    if op.options.exclusive:
        x = b.pad_axis(x, along, 1, -1)
    return b.slice_axis(b.cumulative(x, axis=along), along, step=step)
