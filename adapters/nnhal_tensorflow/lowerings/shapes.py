"""Constants, shapes, and tensors made from shapes."""

from typing import Any

import numpy as np
import tensorflow as tf

from nnhal import UnsupportedError, Value
from nnhal.adapter import broadcast_shapes, differ, is_float, maximum, product
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.graph.operands import Complex
from nnhal_tensorflow.graph.protos import numpy_dtype
from nnhal_tensorflow.lowerings.registry import lowers


@lowers("Const")
def constant(b: GraphBuilder, *, value: Any) -> Value:
    numpy_dtype(value.dtype)
    return b.constant(tf.make_ndarray(value), copy=False)


@lowers("Shape", takes=(Complex,))
def shape(b: GraphBuilder, x: Value | Complex) -> Value:
    return b.shape_tensor((x.real if isinstance(x, Complex) else x).shape)


@lowers("ShapeN")
def shapes(b: GraphBuilder, tensors: list[Value]) -> list[Value]:
    return [b.shape_tensor(x.shape) for x in tensors]


@lowers("Size")
def size(b: GraphBuilder, x: Value) -> Value:
    return b.scalar(product(x.shape), "int64")


@lowers("Rank")
def rank(b: GraphBuilder, x: Value) -> Value:
    return b.scalar(x.rank, "int32")


@lowers("Reshape", moves=True)
def reshape(b: GraphBuilder, x: Value, shape: Value) -> Value:
    return b.as_shape(x, b.dims(shape, min=0))


@lowers("EnsureShape")
def ensure_shape(b: GraphBuilder, x: Value, *, shape: tuple[int | None, ...] | None) -> Value:
    if shape is None:
        return x
    wanted = [size if fixed is None else fixed for size, fixed in zip(x.shape, shape, strict=True)]
    if tuple(wanted) != x.shape:
        fits = b.equal(b.shape_tensor(x.shape), b.shape_tensor(wanted))
        b.check(fits, message=f"a tensor does not have the shape {list(shape)} that it must have")
    return b.as_shape(x, wanted)


@lowers("ExpandDims", moves=True)
def expand_dims(b: GraphBuilder, x: Value, axis: Value) -> Value:
    return b.unsqueeze(x, b.one_int(axis, "the axis"))


@lowers("Squeeze", moves=True)
def squeeze(b: GraphBuilder, x: Value, *, squeeze_dims: list[int]) -> Value:
    if not squeeze_dims and any(size != 1 and not differ(size, 1) for size in x.shape):
        raise UnsupportedError(
            f"the result's rank depends on the sizes of {x.type}; name the axes, or fix the sizes"
        )
    return b.squeeze(x, *squeeze_dims or [axis for axis, size in enumerate(x.shape) if size == 1])


@lowers("BroadcastTo")
def broadcast_to(b: GraphBuilder, x: Value, shape: Value) -> Value:
    return b.broadcast(x, shape=b.dims(shape, min=0))


@lowers("BroadcastArgs")
def broadcast_args(b: GraphBuilder, first: Value, second: Value) -> Value:
    return b.shape_tensor(broadcast_shapes(b.dims(first, min=0), b.dims(second, min=0)))


@lowers("Fill")
def fill(b: GraphBuilder, shape: Value, value: Value) -> Value:
    return b.broadcast(b.as_shape(value, ()), shape=b.dims(shape, min=0))


@lowers("ZerosLike")
def zeros_like(b: GraphBuilder, x: Value) -> Value:
    return b.full(x.shape, 0, x.dtype)


@lowers("OnesLike")
def ones_like(b: GraphBuilder, x: Value) -> Value:
    return b.full(x.shape, 1, x.dtype)


@lowers("Range")
def arange(b: GraphBuilder, start: Value, limit: Value, delta: Value) -> Value:
    step = b.number(delta)
    if not is_float(start.dtype) and step:
        (first,), (end,) = b.dims(start), b.dims(limit)
        count = maximum(-((first - end) // int(step)), 0)
    else:
        span, stride = b.sub(limit, start), delta
        if not is_float(start.dtype):
            span, stride = b.cast(span, dtype="float64"), b.cast(delta, dtype="float64")
        (count,) = b.dims(b.cast(b.ceil(b.div(span, stride)), dtype="int64"), min=0)
    steps = b.count(count, start.dtype)
    steps = steps if step == 1 else b.mul(steps, delta)
    return steps if b.number(start) == 0 else b.add(steps, start)


@lowers("LinSpace")
def linspace(b: GraphBuilder, start: Value, stop: Value, num: Value) -> Value:
    (count,) = b.dims(num, min=1)
    step = b.div(b.sub(stop, start), maximum(count - 1, 1))
    return b.add(start, b.mul(b.count(count, start.dtype), step))


@lowers("OneHot")
def one_hot(
    b: GraphBuilder, indices: Value, depth: Value, on: Value, off: Value, *, axis: int
) -> Value:
    classes = b.count(b.dims(depth, min=0)[0])
    hot = b.equal(b.unsqueeze(b.as_type(indices, "int64"), -1), classes)
    return b.move_axis(b.select(hot, on, off), -1, axis)


@lowers("InvertPermutation")
def invert_permutation(b: GraphBuilder, x: Value) -> Value:
    return b.scatter_elements(x, x, b.count(x.shape[0], x.dtype), axis=0, wrap_negative=False)


@lowers("ListDiff")
def list_diff(b: GraphBuilder, x: Value, y: Value) -> tuple[Value, Value]:
    """`tf.tensordot` finds its free axes with this."""
    items, excluded = b.fixed(x, "the first list"), b.fixed(y, "the second list")
    kept = np.flatnonzero(~np.isin(items, excluded))
    return b.constant(items[kept]), b.constant(kept)
