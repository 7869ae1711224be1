"""Joining, splitting, slicing, padding and permuting."""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Literal

from nnhal import Value
from nnhal.adapter import Dim, Expr, if_negative, is_float, normalize_axis, product, strided_slice
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.lowerings.registry import lowers


@lowers("Transpose", moves=True)
def transpose(b: GraphBuilder, x: Value, perm: Value) -> Value:
    return b.transpose(x, perm=b.ints(perm, "the permutation"))


@lowers("ConcatV2")
def concat(b: GraphBuilder, parts: list[Value], axis: Value) -> Value:
    return b.concat(*parts, axis=b.one_int(axis, "the axis"))


@lowers("Concat")
def concat_axis_first(b: GraphBuilder, axis: Value, parts: list[Value]) -> Value:
    return concat(b, parts, axis)


@lowers("Pack")
def pack(b: GraphBuilder, parts: list[Value], *, axis: int) -> Value:
    return b.concat(*(b.unsqueeze(part, axis) for part in parts), axis=axis)


def _cut(b: GraphBuilder, x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
    *starts, total = accumulate(sizes, initial=0)
    shape = list(x.shape)
    shape[normalize_axis(axis, x.rank)] = total
    # The reshape fails if the parts do not add up.
    x = b.as_shape(x, shape)
    return [b.narrow(x, axis, start, size) for start, size in zip(starts, sizes, strict=True)]


@lowers("Unpack")
def unpack(b: GraphBuilder, x: Value, *, num: int, axis: int) -> list[Value]:
    return [b.squeeze(part, axis) for part in _cut(b, x, axis, [1] * num)]


@lowers("Split")
def split(b: GraphBuilder, axis: Value, x: Value, *, num_split: int) -> list[Value]:
    along = b.one_int(axis, "the axis")
    return _cut(b, x, along, [x.shape[along] // num_split] * num_split)


@lowers("SplitV")
def split_sizes(b: GraphBuilder, x: Value, sizes: Value, axis: Value) -> list[Value]:
    along, given = b.one_int(axis, "the axis"), b.dims(sizes, min=0)
    rest = x.shape[along] - sum(size for size in given if size != -1)
    return _cut(b, x, along, [rest if size == -1 else size for size in given])


@lowers("Slice", moves=True)
def slice_(b: GraphBuilder, x: Value, begin: Value, size: Value) -> Value:
    starts = b.dims(begin, min=0)
    axes = zip(x.shape, starts, b.dims(size, min=-1), strict=True)
    shape = [if_negative(count, whole - start, count) for whole, start, count in axes]
    return b.slice(x, starts=starts, steps=[1] * x.rank, shape=shape)


@lowers("StridedSlice", moves=True)
def index(
    b: GraphBuilder,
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
        b.ints(strides, "the strides"),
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
        y = b.gather(y, b.squeeze(b.narrow(begin, 0, i, 1), 0), axis=axis)
    return y


@lowers("TensorStridedSliceUpdate")
def update_slice(
    b: GraphBuilder,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    update: Value,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Value:
    size = product(x.shape)
    places = index(
        b,
        b.reshape(b.count(size), shape=x.shape),
        begin,
        end,
        strides,
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )
    update = b.broadcast(update, shape=places.shape)
    flat = b.scatter_nd(b.as_shape(x, [size]), b.unsqueeze(places, -1), update)
    return b.as_shape(flat, x.shape)


@lowers("XlaDynamicUpdateSlice")
def update_block(b: GraphBuilder, x: Value, update: Value, starts: Value) -> Value:
    """A block that would stick out is moved back inside."""
    places = b.constant(0, starts.dtype)
    for axis, (size, count) in enumerate(zip(x.shape, update.shape, strict=True)):
        start = b.minimum(b.maximum(b.narrow(starts, 0, axis, 1), 0), size - count)
        along = b.add(start, b.count(count, starts.dtype))
        places = b.add(b.unsqueeze(b.mul(places, size), -1), along)
    flat = b.scatter_nd(b.as_shape(x, [product(x.shape)]), b.unsqueeze(places, -1), update)
    return b.as_shape(flat, x.shape)


@lowers("ReverseV2", moves=True)
def reverse(b: GraphBuilder, x: Value, axes: Value) -> Value:
    for axis in b.ints(axes, "the axes"):
        x = b.slice_axis(x, axis, step=-1)
    return x


@lowers("Roll")
def roll(b: GraphBuilder, x: Value, shifts: Value, axes: Value) -> Value:
    for shift, axis in zip(b.dims(shifts), b.ints(axes, "the axes"), strict=True):
        size = x.shape[axis]
        moved = 0 if size == 0 else shift % size
        front, back = _cut(b, x, axis, [size - moved, moved])
        x = b.as_shape(b.concat(back, front, axis=axis), x.shape)
    return x


@lowers("Tile")
def tile(b: GraphBuilder, x: Value, multiples: Value) -> Value:
    pairs = list(zip(b.dims(multiples, min=0), x.shape, strict=True))
    shape = [count * size for count, size in pairs]
    if all(1 in pair for pair in pairs):
        return x if tuple(shape) == x.shape else b.broadcast(x, shape=shape)
    spread = b.broadcast(b.unsqueeze(x, *range(0, 2 * x.rank, 2)), shape=[*chain(*pairs)])
    return b.reshape(spread, shape=shape)


@lowers("Pad", moves=True)
@lowers("PadV2")
def pad(b: GraphBuilder, x: Value, paddings: Value, value: Value | None = None) -> Value:
    amounts = b.dims(paddings, min=0)
    before, after = amounts[::2], amounts[1::2]
    number = 0 if value is None else b.number(value)
    # The attribute is a float64, which cannot hold every int64.
    if number is not None and (is_float(x.dtype) or abs(number) < 2**53):
        return b.pad(x, before=before, after=after, value=number)
    assert value is not None
    inside = b.pad(b.full(x.shape, True, "bool"), before=before, after=after)
    return b.select(inside, b.pad(x, before=before, after=after), value)


@lowers("MirrorPad")
def mirror_pad(b: GraphBuilder, x: Value, paddings: Value, *, mode: str) -> Value:
    amounts = b.dims(paddings, min=0)
    kind: Literal["reflect", "symmetric"] = "reflect" if mode == "REFLECT" else "symmetric"
    return b.pad(x, before=amounts[::2], after=amounts[1::2], mode=kind)
