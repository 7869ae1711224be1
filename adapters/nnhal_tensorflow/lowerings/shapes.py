"""Constants, shapes, and tensors made from shapes."""

from typing import Any

import numpy as np
import tensorflow as tf

from nnhal import UnsupportedError, Value
from nnhal.adapter import Complex, differ, maximum, product
from nnhal.adapter import lowerings as shared
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.graph.protos import numpy_dtype
from nnhal_tensorflow.lowerings.registry import lowers

lowers("Reshape")(shared.reshape)
lowers("ExpandDims")(shared.expand_dims)
lowers("BroadcastTo")(shared.broadcast_to)
lowers("BroadcastArgs")(shared.broadcast_args)
lowers("Fill")(shared.fill)
lowers("ZerosLike")(shared.zeros_like)
lowers("Range")(shared.range_)
lowers("OneHot")(shared.one_hot)


@lowers("Const")
def constant(b: GraphBuilder, *, value: Any) -> Value | Complex:
    if tf.as_dtype(value.dtype).is_complex:
        array = tf.make_ndarray(value)
        return Complex(b.constant(array.real), b.constant(array.imag))
    numpy_dtype(value.dtype)
    return b.constant(tf.make_ndarray(value), copy=False)


@lowers("Shape")
def shape(b: GraphBuilder, x: Value) -> Value:
    return b.shape_tensor(x.shape)


@lowers("ShapeN")
def shapes(b: GraphBuilder, tensors: list[Value]) -> list[Value]:
    return [b.shape_tensor(x.shape) for x in tensors]


@lowers("Size")
def size(b: GraphBuilder, x: Value) -> Value:
    return b.scalar(product(x.shape), "int64")


@lowers("Rank")
def rank(b: GraphBuilder, x: Value) -> Value:
    return b.scalar(x.rank, "int32")


@lowers("EnsureShape")
def ensure_shape(b: GraphBuilder, x: Value, *, shape: tuple[int | None, ...] | None) -> Value:
    if shape is None:
        return x
    wanted = [size if fixed is None else fixed for size, fixed in zip(x.shape, shape, strict=True)]
    if tuple(wanted) != x.shape:
        fits = b.equal(b.shape_tensor(x.shape), b.shape_tensor(wanted))
        b.check(fits, message=f"a tensor does not have the shape {list(shape)} that it must have")
    return b.as_shape(x, wanted)


@lowers("Squeeze")
def squeeze(b: GraphBuilder, x: Value, *, squeeze_dims: list[int]) -> Value:
    if not squeeze_dims and any(size != 1 and not differ(size, 1) for size in x.shape):
        raise UnsupportedError(
            f"the result's rank depends on the sizes of {x.type}; name the axes, or fix the sizes"
        )
    return b.squeeze(x, *squeeze_dims or [axis for axis, size in enumerate(x.shape) if size == 1])


@lowers("OnesLike")
def ones_like(b: GraphBuilder, x: Value) -> Value:
    return b.full(x.shape, 1, x.dtype)


@lowers("LinSpace")
def linspace(b: GraphBuilder, start: Value, stop: Value, num: Value) -> Value:
    (count,) = b.dims(num, min=1)
    step = b.div(b.sub(stop, start), maximum(count - 1, 1))
    return b.add(start, b.mul(b.arange(count, start.dtype), step))


@lowers("InvertPermutation")
def invert_permutation(b: GraphBuilder, x: Value) -> Value:
    return b.scatter_elements(x, x, b.arange(x.shape[0], x.dtype), axis=0, wrap_negative=False)


@lowers("ListDiff")
def list_diff(b: GraphBuilder, x: Value, y: Value) -> tuple[Value, Value]:
    """`tf.tensordot` finds its free axes with this."""
    items, excluded = b.fixed(x, "the first list"), b.fixed(y, "the second list")
    kept = np.flatnonzero(~np.isin(items, excluded))
    return b.constant(items[kept]), b.constant(kept)
