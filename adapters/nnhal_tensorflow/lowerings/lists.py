"""The lists behind `tf.TensorArray`. An item that was never written reads as zeros."""

from collections.abc import Sequence

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim, DType, differ, maximum
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.graph.operands import TensorList
from nnhal_tensorflow.graph.protos import numpy_dtype
from nnhal_tensorflow.lowerings.registry import lowers

_LISTS = (TensorList,)


def _blank(b: GraphBuilder, length: Dim, dtype: DType) -> TensorList:
    return TensorList(b.full([length, 0], 0, dtype), blank=True)


def items_of(b: GraphBuilder, items: TensorList, shape: Sequence[Dim]) -> Value:
    """The stacked items of a list that is to hold ones of `shape`."""
    if items.blank:
        return b.full([items.length, *shape], 0, items.items.dtype)
    held = items.items.shape[1:]
    if len(held) != len(shape) or any(map(differ, held, shape)):
        raise UnsupportedError(f"a list's items differ in shape: {list(held)} and {list(shape)}")
    return items.items


def _readable(b: GraphBuilder, items: TensorList, item_shape: Value) -> Value:
    if not items.blank:
        return items.items
    shape = b.dims(item_shape, min=0)
    if item_shape.rank == 0 or -1 in shape:
        raise UnsupportedError("a list is read before the shape of its items is known")
    return items_of(b, items, shape)


def _resized(b: GraphBuilder, items: Value, length: Dim) -> Value:
    grown = b.pad_axis(items, 0, 0, length - items.shape[0])
    return b.as_shape(grown, [length, *items.shape[1:]])


@lowers("TensorListReserve")
def reserve(b: GraphBuilder, shape: Value, length: Value, *, element_dtype: int) -> TensorList:
    return _blank(b, b.dims(length, min=0)[0], numpy_dtype(element_dtype))


@lowers("EmptyTensorList")
def empty(b: GraphBuilder, shape: Value, limit: Value, *, element_dtype: int) -> TensorList:
    return _blank(b, 0, numpy_dtype(element_dtype))


@lowers("TensorListFromTensor")
def from_tensor(b: GraphBuilder, x: Value, shape: Value) -> TensorList:
    return TensorList(x)


@lowers("TensorListLength", takes=_LISTS)
def length(b: GraphBuilder, items: TensorList) -> Value:
    return b.scalar(items.length, "int32")


@lowers("TensorListElementShape", takes=_LISTS)
def item_shape(b: GraphBuilder, items: TensorList) -> Value:
    if items.blank:
        raise UnsupportedError("the shape of a list's items is not known yet")
    return b.shape_tensor(items.items.shape[1:])


@lowers("TensorListStack", takes=_LISTS, ignores=["num_elements"])
def stack(b: GraphBuilder, items: TensorList, shape: Value) -> Value:
    return _readable(b, items, shape)


@lowers("TensorListGetItem", "TensorListGather", takes=_LISTS)
def get(b: GraphBuilder, items: TensorList, index: Value, shape: Value) -> Value:
    return b.gather(_readable(b, items, shape), index, axis=0, wrap_negative=False)


@lowers("TensorListConcatV2", takes=_LISTS)
def concat(b: GraphBuilder, items: TensorList, shape: Value, lengths: Value) -> list[Value]:
    stacked = _readable(b, items, shape)
    count, rows, *rest = stacked.shape
    joined = b.reshape(stacked, shape=[count * rows, *rest])
    return [joined, b.broadcast(b.scalar(rows, "int64"), shape=[count])]


def _write(b: GraphBuilder, stacked: Value, indices: Value, new: Value, grow: bool) -> TensorList:
    if grow:
        last = b.maximum(b.reduce_max(indices, axes=range(indices.rank)), -1)
        stacked = _resized(b, stacked, maximum(stacked.shape[0], b.dims(last, min=-1)[0] + 1))
    return TensorList(b.scatter_nd(stacked, b.unsqueeze(indices, -1), new, wrap_negative=False))


@lowers("TensorListSetItem", takes=_LISTS)
def set_item(
    b: GraphBuilder,
    items: TensorList,
    index: Value,
    item: Value,
    *,
    resize_if_index_out_of_bounds: bool = False,
) -> TensorList:
    return _write(b, items_of(b, items, item.shape), index, item, resize_if_index_out_of_bounds)


@lowers("TensorListScatterIntoExistingList", takes=_LISTS)
def scatter(b: GraphBuilder, items: TensorList, x: Value, indices: Value) -> TensorList:
    return _write(b, items_of(b, items, x.shape[1:]), indices, x, grow=True)


@lowers("TensorListScatterV2")
def scatter_into_new(
    b: GraphBuilder, x: Value, indices: Value, shape: Value, length: Value
) -> TensorList:
    return scatter(b, _blank(b, maximum(b.dims(length)[0], 0), x.dtype), x, indices)


@lowers("TensorListResize", takes=_LISTS)
def resize(b: GraphBuilder, items: TensorList, length: Value) -> TensorList:
    return TensorList(_resized(b, items.items, b.dims(length, min=0)[0]), items.blank)


@lowers("TensorListPushBack", takes=_LISTS)
def push(b: GraphBuilder, items: TensorList, item: Value) -> TensorList:
    return TensorList(b.concat(items_of(b, items, item.shape), b.unsqueeze(item, 0), axis=0))


@lowers("TensorListPopBack", takes=_LISTS)
def pop(b: GraphBuilder, items: TensorList, shape: Value) -> tuple[TensorList, Value]:
    stacked, last = _readable(b, items, shape), items.length - 1
    return TensorList(b.narrow(stacked, 0, 0, last)), b.squeeze(b.narrow(stacked, 0, last, 1), 0)
