"""Views, joining, splitting and padding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import torch

from nnhal import UnsupportedError, Value
from nnhal.adapter import (
    Dim,
    Expr,
    Operand,
    bounds,
    if_negative,
    is_float,
    minimum,
    product,
)
from nnhal.adapter import lowerings as shared
from nnhal_torch.internals import aten, prims
from nnhal_torch.lowerings.registry import Site, axis_of, inverts, lowers, rewrites
from nnhal_torch.translation.sizes import compare, enforce


@rewrites(aten.view.default, aten._unsafe_view, aten._reshape_alias)
def view(x: Any, shape: Any, strides: Any = None) -> Any:
    """Strides here may differ from those that the view was traced with."""
    return x.reshape(shape)


@lowers(aten.reshape)
def reshape(b: Site, x: Value, shape: Sequence[Dim]) -> Value:
    return b.shaped(x, shape)


@lowers(aten.flatten.using_ints)
def flatten(b: Site, x: Value, start: int, end: int) -> Value:
    first, stop = axis_of(x, start), axis_of(x, end) + 1
    return b.shaped(x, (*x.shape[:first], product(x.shape[first:stop]), *x.shape[stop:]))


@lowers(aten.unflatten.int)
def unflatten(b: Site, x: Value, dim: int, sizes: Sequence[Dim]) -> Value:
    axis = axis_of(x, dim)
    sizes = [x.shape[axis] // -product(sizes) if size == -1 else size for size in sizes]
    return b.shaped(x, (*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))


@lowers(aten.unsqueeze)
def unsqueeze(b: Site, x: Value, dim: int) -> Value:
    return b.unsqueeze(x, dim)


@lowers(aten.squeeze)
def squeeze(b: Site, x: Value, dims: int | Sequence[int] | None = None) -> Value:
    named = range(x.rank) if dims is None else [dims] if isinstance(dims, int) else dims
    axes = [axis_of(x, dim) for dim in named] if x.rank else []
    for size in (x.shape[axis] for axis in axes if isinstance(x.shape[axis], Expr)):
        message = f"squeeze gives another rank when {size} is 1; name only the axes to remove"
        enforce(b, compare(b, "not_equal", size, 1), message)
    return b.squeeze(x, *(axis for axis in axes if x.shape[axis] == 1))


@inverts(aten.reshape, aten.flatten, aten.unflatten, aten.unsqueeze, aten.squeeze)
@inverts(aten.alias, aten.detach)
def reshape_back(b: Site, parent: Value, x: Value, *attributes: Any) -> Value:
    return b.shaped(x, parent.shape)


@lowers(aten.permute)
def permute(b: Site, x: Value, dims: Sequence[int]) -> Value:
    return b.permuted(x, dims)


@lowers(aten.transpose.int)
def transpose(b: Site, x: Value, first: int, second: int) -> Value:
    swapped = {axis_of(x, first): axis_of(x, second), axis_of(x, second): axis_of(x, first)}
    return b.permuted(x, [swapped.get(axis, axis) for axis in range(x.rank)])


@lowers(aten.t)
def t(b: Site, x: Value) -> Value:
    return transpose(b, x, 0, -1)


@lowers(aten.expand)
def expand(b: Site, x: Value, size: Sequence[Dim], implicit: bool) -> Value:
    new = len(size) - x.rank
    return b.expanded(x, [x.shape[i - new] if dim == -1 else dim for i, dim in enumerate(size)])


@lowers(prims.broadcast_in_dim)
def broadcast_in_dim(b: Site, x: Value, shape: Sequence[Dim], axes: Sequence[int]) -> Value:
    return b.expanded(b.unsqueeze(x, *(i for i in range(len(shape)) if i not in axes)), shape)


@lowers(aten.repeat)
def repeat(b: Site, x: Value, repeats: Sequence[Dim]) -> Value:
    pairs = list(zip(repeats, (*[1] * (len(repeats) - x.rank), *x.shape), strict=True))
    spaced = b.shaped(x, [dim for _, size in pairs for dim in (1, size)])
    tiled = b.expanded(spaced, [dim for pair in pairs for dim in pair])
    return b.shaped(tiled, [count * size for count, size in pairs])


@lowers(aten.slice.Tensor)
def slice_(b: Site, x: Value, dim: int, start: Dim | None, end: Dim | None, step: Dim) -> Value:
    if isinstance(step, Expr):
        places = b.slice_axis(b.iota(count=x.shape[dim]), 0, start, end)
        kept = b.mul(b.iota(count=(places.shape[0] + step - 1) // step), step)
        return b.gather(x, b.gather(places, kept, axis=0), axis=dim)
    return b.slice_axis(x, dim, start, end, step)


@lowers(aten.slice_scatter)
@inverts(aten.slice.Tensor)
def slice_scatter(
    b: Site, x: Value, part: Value, dim: int, start: Dim | None, end: Dim | None, step: Dim
) -> Value:
    axis = axis_of(x, dim)
    size = x.shape[axis]
    if step != 1:
        places = slice_(b, b.iota(count=size), 0, start, end, step)
        places = b.shaped(places, (*places.shape, *[1] * (x.rank - axis - 1)))
        return b.scatter_elements(
            x, b.expanded(places, part.shape), b.typed(part, x.dtype), axis=axis
        )
    before = b.slice_axis(x, axis, 0, 0 if start is None else start)
    stop = before.shape[axis] + part.shape[axis]
    parts = [before, b.typed(part, x.dtype), b.narrow(x, axis, stop, size - stop)]
    return _joined(b, parts, axis)


def _joined(b: Site, parts: Sequence[Value], axis: int) -> Value:
    kept = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    return b.concat(*kept, axis=axis) if len(kept) > 1 else kept[0]


@lowers(aten.narrow.default)
def narrow(b: Site, x: Value, dim: int, start: Dim, length: Dim) -> Value:
    return b.narrow(x, dim, if_negative(start, start + x.shape[dim], start), length)


@lowers(aten.select.int)
def select(b: Site, x: Value, dim: int, index: Dim) -> Value:
    return b.squeeze(narrow(b, x, dim, index, 1), dim)


@lowers(aten.select_scatter)
@inverts(aten.select.int)
def select_scatter(b: Site, x: Value, part: Value, dim: int, index: Dim) -> Value:
    return slice_scatter(b, x, b.unsqueeze(part, dim), dim, index, None, 1)


@lowers(aten.split_with_sizes, aten.unsafe_split_with_sizes, aten.split.sizes)
def split_with_sizes(b: Site, x: Value, sizes: Sequence[Dim], dim: int) -> list[Value]:
    starts = accumulate([0, *sizes])
    return [b.narrow(x, dim, start, size) for start, size in zip(starts, sizes, strict=False)]


@lowers(aten.split.Tensor, aten.unsafe_split)
def split(b: Site, x: Value, size: Dim, dim: int) -> list[Value]:
    count, whole = len(b.dtypes), x.shape[dim]
    last = whole - size * (count - 1)
    message = f"splitting {whole} by {size} must give {count} parts, as it did when traced"
    enforce(b, compare(b, "less_equal", last, size), message)
    enforce(b, count == 1 or compare(b, "less", 0, last), message)
    return split_with_sizes(b, x, [*[size] * (count - 1), last], dim)


@lowers(aten.unbind.int)
def unbind(b: Site, x: Value, dim: int) -> list[Value]:
    message = f"unbind needs {x.shape[dim]} to be {len(b.dtypes)}, as it was when traced"
    enforce(b, compare(b, "equal", x.shape[dim], len(b.dtypes)), message)
    return [select(b, x, dim, index) for index in range(len(b.dtypes))]


@lowers(aten.cat)
def cat(b: Site, parts: Sequence[Value], dim: int) -> Value:
    # An empty vector may be joined to a tensor of any rank.
    kept = [part for part in parts if part.shape != (0,)]
    return _joined(b, [b.typed(part) for part in kept], dim) if kept else parts[0]


@lowers(aten.stack)
def stack(b: Site, parts: Sequence[Value], dim: int) -> Value:
    return _joined(b, [b.unsqueeze(b.typed(part), dim) for part in parts], dim)


@lowers(aten.flip, prims.rev)
def flip(b: Site, x: Value, dims: Sequence[int]) -> Value:
    for dim in dims if x.rank else ():
        x = b.slice_axis(x, dim, step=-1)
    return x


lowers(aten.roll)(shared.roll)


def _pad(mode: Any, b: Site, x: Value, pads: Sequence[Dim], value: Operand = 0) -> Value:
    """`pads` has a pair for each axis, from the last one backward. A negative amount crops."""
    before, after = ([*[0] * (x.rank - len(pads) // 2), *pads[i::2][::-1]] for i in (0, 1))
    grown = [[dim - minimum(dim, 0) for dim in side] for side in (before, after)]
    if not isinstance(value, int | float) or float(value) != value:
        inside = _pad(mode, b, b.filled(x.shape, True, bool), pads)
        return b.select(inside, _pad(mode, b, x, pads), b.typed(value))
    if not is_float(x.dtype):
        value = float(b.typed(value).data.item())  # type: ignore[union-attr]
    y = b.pad(x, before=grown[0], after=grown[1], mode=mode, value=value)
    for axis, (size, front, back) in enumerate(zip(x.shape, before, after, strict=True)):
        if bounds(minimum(front, back))[0] < 0:
            y = b.narrow(y, axis, -minimum(front, 0), size + front + back)
    return y


lowers(aten.constant_pad_nd)(partial(_pad, "constant"))
for _rank in (1, 2, 3):
    lowers(getattr(aten, f"reflection_pad{_rank}d"))(partial(_pad, "reflect"))
    lowers(getattr(aten, f"replication_pad{_rank}d"))(partial(_pad, "edge"))


@rewrites(aten.pad)
def pad(x: Any, pads: Sequence[Any], mode: str = "constant", value: float | None = None) -> Any:
    return aten._pad_circular(x, pads) if mode == "circular" else NotImplemented


@lowers(aten._pad_circular)
def pad_circular(b: Site, x: Value, pads: Sequence[Dim]) -> Value:
    # What is cropped is gone before the rest wraps around.
    cropped = _pad("constant", b, x, [minimum(amount, 0) for amount in pads])
    return _pad("wrap", b, cropped, [amount - minimum(amount, 0) for amount in pads])


@lowers(aten.view.dtype)
def view_dtype(b: Site, x: Value) -> Value:
    return x if x.dtype == b.dtype else b.bit_cast(x, dtype=b.dtype)


@inverts(aten.view.dtype)
def view_dtype_back(b: Site, parent: Value, x: Value) -> Value:
    return x if x.dtype == parent.dtype else b.bit_cast(x, dtype=parent.dtype)


@rewrites(aten.resize.default)
def resize(x: Any, size: Sequence[Any], *, memory_format: Any = None) -> Any:
    """The first elements of the tensor's memory. What is new there may be anything."""
    if memory_format not in (None, torch.contiguous_format) or not x.is_contiguous():
        raise UnsupportedError("only a row-major tensor can be resized; use reshape")
    count, flat = math.prod(size), x.reshape(-1)
    if count > flat.shape[0]:
        if x.untyped_storage().nbytes() > flat.shape[0] * x.element_size():
            raise UnsupportedError("a view cannot grow into the memory behind it; clone it")
        flat = aten.constant_pad_nd(flat, [0, count - flat.shape[0]])
    return flat[:count].reshape(size)
