"""Shapes, and Python's tuples and lists."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim, Expr, Shape, limits, product
from nnhal_mindspore.lowerings.registry import lowers
from nnhal_mindspore.lowerings.site import Site, require


def _sequence(items: Any) -> tuple[Any, ...]:
    require(isinstance(items, tuple | list), "an input is not a sequence")
    return tuple(items)


@lowers("Shape")
def shape(b: Site, x: Value) -> Shape:
    return x.shape


@lowers("TensorShape DynamicShape")
def shape_tensor(b: Site, x: Value) -> Value:
    return b.shape_tensor(x.shape)


@lowers("Rank")
def rank(b: Site, x: Value) -> int:
    return x.rank


@lowers("Size")
def size(b: Site, x: Value) -> Dim:
    return product(x.shape)


@lowers("shape_mul")
def size_of_shape(b: Site, sizes: Sequence[Dim]) -> Dim:
    return product(sizes)


@lowers("TensorToScalar")
def item(b: Site, x: Value) -> Value:
    return b.as_shape(x, ())


@lowers("TensorToTuple TensorToList")
def items_of(b: Site, x: Value) -> tuple[Value, ...]:
    return unstack(b, x if x.rank else b.unsqueeze(x, 0))


@lowers("Unstack UnstackExtView UnstackExt SequenceUnstack", implied="num")
def unstack(b: Site, x: Value, axis: int = 0) -> tuple[Value, ...]:
    if isinstance(count := x.shape[axis], Expr):
        raise UnsupportedError(f"the number of its results, {count}, is not fixed")
    limits.ENTRIES.check(count, "its results")
    return tuple(b.pick(x, axis, index) for index in range(count))


@lowers("sequence_len")
def length(b: Site, items: Any) -> int:
    return len(_sequence(items))


@lowers("tuple_equal list_equal")
def equal_sizes(b: Site, first: Sequence[Dim], second: Sequence[Dim]) -> Value | bool:
    if first == second or len(first) != len(second):
        return first == second
    return b.reduce_min(b.equal(b.shape_tensor(first), b.shape_tensor(second)), axes=[0])


@lowers("ListToTuple TupleToList")
def same_items(b: Site, items: Any) -> tuple[Any, ...]:
    return _sequence(items)


@lowers("SequenceAdd")
def joined(b: Site, first: Any, second: Any) -> tuple[Any, ...]:
    return _sequence(first) + _sequence(second)


@lowers("ListAppend")
def appended(b: Site, items: Any, last: Any) -> tuple[Any, ...]:
    return *_sequence(items), last


@lowers("SequenceSlice")
def sliced(b: Site, items: Any, start: int, stop: int, step: int) -> tuple[Any, ...]:
    return _sequence(items)[start:stop:step]


@lowers("tuple_setitem list_setitem")
def with_item(b: Site, items: Any, index: int, new: Any) -> tuple[Any, ...]:
    changed = list(_sequence(items))
    changed[index] = new
    return tuple(changed)
