"""Views whose elements are picked by arithmetic on their positions."""

from collections.abc import Sequence
from typing import Any

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim, maximum, minimum, product
from nnhal_torch.internals import aten
from nnhal_torch.lowerings.registry import Site, axis_of, lowers, rewrites


def grid(b: Site, sizes: Sequence[Dim], steps: Sequence[Dim], offset: Dim = 0) -> Value:
    """`offset + sum(index * step)` at each index of a tensor with these sizes."""
    places = b.typed(offset, "int64")
    for size, step in zip(sizes, steps, strict=True):
        places = b.add(b.unsqueeze(places, -1), b.mul(b.iota(count=size), step))
    return places


def elements(
    b: Site,
    layout: Sequence[Dim],
    size: Sequence[Dim],
    stride: Sequence[Dim],
    offset: Dim,
    x: Value,
) -> Value:
    """`as_strided` of the memory in which `x` lies with the strides `layout`."""
    order: list[int] = []
    pending = [axis for axis in range(x.rank) if x.shape[axis] != 1]
    while pending and 0 not in x.shape:
        step = product(x.shape[axis] for axis in order)
        fitting = [axis for axis in pending if layout[axis] in (step, maximum(step, 1))]
        if not fitting and len(pending) > 1:
            raise UnsupportedError("as_strided needs a tensor whose elements have no gaps")
        order.insert(0, pending.pop(pending.index((fitting or pending)[0])))
    flat = b.permuted(x, [*(axis for axis in range(x.rank) if axis not in order), *order])
    flat = b.shaped(flat, [product(x.shape)])
    return b.gather(flat, grid(b, size, stride, offset), axis=0, wrap_negative=False)


@lowers(aten.unfold)
def unfold(b: Site, x: Value, dim: int, size: Dim, step: Dim) -> Value:
    if not x.rank:
        return b.expanded(x, [size])
    axis = axis_of(x, dim)
    places = grid(b, [(x.shape[axis] - size) // step + 1, size], [step, 1])
    return b.move_axis(b.gather(x, places, axis=axis), axis + 1, -1)


@lowers(aten.diagonal.default)
def diagonal(b: Site, x: Value, offset: int, first: int, second: int) -> Value:
    pair = [axis_of(x, first), axis_of(x, second)]
    x = b.permuted(x, [*(axis for axis in range(x.rank) if axis not in pair), *pair])
    *rest, rows, columns = x.shape
    row, column = max(-offset, 0), max(offset, 0)
    count = maximum(minimum(rows - row, columns - column), 0)
    places = grid(b, [count], [columns + 1], row * columns + column)
    return b.gather(b.shaped(x, [*rest, rows * columns]), places, axis=-1)


def _triangle(b: Site, x: Value, sign: int, offset: Dim) -> Value:
    distance = grid(b, x.shape[-2:], [-sign, sign], -sign * offset)
    return b.select(b.less_equal(0, distance), x, b.typed(0))


@lowers(aten.triu)
def triu(b: Site, x: Value, offset: Dim) -> Value:
    return _triangle(b, x, 1, offset)


@lowers(aten.tril)
def tril(b: Site, x: Value, offset: Dim) -> Value:
    return _triangle(b, x, -1, offset)


@rewrites(aten.as_strided_scatter)
def as_strided_scatter(x: Any, source: Any, *layout: Any) -> Any:
    result = x.clone()
    result.as_strided(*layout).copy_(source)
    return result
