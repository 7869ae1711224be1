"""Splitting, repeating, padding and permuting."""

from collections.abc import Sequence
from typing import Literal

from nnhal.adapter.lowerings.operands import number, numbers, sides, with_rest
from nnhal.graph.dims import Dim
from nnhal.graph.nodes import Value
from nnhal.model.builder import Builder
from nnhal.ops.checks import normalize_axis, require


def transpose(b: Builder, x: Value, perm: Value) -> Value:
    axes = numbers(b, perm, "permutation")
    return b.transpose(x, perm=[normalize_axis(axis, x.rank) for axis in axes])


def reverse(b: Builder, x: Value, axes: Value) -> Value:
    for axis in numbers(b, axes, "axes"):
        x = b.slice_axis(x, axis, step=-1)
    return x


def roll(b: Builder, x: Value, shifts: Sequence[Dim], axes: Sequence[int]) -> Value:
    """As NumPy's. With no axes, the elements move in row-major order."""
    if not axes:
        return b.as_shape(roll(b, b.as_shape(x, [x.type.size]), shifts, [0]), x.shape)
    for shift, axis in zip(shifts, axes, strict=True) if x.rank else ():
        size = x.shape[normalize_axis(axis, x.rank)]
        if size != 0 and (cut := -shift % size) != 0:
            x = b.concat(b.narrow(x, axis, cut, size - cut), b.narrow(x, axis, 0, cut), axis=axis)
    return x


def unpack(b: Builder, x: Value, *, num: int, axis: int) -> list[Value]:
    return [b.squeeze(part, axis) for part in b.split(x, axis, [1] * num)]


def split(b: Builder, axis: Value, x: Value, *, num_split: int) -> list[Value]:
    return b.split(x, number(b, axis, "axis"), num_split)


def split_sizes(b: Builder, x: Value, sizes: Value, axis: Value) -> list[Value]:
    """One size may be -1, for the rest."""
    along, given = normalize_axis(number(b, axis, "axis"), x.rank), b.dims(sizes, min=-1)
    return b.split(x, along, with_rest(given, x.shape[along] - sum(given) - 1))


def tile(b: Builder, x: Value, multiples: Value) -> Value:
    counts = b.dims(multiples, min=0)
    require(len(counts) == x.rank, f"it needs {x.rank} repeats, but has {len(counts)}")
    stretched = tuple(n if size == 1 else size for n, size in zip(counts, x.shape, strict=True))
    left = [(axis, n) for axis, n in enumerate(counts) if 1 not in (n, x.shape[axis])]
    x = x if stretched == x.shape else b.broadcast(x, shape=stretched)
    for axis, count in left:
        front, size, back = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        copies = b.broadcast(b.unsqueeze(x, axis), shape=[*front, count, size, *back])
        x = b.reshape(copies, shape=[*front, count * size, *back])
    return x


def padded(
    b: Builder, x: Value, before: Sequence[Dim], after: Sequence[Dim], value: Value
) -> Value:
    known = b.known(value)
    # The attribute is a float64, which cannot hold every int64.
    if known is not None and known.dtype != object and float(known.item()) == known.item():
        return b.pad(x, before=before, after=after, value=known.item())
    inside = b.pad(b.full(x.shape, True, bool), before=before, after=after)
    return b.select(inside, b.pad(x, before=before, after=after), b.as_shape(value, ()))


def pad(b: Builder, x: Value, paddings: Value, value: Value | None = None) -> Value:
    return padded(b, x, *sides(b, paddings), value or b.scalar(0, x.dtype))


def mirror_pad(b: Builder, x: Value, paddings: Value, *, mode: str) -> Value:
    before, after = sides(b, paddings)
    kind: Literal["reflect", "symmetric"] = "reflect" if mode == "REFLECT" else "symmetric"
    return b.pad(x, before=before, after=after, mode=kind)
