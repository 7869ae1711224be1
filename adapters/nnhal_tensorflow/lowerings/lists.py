"""The lists behind `tf.TensorArray`. An item that was never written reads as zeros.

TensorFlow 1 changes an array through its handle, and orders the changes by passing a number on, the
flow. Here the list itself travels in that number's place.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from nnhal import UnsupportedError, Value, ops
from nnhal.adapter import Dim, DType, differ, maximum
from nnhal.adapter import lowerings as shared
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.graph.operands import ArrayHandle, TensorList
from nnhal_tensorflow.graph.protos import numpy_dtype
from nnhal_tensorflow.lowerings.registry import lowers

# The shape of a list's items, with None along the axes where they may differ.
Layout: TypeAlias = Sequence["Dim | None"]
_Declared: TypeAlias = tuple[int | None, ...] | None
_LISTS, _ARRAYS = (TensorList,), (TensorList, ArrayHandle)


def _blank(b: GraphBuilder, length: Dim, dtype: DType) -> TensorList:
    return TensorList(b.full([length, 0], 0, dtype), blank=True)


def _item_shape(b: GraphBuilder, items: Value, axis: int = 1) -> Value:
    return b.to(b.shape_tensor(items.shape[axis:]), "int32")


def _require_rank(items: TensorList, shape: Layout) -> None:
    if len(shape) != items.items.rank - 1:
        raise UnsupportedError(
            f"a list's items have the ranks {items.items.rank - 1} and {len(shape)}"
        )


def laid_out(b: GraphBuilder, items: TensorList, layout: Layout) -> TensorList:
    """The list, ready to hold items of this layout."""
    ragged = items.ragged | {axis for axis, size in enumerate(layout) if size is None}
    table = items.length, len(layout)
    if items.blank:
        shape = [items.length, *(0 if size is None else size for size in layout)]
        sizes = b.full(table, -1, "int32") if ragged else None
        return TensorList(b.full(shape, 0, items.items.dtype), False, ragged, sizes)
    _require_rank(items, layout)
    if ragged and not items.sizes:
        items = replace(items, sizes=b.broadcast(_item_shape(b, items.items), shape=table))
    return replace(items, ragged=ragged)


def _holding(b: GraphBuilder, items: TensorList, shape: Sequence[Dim]) -> TensorList:
    """The list with room for an item of `shape`."""
    if items.blank:
        return laid_out(b, items, shape)
    _require_rank(items, shape)
    # Two sizes that the inputs alone decide are taken to be equal, which a run checks.
    layout = [
        None if held != size and (differ(held, size) or b.is_from_data(held, size)) else held
        for held, size in zip(items.items.shape[1:], shape, strict=True)
    ]
    items = laid_out(b, items, layout)
    room = {axis + 1: maximum(items.items.shape[axis + 1], shape[axis]) for axis in items.ragged}
    return replace(items, items=_resized(b, items.items, room))


def _resized(b: GraphBuilder, x: Value, sizes: dict[int, Dim], fill: int = 0) -> Value:
    for axis, size in sorted(sizes.items()):
        if size != x.shape[axis]:
            shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
            x = b.as_shape(b.pad_axis(x, axis, 0, size - x.shape[axis], fill), shape)
    return x


def _with_length(b: GraphBuilder, items: TensorList, length: Dim) -> TensorList:
    sizes = items.sizes and _resized(b, items.sizes, {0: length}, -1)
    return replace(items, items=_resized(b, items.items, {0: length}), sizes=sizes)


def _is_every_index(b: GraphBuilder, indices: Value, length: Dim) -> bool:
    if indices.shape != (length,):
        return False
    (counted,) = b.operands(indices, ops.Cast) or (indices,)
    known = b.known(indices)
    in_order = known is not None and known.tolist() == [*range(known.size)]
    return in_order or b.made_by(counted, ops.Iota) is not None


def _write(
    b: GraphBuilder, items: TensorList, indices: Value, new: Value, grow: bool
) -> TensorList:
    if _is_every_index(b, indices, items.length):
        return TensorList(b.as_shape(new, (items.length, *new.shape[1:])))
    items = _holding(b, items, new.shape[indices.rank :])
    if grow:
        items = _with_length(b, items, maximum(items.length, shared.count_for(b, indices)))
    places, sizes = b.unsqueeze(indices, -1), items.sizes
    if sizes:
        own = b.broadcast(_item_shape(b, new, indices.rank), shape=[*indices.shape, sizes.shape[1]])
        sizes = shared.scatter(b, sizes, places, own, "replace")
    new = _resized(b, new, {indices.rank + i: items.items.shape[1 + i] for i in items.ragged})
    return replace(items, items=shared.scatter(b, items.items, places, new, "replace"), sizes=sizes)


def _readable(b: GraphBuilder, items: TensorList, shape: Value | _Declared) -> TensorList:
    if not items.blank:
        return items
    sizes = (b.dims(shape, min=0) if shape.rank else None) if isinstance(shape, Value) else shape
    if sizes is None or -1 in sizes or None in sizes:
        raise UnsupportedError("a list is read before the shape of its items is known")
    return laid_out(b, items, sizes)


def _sizes_along(b: GraphBuilder, items: TensorList, axis: int) -> Value:
    assert items.sizes
    sizes = b.pick(items.sizes, 1, axis)
    return b.select(b.less(sizes, 0), items.items.shape[1 + axis], sizes)


def _stacked(b: GraphBuilder, items: TensorList, but: int | None = None) -> Value:
    """The items without their padding. They must agree in their sizes, `but` along one axis."""
    x = items.items
    for axis in sorted(items.ragged - {but}):
        sizes = _sizes_along(b, items, axis)
        size = b.maximum(b.reduce_max(sizes, axes=[0]), 0)
        if items.length != 1:
            b.check(b.equal(sizes, size), message="the items of a list differ in shape")
        x = b.narrow(x, 1 + axis, 0, b.dims(size, min=0)[0])
    return x


def _read(b: GraphBuilder, items: TensorList, indices: Value) -> Value:
    if _is_every_index(b, indices, items.length):
        return _stacked(b, items)
    if not items.sizes:
        return b.gather(items.items, indices, axis=0, wrap_negative=False)
    listed = b.reshape(indices, shape=[-1])
    rows, sizes = (
        b.gather(x, listed, axis=0, wrap_negative=False) for x in (items.items, items.sizes)
    )
    x = _stacked(b, replace(items, items=rows, sizes=sizes))
    return b.as_shape(x, (*indices.shape, *x.shape[1:]))


def _joined(b: GraphBuilder, items: TensorList) -> list[Value]:
    """The items end to end, and the length of each."""
    x = _stacked(b, items, but=0)
    count, rows, *rest = x.shape
    if 0 not in items.ragged:
        joined = b.reshape(x, shape=[count * rows, *rest])
        return [joined, b.broadcast(b.scalar(rows, "int64"), shape=[count])]
    lengths = _sizes_along(b, items, 0)
    filled = b.less(b.arange(rows, "int32"), b.unsqueeze(lengths, 1))
    return [b.gather_nd(x, shared.where(b, filled)), lengths]


def _split(b: GraphBuilder, x: Value, lengths: Value) -> TensorList:
    lengths = b.to(lengths, "int32")
    fits = b.equal(b.reduce_sum(lengths, axes=[0]), x.shape[0])
    b.check(b.bitwise_and(fits, b.less_equal(0, lengths)), message="a list's lengths do not add up")
    (longest,) = b.dims(b.maximum(b.reduce_max(lengths, axes=[0]), 0), min=0)
    starts = b.unsqueeze(b.sub(b.cumulative(lengths, axis=0), lengths), 1)
    places = b.minimum(b.add(starts, b.arange(longest, "int32")), x.shape[0] - 1)
    first = np.arange(x.rank) == 0
    sizes = b.select(first, b.unsqueeze(lengths, 1), _item_shape(b, x, 0))
    return TensorList(b.gather(x, places, axis=0), False, frozenset({0}), sizes)


@lowers("TensorListReserve")
def reserve(b: GraphBuilder, shape: Value, length: Value, *, element_dtype: int) -> TensorList:
    return _blank(b, b.dims(length, min=0)[0], numpy_dtype(element_dtype))


@lowers("EmptyTensorList")
def empty(b: GraphBuilder, shape: Value, limit: Value, *, element_dtype: int) -> TensorList:
    return _blank(b, 0, numpy_dtype(element_dtype))


@lowers("TensorListFromTensor")
def from_tensor(b: GraphBuilder, x: Value, shape: Value) -> TensorList:
    return TensorList(x)


@lowers("TensorListSplit")
def split(b: GraphBuilder, x: Value, shape: Value, lengths: Value) -> TensorList:
    return _split(b, x, lengths)


@lowers("TensorListLength", takes=_LISTS)
def length(b: GraphBuilder, items: TensorList) -> Value:
    return b.scalar(items.length, "int32")


@lowers("TensorListElementShape", takes=_LISTS)
def item_shape(b: GraphBuilder, items: TensorList) -> Value:
    if items.blank:
        raise UnsupportedError("the shape of a list's items is not known yet")
    sizes = enumerate(items.items.shape[1:])
    return b.shape_tensor([-1 if axis in items.ragged else size for axis, size in sizes])


@lowers("TensorListStack", takes=_LISTS, ignores=["num_elements"])
def stack(b: GraphBuilder, items: TensorList, shape: Value) -> Value:
    return _stacked(b, _readable(b, items, shape))


@lowers("TensorListGetItem", "TensorListGather", takes=_LISTS)
def get(b: GraphBuilder, items: TensorList, index: Value, shape: Value) -> Value:
    return _read(b, _readable(b, items, shape), index)


@lowers("TensorListConcatV2", takes=_LISTS)
def concat(b: GraphBuilder, items: TensorList, shape: Value, lengths: Value) -> list[Value]:
    return _joined(b, _readable(b, items, shape))


@lowers("TensorListSetItem", takes=_LISTS)
def set_item(
    b: GraphBuilder,
    items: TensorList,
    index: Value,
    item: Value,
    *,
    resize_if_index_out_of_bounds: bool = False,
) -> TensorList:
    return _write(b, items, index, item, resize_if_index_out_of_bounds)


@lowers("TensorListScatterIntoExistingList", takes=_LISTS)
def scatter(b: GraphBuilder, items: TensorList, x: Value, indices: Value) -> TensorList:
    return _write(b, items, indices, x, grow=True)


@lowers("TensorListScatterV2")
def scatter_into_new(
    b: GraphBuilder, x: Value, indices: Value, shape: Value, length: Value
) -> TensorList:
    return scatter(b, _blank(b, maximum(b.dims(length)[0], 0), x.dtype), x, indices)


@lowers("TensorListResize", takes=_LISTS)
def resize(b: GraphBuilder, items: TensorList, length: Value) -> TensorList:
    return _with_length(b, items, b.dims(length, min=0)[0])


@lowers("TensorListPushBack", takes=_LISTS)
def push(b: GraphBuilder, items: TensorList, item: Value) -> TensorList:
    longer = _with_length(b, items, items.length + 1)
    return _write(b, longer, b.scalar(items.length, "int32"), item, grow=False)


@lowers("TensorListPopBack", takes=_LISTS)
def pop(b: GraphBuilder, items: TensorList, shape: Value) -> tuple[TensorList, Value]:
    items, last = _readable(b, items, shape), items.length - 1
    return _with_length(b, items, last), _read(b, items, b.scalar(last, "int32"))


@lowers(
    "TensorArrayV3", ignores=["clear_after_read", "identical_element_shapes", "tensor_array_name"]
)
def array(
    b: GraphBuilder, size: Value, *, dtype: int, element_shape: _Declared, dynamic_size: bool
) -> tuple[ArrayHandle, TensorList]:
    handle = ArrayHandle(dynamic_size, element_shape)
    return handle, _blank(b, b.dims(size, min=0)[0], numpy_dtype(dtype))


@lowers("TensorArrayWriteV3", "TensorArrayScatterV3", takes=_ARRAYS)
def write_array(
    b: GraphBuilder, handle: ArrayHandle, indices: Value, new: Value, items: TensorList
) -> TensorList:
    return _write(b, items, indices, new, handle.grows)


@lowers("TensorArraySplitV3", takes=_ARRAYS)
def split_array(
    b: GraphBuilder, handle: ArrayHandle, x: Value, lengths: Value, items: TensorList
) -> TensorList:
    return _split(b, x, lengths)


@lowers("TensorArrayReadV3", "TensorArrayGatherV3", takes=_ARRAYS)
def read_array(
    b: GraphBuilder,
    handle: ArrayHandle,
    indices: Value,
    items: TensorList,
    *,
    element_shape: _Declared = None,
) -> Value:
    shape = handle.item_shape if element_shape is None else element_shape
    return _read(b, _readable(b, items, shape), indices)


@lowers("TensorArrayConcatV3", takes=_ARRAYS, ignores=["element_shape_except0"])
def concat_array(b: GraphBuilder, handle: ArrayHandle, items: TensorList) -> list[Value]:
    return _joined(b, _readable(b, items, handle.item_shape))


@lowers("TensorArraySizeV3", takes=_ARRAYS)
def array_size(b: GraphBuilder, handle: ArrayHandle, items: TensorList) -> Value:
    return length(b, items)
