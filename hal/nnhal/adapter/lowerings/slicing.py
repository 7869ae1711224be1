"""Reading and replacing rectangular parts."""

from collections.abc import Sequence

from nnhal.adapter.lowerings.operands import numbers
from nnhal.graph import dims
from nnhal.graph.dims import Dim, Expr
from nnhal.graph.nodes import Value
from nnhal.graph.types import INT64
from nnhal.model.builder import Builder
from nnhal.ops.checks import require


def slice_(b: Builder, x: Value, begin: Value, size: Value) -> Value:
    """A size of -1 reaches to the end."""
    starts = b.dims(begin, min=0)
    axes = zip(x.shape, starts, b.dims(size, min=-1), strict=True)
    shape = [dims.if_negative(count, whole - start, count) for whole, start, count in axes]
    return b.slice(x, starts=starts, steps=[1] * x.rank, shape=shape)


def strided_slice(
    b: Builder,
    x: Value,
    begin: Sequence[Dim],
    end: Sequence[Dim],
    strides: Sequence[int],
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    """`x[begin[0]:end[0]:strides[0], ...]`, where bit `i` of a mask changes entry `i`.

    The entry loses its begin or its end, or becomes `...`, `None` or the single index `begin[i]`.
    """
    count = len(begin)
    require(count == len(end) == len(strides), "a slice needs as many begins as ends and strides")
    entries = range(count)
    require(sum(ellipsis_mask >> i & 1 for i in entries) <= 1, "a slice has two ellipses")
    skipped = x.rank - sum(not (ellipsis_mask | new_axis_mask) >> i & 1 for i in entries)
    require(skipped >= 0, f"a slice has more indices than {x.type} has axes")

    axis = 0
    shape: list[Dim] = []
    for i in entries:
        if ellipsis_mask >> i & 1:
            shape += x.shape[axis : axis + skipped]
            axis += skipped
        elif new_axis_mask >> i & 1:
            shape.append(1)
        elif shrink_axis_mask >> i & 1:
            x = b.narrow(x, axis, dims.if_negative(begin[i], begin[i] + x.shape[axis], begin[i]), 1)
            axis += 1
        else:
            start = None if begin_mask >> i & 1 else begin[i]
            stop = None if end_mask >> i & 1 else end[i]
            x = b.slice_axis(x, axis, start, stop, strides[i])
            shape.append(x.shape[axis])
            axis += 1
    shape += x.shape[axis:]
    return b.as_shape(x, shape)


def index(
    b: Builder,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Value:
    """`strided_slice`, with its bounds in tensors."""
    starts = b.dims(begin)
    single = shrink_axis_mask & ~(ellipsis_mask | new_axis_mask)
    # An index that is data, such as a loop's counter, is gathered: as a size, each of its values
    # would need a program of its own.
    gathered = [i for i, start in enumerate(starts) if single >> i & 1 and isinstance(start, Expr)]
    whole = sum(1 << i for i in gathered)
    y = strided_slice(
        b,
        x,
        starts,
        b.dims(end),
        numbers(b, strides, "strides"),
        begin_mask=begin_mask | whole,
        end_mask=end_mask | whole,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask & ~whole,
    )
    for i in gathered:
        if ellipsis_mask & (1 << i) - 1:
            axis = -sum(not (single & ~whole) >> k & 1 for k in range(i, len(starts)))
        else:
            axis = sum(not single >> k & 1 for k in range(i))
        y = b.gather(y, b.pick(begin, 0, i), axis=axis)
    return y


def update_block(b: Builder, x: Value, update: Value, starts: Value) -> Value:
    """XLA's `DynamicUpdateSlice`. A block that would stick out is moved back inside."""
    starts = b.to(starts, INT64)
    # So its start is 0 on every axis that it fills.
    moved = [axis for axis in range(x.rank) if x.shape[axis] != update.shape[axis]]
    if not moved:
        return update
    depth = moved[-1] + 1
    coordinates = []
    for axis in range(depth):
        places = b.along(b.arange(update.shape[axis]), axis, depth + 1)
        if axis in moved:
            room = x.shape[axis] - update.shape[axis]
            places = b.add(places, b.between(b.narrow(starts, 0, axis, 1), 0, room))
        coordinates.append(b.broadcast(places, shape=[*update.shape[:depth], 1]))
    return b.scatter_nd(x, b.concat(*coordinates, axis=-1), update)
