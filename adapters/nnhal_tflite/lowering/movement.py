"""Operators that make tensors from shapes, or rearrange their elements."""

from collections.abc import Sequence

from nnhal import Builder, UnsupportedError, Value
from nnhal.adapter import (
    Complex,
    if_negative,
    maximum,
    strided_slice,
)
from nnhal.adapter import lowerings as shared
from nnhal_tflite.lowering.operation import Operation, choice, lowers, lowers_by
from nnhal_tflite.lowering.tensor_lists import replaced_row

lowers_by(shared.broadcast_args, "BROADCAST_ARGS")
lowers_by(shared.zeros_like, "ZEROS_LIKE")
lowers_by(shared.range_, "RANGE")
lowers_by(shared.fill, "FILL", copies=True)
lowers_by(shared.expand_dims, "EXPAND_DIMS", copies=True)
lowers_by(shared.transpose, "TRANSPOSE", copies=True)
lowers_by(shared.broadcast_to, "BROADCAST_TO", copies=True)
lowers_by(shared.tile, "TILE", copies=True)
lowers_by(shared.reverse, "REVERSE_V2", copies=True)
lowers_by(shared.split_sizes, "SPLIT_V", options="SplitV", copies=True)
lowers_by(shared.slice_, "SLICE", copies=True)
lowers_by(shared.pad, "PAD", "PADV2", copies=True)
lowers_by(shared.space_to_depth, "SPACE_TO_DEPTH", options="SpaceToDepth", copies=True)
lowers_by(shared.depth_to_space, "DEPTH_TO_SPACE", options="DepthToSpace", copies=True)
lowers_by(shared.space_to_batch, "SPACE_TO_BATCH_ND", copies=True)
lowers_by(shared.batch_to_space, "BATCH_TO_SPACE_ND", copies=True)


@lowers("SHAPE", options="Shape", stored=True)
def shape(op: Operation, x: Value | Complex) -> Value:
    sizes = (x.real if isinstance(x, Complex) else x).shape
    return op.b.to(op.b.shape_tensor(sizes), op.output_dtype())


@lowers("RANK")
def rank(op: Operation, x: Value) -> Value:
    return op.b.scalar(x.rank, op.output_dtype())


@lowers("RESHAPE", options="Reshape", copies=True)
def reshape(op: Operation, x: Value, sizes: Value | None = None) -> Value:
    if sizes is None or sizes.rank != 1:
        # Early converters wrote a scalar's shape as [0].
        listed = op.options.new_shape
        return op.b.reshape(x, shape=() if listed == (0,) else listed)
    return shared.reshape(op.b, x, sizes)


@lowers("SQUEEZE", options="Squeeze", copies=True)
def squeeze(op: Operation, x: Value) -> Value:
    axes = op.options.squeeze_dims
    if not axes:
        axes = [axis for axis, size in enumerate(x.shape) if size == 1]
        if x.rank - len(axes) != len(op.outputs[0].shape) and x.type.symbols:
            raise UnsupportedError("it names no axes, and the sizes of its input are not fixed")
    return op.b.squeeze(x, *axes)


@lowers("CONCATENATION", options="Concatenation")
def concatenation(op: Operation, first: Value, *others: Value) -> Value:
    parts = [first, *others]
    if first.rank == 0:
        parts = [op.b.unsqueeze(part, 0) for part in parts]
    return op.activated(replaced_row(op) or op.b.concat(*parts, axis=op.options.axis))


@lowers("PACK", options="Pack", copies=True)
def pack(op: Operation, first: Value, *others: Value) -> Value:
    return op.b.stack([first, *others], op.options.axis)


@lowers("UNPACK", options="Unpack", copies=True)
def unpack(op: Operation, x: Value) -> Sequence[Value]:
    return shared.unpack(op.b, x, num=len(op.outputs), axis=op.options.axis)


@lowers("SPLIT", options="Split", copies=True)
def split(op: Operation, axis: Value, x: Value) -> Sequence[Value]:
    return shared.split(op.b, axis, x, num_split=len(op.outputs))


@lowers("STRIDED_SLICE", options="StridedSlice", copies=True)
def strided_slice_(op: Operation, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    masks = dict(vars(op.options))
    if not masks.pop("offset"):
        return shared.index(op.b, x, begin, end, strides, **masks)
    if any(masks.values()):
        raise UnsupportedError("offset with masks is not supported")
    starts = [if_negative(i, i + n, i) for i, n in zip(op.b.dims(begin), x.shape, strict=False)]
    stops = [start + length for start, length in zip(starts, op.b.dims(end), strict=True)]
    return strided_slice(op.b, x, starts, stops, shared.numbers(op.b, strides, "strides"))


@lowers("MIRROR_PAD", options="MirrorPad", copies=True)
def mirror_pad(op: Operation, x: Value, paddings: Value) -> Value:
    mode = choice(("REFLECT", "SYMMETRIC"), op.options.mode, "mode")
    return shared.mirror_pad(op.b, x, paddings, mode=mode)


def _dilated(b: Builder, x: Value, gaps: Sequence[int], value: Value) -> Value:
    """`x` with `gaps` of `value` between its elements."""
    for axis, (size, gap) in enumerate(zip(x.shape, gaps, strict=True)):
        if gap:
            front, back = x.shape[:axis], x.shape[axis + 1 :]
            after = tuple(gap if i == axis + 1 else 0 for i in range(x.rank + 1))
            x = shared.padded(b, b.unsqueeze(x, axis + 1), (0,) * len(after), after, value)
            x = b.reshape(x, shape=[*front, size * (gap + 1), *back])
            x = b.narrow(x, axis, 0, maximum(size * (gap + 1) - gap, 0))
    return x


@lowers("DILATE", copies=True)
def dilate(op: Operation, x: Value, dilations: Value, value: Value) -> Value:
    return _dilated(
        op.b, x, [step - 1 for step in shared.numbers(op.b, dilations, "dilations")], value
    )


@lowers("STABLEHLO_PAD", options="StablehloPad", copies=True)
def stablehlo_pad(op: Operation, x: Value, value: Value) -> Value:
    b, low, high = op.b, op.options.edge_padding_low, op.options.edge_padding_high
    x = _dilated(b, x, op.options.interior_padding, value)
    sizes = [size + front + back for size, front, back in zip(x.shape, low, high, strict=True)]
    x = shared.padded(b, x, tuple(max(n, 0) for n in low), tuple(max(n, 0) for n in high), value)
    return b.slice(x, starts=[max(-n, 0) for n in low], steps=[1] * x.rank, shape=sizes)
