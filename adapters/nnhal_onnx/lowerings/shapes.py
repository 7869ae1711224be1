"""Operators that rearrange all of their input."""

from collections.abc import Sequence
from typing import Any

from nnhal import Symbol, Value
from nnhal.adapter import Dim, broadcast_shapes, differ, product
from nnhal.adapter import lowerings as shared
from nnhal_onnx.builder import Builder, Divergence, choose, require
from nnhal_onnx.lowerings.axes import with_ones, without
from nnhal_onnx.lowerings.quantization import keeps_scale
from nnhal_onnx.registry import lowers


@lowers("Identity", any_input=True)
def identity(b: Builder, x: Any | None) -> tuple[Any]:
    return (x,)


@lowers("Reshape")
@keeps_scale
def reshape(b: Builder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = b.dims(shape)
    copied: Sequence[Dim] = [0 if allowzero else size for size in x.shape]
    copied = [*copied, *[0] * len(sizes)][: len(sizes)]
    result = [old if size == 0 else size for size, old in zip(sizes, copied, strict=True)]
    # A size that comes from the data may turn out to be 0 or -1.
    undecided = [isinstance(size, Symbol) and size.min is None for size in sizes]
    if any(undecided):
        wanted = b.select(b.equal(shape, 0), b.shape_tensor(copied), shape)
        rest = b.div(product(x.shape), b.maximum(b.abs(b.reduce_prod(wanted, axes=[0])), 1))
        read = b.dims(b.select(b.equal(wanted, -1), rest, wanted), 0)
        result = [
            new if flag else old for old, new, flag in zip(result, read, undecided, strict=True)
        ]
    return b.reshape(x, shape=result)


@lowers("Flatten")
@keeps_scale
def flatten(b: Builder, x: Value, *, axis: int = 1) -> Value:
    require(-x.rank <= axis <= x.rank, f"axis {axis} is out of range for rank {x.rank}")
    return b.shaped(x, product(x.shape[:axis]), product(x.shape[axis:]))


@lowers("Squeeze")
def squeeze(b: Builder, x: Value, axes: Value | None = None) -> Value:
    if axes is not None and b.length(axes):
        known = b.integers(axes)
        return b.shaped(x, *without(b, x.shape, axes)) if known is None else b.squeeze(x, *known)
    return _without_ones(b, b.shaped(x, *(size for size in x.shape if size != 1)), 0)


def _without_ones(b: Builder, x: Value, first: int) -> Value:
    """Each symbolic size from the axis `first` on may turn out to be 1, whatever the others are."""
    axis = next((axis for axis in range(first, x.rank) if not differ(x.shape[axis], 1)), None)
    if axis is None:
        return x
    raise Divergence(
        b.not_equal(x.shape[axis], 1),
        lambda: [_without_ones(b, x, axis + 1)],
        lambda: [_without_ones(b, b.squeeze(x, axis), axis)],
    )


@lowers("Unsqueeze")
@keeps_scale
def unsqueeze(b: Builder, x: Value, axes: Value) -> Value:
    known = b.integers(axes)
    return b.shaped(x, *with_ones(b, x.shape, axes)) if known is None else b.unsqueeze(x, *known)


@lowers("Transpose")
@keeps_scale
def transpose(b: Builder, x: Value, *, perm: list[int] | None = None) -> Value:
    return b.transpose(x, perm=range(x.rank)[::-1] if perm is None else perm)


@lowers("Concat")
def concat(b: Builder, *parts: Value, axis: int) -> Value:
    # Exporters join onto an empty tensor whose other sizes, and even rank, need not fit.
    filled = [part for part in parts if part.shape != (0,)] or parts
    return filled[0] if len(filled) == 1 else b.concat(*filled, axis=axis)


@lowers("Expand")
def expand(b: Builder, x: Value, shape: Value) -> Value:
    result = broadcast_shapes(x.shape, b.dims(shape, 0))
    return x if result == x.shape else b.broadcast(x, shape=result)


@lowers("Tile")
def tile(b: Builder, x: Value, repeats: Value) -> Value:
    return shared.tile(b, x, repeats)


@lowers("DepthToSpace")
def depth_to_space(b: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (batch, channels, height, width), side = x.shape, blocksize
    depth, x = channels // (side * side), b.move_axis(x, 1, -1)
    split, perm = choose(
        "mode",
        mode,
        {
            "DCR": ((side, side, depth), (0, 1, 3, 2, 4, 5)),
            "CRD": ((depth, side, side), (0, 1, 4, 2, 5, 3)),
        },
    )
    x = b.transpose(b.shaped(x, batch, height, width, *split), perm=perm)
    return b.move_axis(b.shaped(x, batch, height * side, width * side, depth), -1, 1)


@lowers("SpaceToDepth")
def space_to_depth(b: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (batch, channels, height, width), side = x.shape, blocksize
    rows, columns = height // side, width // side
    perm = choose("mode", mode, {"DCR": (0, 1, 3, 2, 4, 5), "CRD": (0, 1, 3, 5, 2, 4)})
    x = b.shaped(b.move_axis(x, 1, -1), batch, rows, side, columns, side, channels)
    x = b.shaped(b.transpose(x, perm=perm), batch, rows, columns, channels * side * side)
    return b.move_axis(x, -1, 1)


@lowers("ReverseSequence")
def reverse_sequence(
    b: Builder, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    return shared.reverse_sequence(b, x, lengths, seq_dim=time_axis, batch_dim=batch_axis)
