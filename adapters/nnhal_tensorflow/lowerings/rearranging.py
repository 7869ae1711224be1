"""Joining, splitting, slicing, padding and permuting."""

from nnhal import Value
from nnhal.adapter import lowerings as shared
from nnhal.adapter import product
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.lowerings.registry import lowers

lowers("Transpose")(shared.transpose)
lowers("ReverseV2")(shared.reverse)
lowers("Slice")(shared.slice_)
lowers("StridedSlice")(shared.index)
lowers("XlaDynamicUpdateSlice")(shared.update_block)
lowers("Pad")(shared.pad)
lowers("PadV2")(shared.pad)
lowers("MirrorPad")(shared.mirror_pad)
lowers("Tile")(shared.tile)
lowers("Unpack")(shared.unpack)
lowers("Split")(shared.split)
lowers("SplitV")(shared.split_sizes)


@lowers("ConcatV2")
def concat(b: GraphBuilder, parts: list[Value], axis: Value) -> Value:
    return b.concat(*parts, axis=shared.number(b, axis, "axis"))


@lowers("Concat")
def concat_axis_first(b: GraphBuilder, axis: Value, parts: list[Value]) -> Value:
    return concat(b, parts, axis)


@lowers("Pack")
def pack(b: GraphBuilder, parts: list[Value], *, axis: int) -> Value:
    return b.stack(parts, axis)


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
    places = shared.index(
        b,
        b.reshape(b.arange(size), shape=x.shape),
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


@lowers("Roll")
def roll(b: GraphBuilder, x: Value, shifts: Value, axes: Value) -> Value:
    along = shared.numbers(b, axes, "axes")
    return shared.roll(b, x, b.dims(shifts), along) if along else x
