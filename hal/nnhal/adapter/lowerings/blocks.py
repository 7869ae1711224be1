"""Moving blocks of the pixels of a channels-last image into the channels or the batch, and back."""

from collections.abc import Sequence
from itertools import chain

from nnhal import ops
from nnhal.adapter.lowerings.operands import numbers, sides
from nnhal.graph.dims import Dim, Shape, bounds, product
from nnhal.graph.nodes import Value
from nnhal.model.builder import Builder

_Regrouping = tuple[Shape, tuple[int, ...], Shape]


def _regroup(
    b: Builder, x: Value, parts: Sequence[Dim], perm: Sequence[int], shape: Sequence[Dim]
) -> Value:
    return b.reshape(b.transpose(b.reshape(x, shape=parts), perm=perm), shape=shape)


def space_to_depth(b: Builder, x: Value, *, block_size: int) -> Value:
    (n, h, w, c), k = x.shape, block_size
    parts = [n, h // k, k, w // k, k * c]
    return _regroup(b, x, parts, [0, 1, 3, 2, 4], [n, h // k, w // k, k * k * c])


def depth_to_space(b: Builder, x: Value, *, block_size: int) -> Value:
    (n, h, w, c), k = x.shape, block_size
    return _regroup(b, x, [n, h, w, k, c // k], [0, 1, 3, 2, 4], [n, h * k, w * k, c // (k * k)])


def _into_batch(shape: Shape, blocks: Sequence[int]) -> _Regrouping:
    end, rest = 2 * len(blocks) + 1, shape[1 + len(blocks) :]
    coarse = [size // block for size, block in zip(shape[1:], blocks, strict=False)]
    parts = (shape[0], *chain(*zip(coarse, blocks, strict=True)), product(rest))
    perm = (*range(2, end, 2), 0, *range(1, end, 2), end)
    return parts, perm, (shape[0] * product(blocks), *coarse, *rest)


def space_to_batch(b: Builder, x: Value, block_shape: Value, paddings: Value) -> Value:
    blocks, (before, after) = numbers(b, block_shape, "block shape"), sides(b, paddings)
    rest = [0] * (x.rank - 1 - len(blocks))
    x = b.pad(x, before=[0, *before, *rest], after=[0, *after, *rest])
    return _regroup(b, x, *_into_batch(x.shape, blocks))


def batch_to_space(b: Builder, x: Value, block_shape: Value, crops: Value) -> Value:
    blocks, (before, after) = numbers(b, block_shape, "block shape"), sides(b, crops)
    if dilated := _dilated_convolution(b, x, blocks, before, after):
        return dilated
    count = len(blocks)
    batch, sizes, rest = x.shape[0] // product(blocks), x.shape[1 : 1 + count], x.shape[1 + count :]
    perm = [count, *(axis for i in range(count) for axis in (count + 1 + i, i)), 2 * count + 1]
    whole = [size * block for size, block in zip(sizes, blocks, strict=True)]
    kept = [size - front - back for size, front, back in zip(whole, before, after, strict=True)]
    x = _regroup(b, x, [*blocks, batch, *sizes, product(rest)], perm, [batch, *whole, *rest])
    starts = [0, *before, *[0] * len(rest)]
    return b.slice(x, starts=starts, steps=[1] * x.rank, shape=[batch, *kept, *rest])


def _spread_from(b: Builder, y: Value, blocks: Sequence[int]) -> tuple[ops.Pad, Value] | None:
    """The padding and the input of the `space_to_batch` that gave `y`, if one did."""
    (moved,) = b.operands(y, ops.Reshape) or (None,)
    if not (transposed := b.made_by(moved, ops.Transpose)):
        return None
    transpose, (parts,) = transposed
    (whole,) = b.operands(parts, ops.Reshape) or (None,)
    if not (whole and whole.rank == y.rank and (padded := b.made_by(whole, ops.Pad))):
        return None
    pad, (source,) = padded
    ends = {pad.before[0], pad.after[0], pad.before[-1], pad.after[-1]}
    regrouped = _into_batch(whole.shape, blocks) == (parts.shape, transpose.perm, y.shape)
    zeros = (pad.mode, pad.value) == ("constant", 0)
    return (pad, source) if regrouped and zeros and ends == {0} else None


def _dilated_convolution(
    b: Builder, y: Value, blocks: Sequence[int], *crops: Sequence[Dim]
) -> Value | None:
    """TensorFlow dilates by convolving between a `space_to_batch` and the `batch_to_space` of `y`.

    It also gives a convolution along one axis a height of 1.
    """

    def with_height(x: Value) -> Shape:
        return (x.shape[0], *[1] * flat, *x.shape[1:])

    flat = len(blocks) == 1
    (wide,) = (flat and b.operands(y, ops.Reshape)) or (y,)
    made = b.made_by(wide, ops.Conv)
    if not made or wide.shape != with_height(y) or y.rank != len(blocks) + 2:
        return None
    conv, (x, weights, *bias) = made
    (inner,) = (flat and b.operands(x, ops.Reshape)) or (x,)
    plain = {*conv.strides, *conv.dilations} == {1} and {*conv.before, *conv.after} == {0}
    spread = _spread_from(b, inner, blocks) if plain and x.shape == with_height(inner) else None
    if not spread:
        return None
    pad, source = spread
    before, after = (
        [added - cropped for added, cropped in zip(side[1:-1], cropping, strict=True)]
        for side, cropping in zip((pad.before, pad.after), crops, strict=True)
    )
    if any(bounds(amount)[0] < 0 for amount in (*before, *after)):
        return None
    weights = b.squeeze(weights, 1) if flat else weights
    return b.conv(
        source, weights, *bias, dilations=blocks, before=before, after=after, groups=conv.groups
    )
