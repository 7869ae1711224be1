"""Reshaping, joining, splitting, slicing and padding."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from nnhal import UnsupportedError, Value
from nnhal.adapter import (
    Dim,
    Expr,
    Operand,
    if_negative,
    limits,
    lowerings,
    maximum,
    minimum,
    normalize_axis,
    product,
    strided_slice,
)
from nnhal_mindspore.lowerings.registry import lowers
from nnhal_mindspore.lowerings.site import Site, named, only, require


@lowers("Reshape View")
def reshape(b: Site, x: Value, shape: Sequence[Dim]) -> Value:
    require(list(shape).count(-1) < 2, "only one size can be -1")
    rest = product([size for size in shape if size != -1])
    return b.as_shape(x, [product(x.shape) // rest if size == -1 else size for size in shape])


@lowers("ViewAs")
def reshape_like(b: Site, x: Value, other: Value) -> Value:
    return b.as_shape(x, other.shape)


@lowers("Flatten")
def flatten(b: Site, x: Value) -> Value:
    return b.as_shape(x, (x.shape[0], product(x.shape[1:])))


@lowers("FlattenExt")
def flatten_between(b: Site, x: Value, start: int, end: int) -> Value:
    first, last = (normalize_axis(axis, max(x.rank, 1)) for axis in (start, end))
    joined = product(x.shape[first : last + 1])
    return b.as_shape(x, (*x.shape[:first], joined, *x.shape[last + 1 :]))


@lowers("ExpandDims ExpandDimsView Unsqueeze")
def unsqueeze(b: Site, x: Value, axis: int) -> Value:
    return b.unsqueeze(x, axis)


@lowers("Squeeze")
def squeeze(b: Site, x: Value, axis: Sequence[int] = ()) -> Value:
    if not axis and any(isinstance(size, Expr) for size in x.shape):
        raise UnsupportedError("the rank of its result depends on sizes; name the axes to remove")
    named_axes = axis or range(x.rank)
    return b.squeeze(x, *(i for i in named_axes if x.shape[i] == 1 or isinstance(x.shape[i], Expr)))


@lowers("Transpose TransposeView")
def transpose(b: Site, x: Value, perm: Sequence[int]) -> Value:
    return b.transpose(x, perm=[normalize_axis(axis, x.rank) for axis in perm])


@lowers("TransposeExtView TransposeExt TExt")
def swap_axes(b: Site, x: Value, first: int = 0, second: int = -1) -> Value:
    perm = list(range(x.rank))
    if perm:
        perm[first], perm[second] = perm[second], perm[first]
    return b.transpose(x, perm=perm)


@lowers("BroadcastTo BroadcastToView DynamicBroadcastTo")
def broadcast(b: Site, x: Value, shape: Sequence[Dim]) -> Value:
    own = (*[1] * (len(shape) - x.rank), *x.shape)
    return b.expanded(x, [old if new == -1 else new for old, new in zip(own, shape, strict=True)])


@lowers("ExpandAs")
def broadcast_like(b: Site, x: Value, other: Value) -> Value:
    return b.expanded(x, other.shape)


@lowers("Tile Repeat")
def tile(b: Site, x: Value, multiples: Sequence[Dim]) -> Value:
    x = b.as_shape(x, (*[1] * (len(multiples) - x.rank), *x.shape))
    return lowerings.tile(b, x, b.shape_tensor([*[1] * (x.rank - len(multiples)), *multiples]))


@lowers("RepeatInterleaveInt")
def repeat_each(b: Site, x: Value, count: Dim, axis: int | None, output_size: Any = None) -> Value:
    x = b.as_shape(x, [product(x.shape)]) if axis is None else x
    place = normalize_axis(axis or 0, x.rank)
    before, size, after = x.shape[:place], x.shape[place], x.shape[place + 1 :]
    spread = b.expanded(b.unsqueeze(x, place + 1), (*before, size, count, *after))
    return b.as_shape(spread, (*before, size * count, *after))


@lowers("Concat SequenceConcat", implied="inputNums N T")
def concat(b: Site, parts: Sequence[Value], axis: int = 0) -> Value:
    return b.concat(*map(b.typed, parts), axis=axis)


@lowers("Stack StackExt SequenceStack", implied="num N")
def stack(b: Site, parts: Sequence[Value], axis: int = 0) -> Value:
    return b.stack(list(map(b.typed, parts)), axis)


@lowers("Split", implied="num_split")
def split_evenly(b: Site, x: Value, axis: int = 0, output_num: int = 1) -> Sequence[Value]:
    return b.split(x, axis, output_num)


@lowers("SplitWithSize SplitWithSizeView")
def split_into(b: Site, x: Value, sizes: Sequence[Dim], axis: int = 0) -> Sequence[Value]:
    return b.split(x, axis, sizes)


@lowers("SplitTensor SplitTensorView")
def split_by(b: Site, x: Value, size: Dim, axis: int = 0) -> Sequence[Value]:
    count = maximum((x.shape[axis] + size - 1) // size, 1)
    if isinstance(count, Expr):
        raise UnsupportedError(f"the number of its results, {count}, is not fixed")
    limits.ENTRIES.check(count, "its results")
    return b.split(x, axis, [*[size] * (count - 1), x.shape[axis] - size * (count - 1)])


@lowers("Chunk ChunkView")
def chunk(b: Site, x: Value, chunks: int, axis: int = 0) -> Sequence[Value]:
    return split_by(b, x, (x.shape[axis] + chunks - 1) // chunks, axis)


@lowers("Narrow NarrowView")
def narrow(b: Site, x: Value, axis: int, start: Dim, length: Dim) -> Value:
    return b.narrow(x, axis, if_negative(start, start + x.shape[axis], start), length)


@lowers("SelectExtView SelectExt")
def pick(b: Site, x: Value, axis: int, index: Dim) -> Value:
    return b.squeeze(narrow(b, x, axis, index, 1), axis)


@lowers("SliceExt SliceExtView")
def slice_axis(b: Site, x: Value, axis: int, start: Dim, end: Dim, step: int) -> Value:
    return b.slice_axis(x, axis, start, end, step)


@lowers("Slice")
def slice_(b: Site, x: Value, begin: Sequence[Dim], size: Sequence[Dim]) -> Value:
    axes = zip(x.shape, begin, size, strict=True)
    shape = [whole - start if count == -1 else count for whole, start, count in axes]
    return b.slice(x, starts=begin, steps=[1] * x.rank, shape=shape)


@lowers("StridedSlice")
def slice_with_masks(
    b: Site,
    x: Value,
    begin: Sequence[Dim],
    end: Sequence[Dim],
    strides: Sequence[int],
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    masks = {"begin_mask": begin_mask, "end_mask": end_mask, "ellipsis_mask": ellipsis_mask}
    masks |= {"new_axis_mask": new_axis_mask, "shrink_axis_mask": shrink_axis_mask}
    return strided_slice(b, x, begin, end, strides, **masks)


@lowers("ReverseV2")
def reverse(b: Site, x: Value, axis: Sequence[int]) -> Value:
    for each in axis:
        x = b.slice_axis(x, each, step=-1)
    return x


@lowers("ReverseSequence")
def reverse_sequence(b: Site, x: Value, lengths: Value, seq_dim: int, batch_dim: int = 0) -> Value:
    return lowerings.reverse_sequence(b, x, lengths, seq_dim=seq_dim, batch_dim=batch_dim)


@lowers("Roll")
def roll(b: Site, x: Value, shift: Sequence[Dim], axis: Sequence[int] | None = None) -> Value:
    return lowerings.roll(b, x, shift, axis or ())


def _pad(mode: Any, b: Site, x: Value, pads: Sequence[Dim], value: Operand | None = None) -> Value:
    """`pads` has a pair for each axis, from the last one backward. A negative amount crops."""
    require(len(pads) % 2 == 0 and len(pads) <= 2 * x.rank, f"{pads} cannot pad {x.type}")
    before, after = ([*[0] * (x.rank - len(pads) // 2), *pads[i::2][::-1]] for i in (0, 1))
    grown = [[maximum(amount, 0) for amount in side] for side in (before, after)]
    known = b.known(filler := b.as_shape(b.typed(value or 0), ()))
    if known is None or known.dtype == object or float(known) != known.item():
        inside = b.pad(b.full(x.shape, True, bool), before=grown[0], after=grown[1])
        y = b.select(inside, b.pad(x, before=grown[0], after=grown[1]), filler)
    else:
        y = b.pad(x, before=grown[0], after=grown[1], mode=mode, value=float(known))
    for axis, (front, back) in enumerate(zip(before, after, strict=True)):
        if minimum(minimum(front, back), 0) != 0:
            y = b.narrow(y, axis, maximum(-front, 0), x.shape[axis] + front + back)
    return y


lowers("ConstantPadND")(partial(_pad, "constant"))
lowers("ReflectionPad1D ReflectionPad2D ReflectionPad3D")(partial(_pad, "reflect"))
lowers("ReplicationPad1D ReplicationPad2D ReplicationPad3D")(partial(_pad, "edge"))


@lowers("PadV3")
def pad_last_axes(
    b: Site,
    x: Value,
    paddings: Sequence[Dim],
    value: Operand | None = None,
    *,
    mode: Any = "constant",
    paddings_contiguous: bool = True,
) -> Value:
    only("paddings_contiguous", paddings_contiguous, True)
    kind = named(mode, "constant", "reflect", "symmetric", "edge", "circular")
    return _pad("wrap" if kind == "circular" else kind, b, x, paddings, value)


@lowers("Pad MirrorPad")
def pad(b: Site, x: Value, paddings: Sequence[Dim], mode: Any = "constant") -> Value:
    kind: Any = named(mode, "constant", "reflect", "symmetric")
    return b.pad(x, before=paddings[::2], after=paddings[1::2], mode=kind)


@lowers("DepthToSpace", implied="data_format")
def depth_to_space(b: Site, x: Value, block_size: int, format: Any = "NCHW") -> Value:
    only("format", format, "NCHW", 0)
    return b.move_axis(
        lowerings.depth_to_space(b, b.move_axis(x, 1, -1), block_size=block_size), -1, 1
    )


@lowers("SpaceToDepth", implied="data_format")
def space_to_depth(b: Site, x: Value, block_size: int, format: Any = "NCHW") -> Value:
    only("format", format, "NCHW", 0)
    return b.move_axis(
        lowerings.space_to_depth(b, b.move_axis(x, 1, -1), block_size=block_size), -1, 1
    )


@lowers("PixelShuffle")
def pixel_shuffle(b: Site, x: Value, factor: int) -> Value:
    *batch, channels, height, width = x.shape
    depth = channels // (factor * factor)
    blocks = b.as_shape(x, (product(batch) * depth, factor, factor, height, width))
    spread = b.transpose(blocks, perm=(0, 3, 1, 4, 2))
    return b.as_shape(spread, (*batch, depth, height * factor, width * factor))
