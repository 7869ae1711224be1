"""Operators that make tensors from shapes, or rearrange their elements."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Literal

import numpy as np

from nnhal import Builder, UnsupportedError, Value
from nnhal.adapter import (
    Dim,
    Shape,
    broadcast_shapes,
    if_negative,
    is_float,
    maximum,
    normalize_axis,
    product,
    strided_slice,
)
from nnhal_tflite.lowering.operation import Complex, Operation, choice, converted, lowers, require
from nnhal_tflite.lowering.tensor_lists import replaced_row


@lowers("SHAPE", options="Shape", stored=True)
def shape(op: Operation, x: Value | Complex) -> Value:
    sizes = (x.real if isinstance(x, Complex) else x).shape
    return converted(op.b, op.b.shape_tensor(sizes), op.output_dtype())


@lowers("RANK")
def rank(op: Operation, x: Value) -> Value:
    return op.b.scalar(x.rank, op.output_dtype())


@lowers("BROADCAST_ARGS")
def broadcast_args(op: Operation, first: Value, second: Value) -> Value:
    b = op.b
    sizes = broadcast_shapes(b.dims(first, min=0), b.dims(second, min=0))
    return converted(b, b.shape_tensor(sizes), first.dtype)


@lowers("FILL", copies=True)
def fill(op: Operation, sizes: Value, value: Value) -> Value:
    return op.b.broadcast(op.b.reshape(value, shape=()), shape=op.b.dims(sizes, min=0))


@lowers("ZEROS_LIKE")
def zeros_like(op: Operation, x: Value) -> Value:
    return op.b.broadcast(op.b.scalar(0, x.dtype), shape=x.shape)


@lowers("RANGE")
def range_(op: Operation, start: Value, limit: Value, delta: Value) -> Value:
    b, step = op.b, op.b.known(delta)
    start, limit, delta = (b.reshape(x, shape=()) for x in (start, limit, delta))
    if is_float(start.dtype):
        (count,) = b.dims(converted(b, b.ceil(b.div(b.sub(limit, start), delta)), np.int64), min=0)
    elif step is not None and step.dtype != object:
        require(step.item() != 0, "its step is 0")
        count = maximum(-((b.dims(start)[0] - b.dims(limit)[0]) // step.item()), 0)
    else:
        (count,) = b.dims(b.neg(b.floor_div(b.sub(start, limit), delta)), min=0)
    return b.add(b.mul(converted(b, b.iota(count=count), start.dtype), delta), start)


@lowers("RESHAPE", options="Reshape", copies=True)
def reshape(op: Operation, x: Value, sizes: Value | None = None) -> Value:
    if sizes is None or sizes.rank != 1:
        # Early converters wrote a scalar's shape as [0].
        listed = op.options.new_shape
        return op.b.reshape(x, shape=() if listed == (0,) else listed)
    wanted = op.b.dims(sizes, min=-1)
    if -1 not in wanted:
        # Only a run tells which size, if any, is the -1.
        rest = x.type.size // -product(wanted)
        wanted = tuple(if_negative(size, rest, size) for size in wanted)
    return op.b.reshape(x, shape=wanted)


@lowers("SQUEEZE", options="Squeeze", copies=True)
def squeeze(op: Operation, x: Value) -> Value:
    axes = op.options.squeeze_dims
    if not axes:
        axes = [axis for axis, size in enumerate(x.shape) if size == 1]
        if x.rank - len(axes) != len(op.outputs[0].shape) and x.type.symbols:
            raise UnsupportedError("it names no axes, and the sizes of its input are not fixed")
    return op.b.squeeze(x, *axes)


@lowers("EXPAND_DIMS", copies=True)
def expand_dims(op: Operation, x: Value, axis: Value) -> Value:
    return op.b.unsqueeze(x, op.axis(axis, x.rank + 1))


@lowers("TRANSPOSE", copies=True)
def transpose(op: Operation, x: Value, perm: Value) -> Value:
    axes = op.numbers(perm, "permutation")
    return op.b.transpose(x, perm=[normalize_axis(axis, x.rank) for axis in axes])


@lowers("BROADCAST_TO", copies=True)
def broadcast_to(op: Operation, x: Value, sizes: Value) -> Value:
    return op.b.broadcast(x, shape=op.b.dims(sizes, min=0))


@lowers("TILE", copies=True)
def tile(op: Operation, x: Value, multiples: Value) -> Value:
    b, pairs = op.b, list(zip(op.b.dims(multiples, min=0), x.shape, strict=True))
    for axis, (count, size) in enumerate(pairs):
        if count != 1:
            front, back = x.shape[:axis], x.shape[axis + 1 :]
            x = b.broadcast(b.unsqueeze(x, axis), shape=[*front, count, size, *back])
            x = b.reshape(x, shape=[*front, count * size, *back])
    return x


@lowers("REVERSE_V2", copies=True)
def reverse(op: Operation, x: Value, axes: Value) -> Value:
    for axis in op.numbers(axes, "axes"):
        x = op.b.slice_axis(x, axis, step=-1)
    return x


@lowers("CONCATENATION", options="Concatenation")
def concatenation(op: Operation, first: Value, *others: Value) -> Value:
    parts = [first, *others]
    if first.rank == 0:
        parts = [op.b.unsqueeze(part, 0) for part in parts]
    return op.activated(replaced_row(op) or op.b.concat(*parts, axis=op.options.axis))


@lowers("PACK", options="Pack", copies=True)
def pack(op: Operation, first: Value, *others: Value) -> Value:
    b, axis = op.b, op.options.axis
    return b.concat(*(b.unsqueeze(part, axis) for part in (first, *others)), axis=axis)


@lowers("UNPACK", options="Unpack", copies=True)
def unpack(op: Operation, x: Value) -> Sequence[Value]:
    axis = normalize_axis(op.options.axis, x.rank)
    parts = _parts(op.b, x, axis, [1] * len(op.outputs))
    return [op.b.squeeze(part, axis) for part in parts]


@lowers("SPLIT", options="Split", copies=True)
def split(op: Operation, axis: Value, x: Value) -> Sequence[Value]:
    along, count = op.axis(axis, x.rank), len(op.outputs)
    return _parts(op.b, x, along, [x.shape[along] // count] * count)


@lowers("SPLIT_V", options="SplitV", copies=True)
def split_v(op: Operation, x: Value, sizes: Value, axis: Value) -> Sequence[Value]:
    along, given = op.axis(axis, x.rank), op.b.dims(sizes, min=-1)
    rest = x.shape[along] - sum(given) - 1
    return _parts(op.b, x, along, [if_negative(size, rest, size) for size in given])


def _parts(b: Builder, x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
    starts: list[Dim] = list(accumulate(sizes, initial=0))
    if starts[-1] != x.shape[axis]:
        # This changes nothing, but fails unless the parts add up.
        x = b.reshape(x, shape=[*x.shape[:axis], starts[-1], *x.shape[axis + 1 :]])
    return [b.narrow(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


@lowers("SLICE", copies=True)
def slice_(op: Operation, x: Value, begin: Value, size: Value) -> Value:
    starts, counts = op.b.dims(begin, min=0), op.b.dims(size, min=-1)
    axes = zip(x.shape, starts, counts, strict=True)
    sizes = [if_negative(count, whole - start, count) for whole, start, count in axes]
    return op.b.slice(x, starts=starts, steps=[1] * x.rank, shape=sizes)


@lowers("STRIDED_SLICE", options="StridedSlice", copies=True)
def strided_slice_(op: Operation, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    masks = dict(vars(op.options))
    starts, stops = op.b.dims(begin), op.b.dims(end)
    if masks.pop("offset"):
        if any(masks.values()):
            raise UnsupportedError("offset with masks is not supported")
        starts = tuple(if_negative(i, i + n, i) for i, n in zip(starts, x.shape, strict=False))
        stops = tuple(start + length for start, length in zip(starts, stops, strict=True))
    return strided_slice(op.b, x, starts, stops, op.numbers(strides, "strides"), **masks)


def _sides(b: Builder, paddings: Value) -> tuple[Shape, Shape]:
    amounts = b.dims(paddings, min=0)
    return amounts[0::2], amounts[1::2]


def _padded(b: Builder, x: Value, before: Shape, after: Shape, value: Value) -> Value:
    known = b.known(value)
    if known is not None and known.dtype != object and float(known.item()) == known.item():
        return b.pad(x, before=before, after=after, value=known.item())
    inside = b.pad(b.broadcast(b.scalar(1, bool), shape=x.shape), before=before, after=after)
    return b.select(inside, b.pad(x, before=before, after=after), b.reshape(value, shape=()))


@lowers("PAD", "PADV2", copies=True)
def pad(op: Operation, x: Value, paddings: Value, value: Value | None = None) -> Value:
    return _padded(op.b, x, *_sides(op.b, paddings), value or op.b.scalar(0, x.dtype))


@lowers("MIRROR_PAD", options="MirrorPad", copies=True)
def mirror_pad(op: Operation, x: Value, paddings: Value) -> Value:
    reflects = choice(("REFLECT", "SYMMETRIC"), op.options.mode, "mode") == "REFLECT"
    mode: Literal["reflect", "symmetric"] = "reflect" if reflects else "symmetric"
    before, after = _sides(op.b, paddings)
    return op.b.pad(x, before=before, after=after, mode=mode)


def _dilated(b: Builder, x: Value, gaps: Sequence[int], value: Value) -> Value:
    """`x` with `gaps` of `value` between its elements."""
    for axis, (size, gap) in enumerate(zip(x.shape, gaps, strict=True)):
        if gap:
            front, back = x.shape[:axis], x.shape[axis + 1 :]
            after = tuple(gap if i == axis + 1 else 0 for i in range(x.rank + 1))
            x = _padded(b, b.unsqueeze(x, axis + 1), (0,) * len(after), after, value)
            x = b.reshape(x, shape=[*front, size * (gap + 1), *back])
            x = b.narrow(x, axis, 0, maximum(size * (gap + 1) - gap, 0))
    return x


@lowers("DILATE", copies=True)
def dilate(op: Operation, x: Value, dilations: Value, value: Value) -> Value:
    return _dilated(op.b, x, [step - 1 for step in op.numbers(dilations, "dilations")], value)


@lowers("STABLEHLO_PAD", options="StablehloPad", copies=True)
def stablehlo_pad(op: Operation, x: Value, value: Value) -> Value:
    b, low, high = op.b, op.options.edge_padding_low, op.options.edge_padding_high
    x = _dilated(b, x, op.options.interior_padding, value)
    sizes = [size + front + back for size, front, back in zip(x.shape, low, high, strict=True)]
    x = _padded(b, x, tuple(max(n, 0) for n in low), tuple(max(n, 0) for n in high), value)
    return b.slice(x, starts=[max(-n, 0) for n in low], steps=[1] * x.rank, shape=sizes)


@lowers("SPACE_TO_DEPTH", options="SpaceToDepth", copies=True)
def space_to_depth(op: Operation, x: Value) -> Value:
    b, block, (n, h, w, c) = op.b, op.options.block_size, x.shape
    x = b.reshape(x, shape=[n, h // block, block, w // block, block * c])
    x = b.transpose(x, perm=[0, 1, 3, 2, 4])
    return b.reshape(x, shape=[n, h // block, w // block, block * block * c])


@lowers("DEPTH_TO_SPACE", options="DepthToSpace", copies=True)
def depth_to_space(op: Operation, x: Value) -> Value:
    b, block, (n, h, w, c) = op.b, op.options.block_size, x.shape
    x = b.transpose(b.reshape(x, shape=[n, h, w, block, c // block]), perm=[0, 1, 3, 2, 4])
    return b.reshape(x, shape=[n, h * block, w * block, c // (block * block)])


@lowers("SPACE_TO_BATCH_ND", copies=True)
def space_to_batch(op: Operation, x: Value, block_shape: Value, paddings: Value) -> Value:
    b, blocks = op.b, op.numbers(block_shape, "block shape")
    count, (before, after) = len(blocks), _sides(b, paddings)
    rest = x.shape[1 + count :]
    x = b.pad(x, before=[0, *before, *[0] * len(rest)], after=[0, *after, *[0] * len(rest)])
    batch, inner = x.shape[0], product(rest)
    sizes = [size // block for size, block in zip(x.shape[1:], blocks, strict=False)]
    pairs = [size for pair in zip(sizes, blocks, strict=True) for size in pair]
    perm = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), 2 * count + 1]
    x = b.transpose(b.reshape(x, shape=[batch, *pairs, inner]), perm=perm)
    return b.reshape(x, shape=[batch * product(blocks), *sizes, *rest])


@lowers("BATCH_TO_SPACE_ND", copies=True)
def batch_to_space(op: Operation, x: Value, block_shape: Value, crops: Value) -> Value:
    b, blocks = op.b, op.numbers(block_shape, "block shape")
    count, (before, after) = len(blocks), _sides(b, crops)
    batch, sizes, rest = x.shape[0] // product(blocks), x.shape[1 : 1 + count], x.shape[1 + count :]
    pairs = [axis for i in range(count) for axis in (count + 1 + i, i)]
    x = b.reshape(x, shape=[*blocks, batch, *sizes, product(rest)])
    x = b.transpose(x, perm=[count, *pairs, 2 * count + 1])
    whole = [size * block for size, block in zip(sizes, blocks, strict=True)]
    kept = [size - front - back for size, front, back in zip(whole, before, after, strict=True)]
    x = b.reshape(x, shape=[batch, *whole, *rest])
    starts = [0, *before, *[0] * len(rest)]
    return b.slice(x, starts=starts, steps=[1] * x.rank, shape=[batch, *kept, *rest])
