"""Sequences and optionals, which exist only inside a model.

A sequence is a list of tensors for as long as its length is known. One that a run decides, such as
a list that a loop appends to, is a pair of tensors. An optional is its element, or None.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim, DType, Expr, limits, normalize_axis, product
from nnhal_onnx.builder import Body, Builder, require
from nnhal_onnx.lowerings.slicing import cut
from nnhal_onnx.registry import INTERNAL, lowers
from nnhal_onnx.tensors import dtype_of

_MIXED_RANKS = "a sequence that a run changes or gives must hold tensors of one known rank"


@dataclass(frozen=True)
class Listed:
    items: tuple[Value, ...]
    dtype: DType


@dataclass(frozen=True)
class Ragged:
    """The elements of all items in a row, and the items' shapes, `[length, rank]`."""

    elements: Value
    shapes: Value
    # The items stacked along a new first axis, if they are known to have one shape.
    rows: Value | None = None

    @property
    def tensors(self) -> list[Value]:
        return [self.elements, self.shapes]


def _length(sequence: Listed | Ragged) -> Dim:
    return len(sequence.items) if isinstance(sequence, Listed) else sequence.shapes.shape[0]


def _rank(sequence: Listed | Ragged) -> Dim:
    if isinstance(sequence, Ragged):
        return sequence.shapes.shape[1]
    ranks = {item.rank for item in sequence.items}
    if len(ranks) != 1:
        raise UnsupportedError(_MIXED_RANKS)
    return ranks.pop()


def _ragged(b: Builder, sequence: Listed | Ragged, like: Listed | Ragged | None = None) -> Ragged:
    """An empty sequence takes its rank from `like`."""
    if isinstance(sequence, Ragged):
        return sequence
    rank = _rank(sequence if sequence.items or like is None else like)
    rows = (b.shaped(item, product(item.shape)) for item in sequence.items)
    sizes = b.shape_tensor([size for item in sequence.items for size in item.shape])
    elements = b.concat(b.constant([], sequence.dtype), *rows, axis=0)
    return Ragged(elements, b.shaped(sizes, len(sequence.items), rank))


def as_tensors(b: Builder, values: Sequence[Any], kinds: Sequence[Any]) -> list[Value]:
    """The tensors that carry `values`, of the same kinds as `kinds`, through control flow."""
    tensors = []
    for value, kind in zip(values, kinds, strict=True):
        if isinstance(value, Listed | Ragged) and isinstance(kind, Listed | Ragged):
            tensors += _ragged(b, value, kind).tensors
        elif isinstance(value, Value) and isinstance(kind, Value):
            tensors.append(value)
        else:
            raise UnsupportedError("only tensors and sequences can pass through control flow")
    return tensors


def from_tensors(tensors: Sequence[Value], kinds: Sequence[Any]) -> list[Any]:
    given = iter(tensors)
    return [
        next(given) if isinstance(k, Value) else Ragged(next(given), next(given)) for k in kinds
    ]


def _place(b: Builder, position: Value, length: Dim, extra: int = 0) -> Dim:
    """`position`, counted from the start. With `extra` it may lie just past the end."""
    position = b.to(b.single(position), np.int64)
    b.check(
        b.within(position, -length, length - 1 + extra),
        message="a position is outside its sequence",
    )
    return b.size(b.select(b.less(position, 0), b.add(position, length), position))


def _offset(b: Builder, sequence: Ragged, place: Dim) -> Dim:
    """How many elements the items before `place` have."""
    sizes = b.reduce_prod(sequence.shapes, axes=[1])
    earlier = b.less(b.arange(_length(sequence)), place)
    return b.size(b.reduce_sum(b.select(earlier, sizes, 0), axes=[0]))


def _spliced(b: Builder, x: Value, start: Dim, stop: Dim, *new: Value) -> Value:
    return b.concat(b.narrow(x, 0, 0, start), *new, b.narrow(x, 0, stop, x.shape[0] - stop), axis=0)


def _index(b: Builder, sequence: Listed | Ragged, position: Value, extra: int = 0) -> int | None:
    """The position in a list, if it is known."""
    known = b.integers(position)
    if known is None or isinstance(sequence, Ragged):
        return None
    length = len(sequence.items)
    require(-length <= known[0] < length + extra, f"position {known[0]} is outside {length} items")
    return known[0] + length * (known[0] < 0)


@lowers("SequenceParts", domain=INTERNAL, any_input=True)
def parts(b: Builder, sequence: Any) -> list[Value]:
    return as_tensors(b, [sequence], [sequence])


@lowers("SequenceEmpty")
def empty(b: Builder, *, dtype: int = 1) -> Listed:
    return Listed((), dtype_of(dtype))


@lowers("SequenceConstruct")
def construct(b: Builder, *items: Value) -> Listed:
    return Listed(items, items[0].dtype)


@lowers("SequenceLength", any_input=True)
def length_of(b: Builder, sequence: Listed | Ragged) -> Value:
    return b.scalar(_length(sequence), np.int64)


@lowers("SequenceAt", any_input=True)
def item_at(b: Builder, sequence: Listed | Ragged, position: Value) -> Value:
    if isinstance(sequence, Listed) and (index := _index(b, sequence, position)) is not None:
        return sequence.items[index]
    ragged = _ragged(b, sequence)
    if ragged.rows is not None:
        return b.gather(ragged.rows, b.single(position), axis=0)
    place = _place(b, position, _length(ragged))
    shape = b.dims(b.gather(ragged.shapes, place, axis=0), 0)
    return b.shaped(b.narrow(ragged.elements, 0, _offset(b, ragged, place), product(shape)), *shape)


@lowers("SequenceInsert", any_input=True)
def insert(
    b: Builder, sequence: Listed | Ragged, item: Value, position: Value | None = None
) -> Listed | Ragged:
    if isinstance(sequence, Listed):
        index = len(sequence.items) if position is None else _index(b, sequence, position, 1)
        if index is not None:
            return Listed((*sequence.items[:index], item, *sequence.items[index:]), item.dtype)
    single = construct(b, item)
    old, new = _ragged(b, sequence, single), _ragged(b, single)
    if _rank(old) != _rank(new):
        raise UnsupportedError(_MIXED_RANKS)
    if position is None:
        return Ragged(
            b.concat(old.elements, new.elements, axis=0), b.concat(old.shapes, new.shapes, axis=0)
        )
    place = _place(b, position, _length(old), 1)
    offset = _offset(b, old, place)
    return Ragged(
        _spliced(b, old.elements, offset, offset, new.elements),
        _spliced(b, old.shapes, place, place, new.shapes),
    )


@lowers("SequenceErase", any_input=True)
def erase(b: Builder, sequence: Listed | Ragged, position: Value | None = None) -> Listed | Ragged:
    position = position or b.constant(-1)
    if isinstance(sequence, Listed) and (index := _index(b, sequence, position)) is not None:
        return Listed(sequence.items[:index] + sequence.items[index + 1 :], sequence.dtype)
    old = _ragged(b, sequence)
    place = _place(b, position, _length(old))
    start, stop = (_offset(b, old, place + i) for i in range(2))
    return Ragged(_spliced(b, old.elements, start, stop), _spliced(b, old.shapes, place, place + 1))


@lowers("SplitToSequence")
def split_to_sequence(
    b: Builder, x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> Listed | Ragged:
    axis = normalize_axis(axis, x.rank)
    size = x.shape[axis]
    if split is None or b.integers(b.fillers.get(split, split)) == [1]:
        rows = b.move_axis(b.unsqueeze(x, axis + 1) if keepdims or split else x, axis, 0)
        if not isinstance(size, Expr):
            limits.ENTRIES.check(size, "its result")
            return Listed(tuple(b.pick(rows, 0, i) for i in range(size)), x.dtype)
        shapes = b.broadcast(b.shape_tensor(rows.shape[1:]), shape=(size, rows.rank - 1))
        return Ragged(b.shaped(rows, product(x.shape)), shapes, rows)
    sizes = b.to(split, np.int64)
    if not split.rank:
        part = b.size(split, 1)
        sizes = b.minimum(b.sub(size, b.mul(b.arange((size + part - 1) // part), part)), part)
    if not isinstance(sizes.shape[0], Expr):
        return Listed(tuple(cut(b, x, axis, [*b.dims(sizes, 0)])), x.dtype)

    def append(index: Value, start: Value, *pair: Value) -> list[Value]:
        count = b.gather(sizes, index, axis=0)
        longer = insert(b, Ragged(*pair), b.narrow(x, axis, b.size(start), b.size(count)))
        return [b.add(index, 1), b.add(start, count), *_ragged(b, longer).tensors]

    zero, nothing = b.constant(0, np.int64), _ragged(b, Listed((), x.dtype), construct(b, x))
    start = [zero, zero, *nothing.tensors]
    return Ragged(*b.while_loop(lambda i, *_: b.less(i, sizes.shape[0]), append, start)[2:])


@lowers("ConcatFromSequence", any_input=True)
def join(b: Builder, sequence: Listed | Ragged, *, axis: int, new_axis: int = 0) -> Value:
    if isinstance(sequence, Listed):
        return b.stack(sequence.items, axis) if new_axis else b.concat(*sequence.items, axis=axis)
    first = item_at(b, sequence, b.constant(0))
    if new_axis:
        return b.move_axis(b.shaped(sequence.elements, _length(sequence), *first.shape), 0, axis)
    if normalize_axis(axis, first.rank) == 0:
        total = b.size(b.reduce_sum(b.pick(sequence.shapes, 1, 0), axes=[0]))
        return b.shaped(sequence.elements, total, *first.shape[1:])
    _, joined = b.while_loop(
        lambda i, _: b.less(i, _length(sequence)),
        lambda i, joined: [b.add(i, 1), b.concat(joined, item_at(b, sequence, i), axis=axis)],
        [b.constant(1, np.int64), first],
    )
    return joined


@lowers("SequenceMap", any_input=True)
def map_items(b: Builder, *inputs: Any, body: Body) -> list[Listed]:
    if any(isinstance(x, Ragged) for x in inputs) or not inputs[0].items:
        raise UnsupportedError("its sequences must have a known length other than 0")
    rounds = [
        body.lower(*(x.items[i] if isinstance(x, Listed) else x for x in inputs))
        for i in range(len(inputs[0].items))
    ]
    return [construct(b, *items) for items in zip(*rounds, strict=True)]


@lowers("Optional", any_input=True)
def optional(b: Builder, element: Any = None, *, type: Any = None) -> tuple[Any]:
    return (element,)


@lowers("OptionalHasElement", any_input=True)
def has_element(b: Builder, element: Any = None) -> Value:
    return b.constant(element is not None)


@lowers("OptionalGetElement", any_input=True)
def get_element(b: Builder, element: Any) -> tuple[Any]:
    return (element,)
