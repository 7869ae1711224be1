"""Moving blocks of pixels into the channels or the batch, and back."""

from collections.abc import Sequence
from itertools import chain

from nnhal import UnsupportedError, Value, ops
from nnhal.adapter import Dim, bounds, product
from nnhal_tensorflow.graph.builder import GraphBuilder, Spread
from nnhal_tensorflow.lowerings.registry import lowers


def _regroup(
    b: GraphBuilder, x: Value, parts: Sequence[Dim], perm: Sequence[int], shape: Sequence[Dim]
) -> Value:
    return b.reshape(b.transpose(b.reshape(x, shape=parts), perm=perm), shape=shape)


def _channel_axis(data_format: str) -> int:
    if data_format not in ("NHWC", "NCHW"):
        raise UnsupportedError(f"data_format={data_format} is not supported")
    return data_format.index("C")


@lowers("SpaceToDepth")
def space_to_depth(b: GraphBuilder, x: Value, *, block_size: int, data_format: str) -> Value:
    x, k = b.move_axis(x, _channel_axis(data_format), -1), block_size
    n, h, w, c = x.shape
    parts = [n, h // k, k, w // k, k, c]
    y = _regroup(b, x, parts, [0, 1, 3, 2, 4, 5], [n, h // k, w // k, k * k * c])
    return b.move_axis(y, -1, _channel_axis(data_format))


@lowers("DepthToSpace")
def depth_to_space(b: GraphBuilder, x: Value, *, block_size: int, data_format: str) -> Value:
    x, k = b.move_axis(x, _channel_axis(data_format), -1), block_size
    n, h, w, c = x.shape
    parts = [n, h, w, k, k, c // (k * k)]
    y = _regroup(b, x, parts, [0, 1, 3, 2, 4, 5], [n, h * k, w * k, c // (k * k)])
    return b.move_axis(y, -1, _channel_axis(data_format))


@lowers("SpaceToBatchND")
def space_to_batch(b: GraphBuilder, x: Value, block_shape: Value, paddings: Value) -> Value:
    blocks, amounts = b.ints(block_shape, "the block shape"), b.dims(paddings, min=0)
    count = len(blocks)
    rest = x.shape[count + 1 :]
    before, after = ([0, *amounts[side::2], *[0] * len(rest)] for side in (0, 1))
    spread, x = Spread(x, blocks, amounts), b.pad(x, before=before, after=after)
    coarse = [size // block for size, block in zip(x.shape[1:], blocks, strict=False)]
    parts = [x.shape[0], *chain(*zip(coarse, blocks, strict=True)), *rest]
    end = 2 * count + 1
    perm = [*range(2, end, 2), 0, *range(1, end, 2), *range(end, len(parts))]
    y = _regroup(b, x, parts, perm, [x.shape[0] * product(blocks), *coarse, *rest])
    b.spreads[y] = spread
    return y


@lowers("BatchToSpaceND")
def batch_to_space(b: GraphBuilder, x: Value, block_shape: Value, crops: Value) -> Value:
    blocks, amounts = b.ints(block_shape, "the block shape"), b.dims(crops, min=0)
    if dilated := _dilated_convolution(b, x, blocks, amounts):
        return dilated
    count, batch = len(blocks), x.shape[0] // product(blocks)
    parts = [*blocks, batch, *x.shape[1:]]
    pairs = ((count + 1 + axis, axis) for axis in range(count))
    perm = [count, *chain(*pairs), *range(2 * count + 1, len(parts))]
    fine = [size * block for size, block in zip(x.shape[1:], blocks, strict=False)]
    y = _regroup(b, x, parts, perm, [batch, *fine, *x.shape[count + 1 :]])
    for axis, (size, front, back) in enumerate(
        zip(fine, amounts[::2], amounts[1::2], strict=True), start=1
    ):
        y = y if front == back == 0 else b.narrow(y, axis, front, size - front - back)
    return y


def _dilated_convolution(
    b: GraphBuilder, y: Value, blocks: list[int], crops: Sequence[Dim]
) -> Value | None:
    """TensorFlow dilates by convolving between a SpaceToBatchND and the BatchToSpaceND of `y`.

    It also gives a convolution along one axis a height of 1.
    """

    def with_height(x: Value) -> tuple[Dim, ...]:
        return (x.shape[0], *[1] * flat, *x.shape[1:])

    flat = len(blocks) == 1
    (wide,) = (flat and b.operands(y, ops.Reshape)) or (y,)
    made = b.made_by(wide, ops.Conv)
    if not made or wide.shape != with_height(y) or y.rank != len(blocks) + 2:
        return None
    conv, (x, weights) = made
    (inner,) = (flat and b.operands(x, ops.Reshape)) or (x,)
    spread = b.spreads.get(inner)
    plain = {*conv.strides, *conv.dilations} == {1} and {*conv.before, *conv.after} == {0}
    if not (spread and plain and spread.blocks == blocks and x.shape == with_height(inner)):
        return None
    padding = [added - cropped for added, cropped in zip(spread.padding, crops, strict=True)]
    if any(bounds(amount)[0] < 0 for amount in padding):
        return None
    weights = b.squeeze(weights, 1) if flat else weights
    before, after = padding[::2], padding[1::2]
    return b.conv(
        spread.source, weights, dilations=blocks, before=before, after=after, groups=conv.groups
    )
