"""Changing a shape, and making tensors from shapes."""

from nnhal.adapter.lowerings.operands import may_be_rest, number, with_rest
from nnhal.graph import dims
from nnhal.graph.nodes import Value
from nnhal.graph.types import INT64, is_float
from nnhal.model.builder import Builder
from nnhal.ops.checks import broadcast_shapes, require


def reshape(b: Builder, x: Value, shape: Value) -> Value:
    wanted = b.dims(shape, min=-1)
    if -1 not in wanted and any(map(may_be_rest, wanted)):
        # Only a run tells which size, if any, is the -1.
        wanted = with_rest(wanted, x.type.size // dims.maximum(-dims.product(wanted), 1))
    return b.as_shape(x, wanted)


def expand_dims(b: Builder, x: Value, axis: Value) -> Value:
    return b.unsqueeze(x, number(b, axis, "axis"))


def broadcast_to(b: Builder, x: Value, shape: Value) -> Value:
    return b.broadcast(x, shape=b.dims(shape, min=0))


def broadcast_args(b: Builder, first: Value, second: Value) -> Value:
    shape = broadcast_shapes(b.dims(first, min=0), b.dims(second, min=0))
    return b.to(b.shape_tensor(shape), first.dtype)


def fill(b: Builder, shape: Value, value: Value) -> Value:
    return broadcast_to(b, b.as_shape(value, ()), shape)


def zeros_like(b: Builder, x: Value) -> Value:
    return b.full(x.shape, 0, x.dtype)


def range_(b: Builder, start: Value, limit: Value, delta: Value) -> Value:
    start, limit, delta = (b.as_shape(x, ()) for x in (start, limit, delta))
    first, step = (None if (known := b.known(x)) is None else known.item() for x in (start, delta))
    require(step != 0, "its step is 0")
    if is_float(start.dtype):
        (count,) = b.dims(b.to(b.ceil(b.div(b.sub(limit, start), delta)), INT64), min=0)
    elif isinstance(step, int):
        count = dims.maximum(-((b.dims(start)[0] - b.dims(limit)[0]) // step), 0)
    else:
        (count,) = b.dims(b.neg(b.floor_div(b.sub(start, limit), delta)), min=0)
    steps = b.arange(count, start.dtype)
    steps = steps if step == 1 else b.mul(steps, delta)
    return steps if first == 0 else b.add(steps, start)


def one_hot(b: Builder, indices: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Value:
    dtype = indices.dtype if indices.dtype == "int32" else INT64
    classes = b.along(b.arange(b.dims(depth, min=0)[0], dtype), axis, indices.rank + 1)
    hot = b.equal(b.unsqueeze(b.to(indices, dtype), axis), classes)
    return b.select(hot, b.as_shape(on, ()), b.as_shape(off, ()))
