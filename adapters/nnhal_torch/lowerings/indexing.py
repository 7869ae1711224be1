"""Reading and writing at indices and masks."""

from collections.abc import Sequence
from typing import Any

from nnhal import UnsupportedError, Value
from nnhal.adapter import Operand, Shape, broadcast_shapes, is_float, product
from nnhal_torch.internals import aten
from nnhal_torch.lowerings.arithmetic import numeric
from nnhal_torch.lowerings.registry import Site, axis_of, lowers, rewrites
from nnhal_torch.translation.sizes import compare, enforce

_COMBINATIONS: dict[str | None, Any] = {
    None: "replace",
    "add": "add",
    "sum": "add",
    "mean": "add",
    "multiply": "mul",
    "prod": "mul",
    "amax": "max",
    "amin": "min",
}


@lowers(aten.embedding)
def embedding(b: Site, table: Value, indices: Value, *for_training: Any) -> Value:
    return b.gather(table, indices, axis=0, wrap_negative=False)


@rewrites(aten.embedding_renorm.default)
def embedding_renorm(table: Any, indices: Any, max_norm: float, norm_type: float) -> Any:
    """What `max_norm` does to the rows that are looked up."""
    indices = indices.reshape(-1).long()
    rows = aten.embedding(table, indices)
    norms = aten.linalg_vector_norm(rows, norm_type, [1], True)
    shortened = aten.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    return table.index_put([indices], shortened)


@lowers(aten.index_select.default)
def index_select(b: Site, x: Value, dim: int, indices: Value) -> Value:
    picked = b.gather(
        b.vector_if_scalar(x), b.vector_if_scalar(indices), axis=dim, wrap_negative=False
    )
    return picked if x.rank else b.shaped(picked, ())


@lowers(aten.gather.default)
def gather(b: Site, x: Value, dim: int, indices: Value, sparse_grad: bool) -> Value:
    if 0 in indices.shape:
        return b.filled(indices.shape, 0)
    operands = map(b.vector_if_scalar, (x, indices))
    return b.shaped(b.gather_elements(*operands, axis=dim, wrap_negative=False), indices.shape)


@lowers(aten.scatter, aten.scatter_reduce)
def scatter(
    b: Site,
    x: Value,
    dim: int,
    indices: Value,
    source: Operand,
    reduce: str | None = None,
    include_self: bool = True,
) -> Value:
    if 0 in indices.shape:
        return x
    dtype = x.dtype if reduce is None else numeric(x.dtype)
    into, indices = b.vector_if_scalar(b.typed(x, dtype)), b.vector_if_scalar(indices)
    updates = b.typed(source, dtype)
    if updates.rank and updates.shape != indices.shape:
        ones = [1] * updates.rank
        updates = b.slice(updates, starts=[0] * updates.rank, steps=ones, shape=indices.shape)

    def put(into: Value, updates: Operand, combine: Any) -> Value:
        spread = b.filled(indices.shape, updates, dtype)
        return b.scatter_elements(
            into, indices, spread, axis=dim, combine=combine, wrap_negative=False
        )

    combine = _COMBINATIONS[reduce]
    if not include_self:
        into = put(into, {"add": 0, "mul": 1}.get(combine, updates), "replace")
    result = put(into, updates, combine)
    if reduce == "mean":
        counts = b.maximum(put(b.filled(into.shape, int(include_self), dtype), 1, "add"), 1)
        result = (b.div if is_float(dtype) else b.floor_div)(result, counts)
    return b.shaped(result, x.shape)


@lowers(aten.scatter_add.default)
def scatter_add(b: Site, x: Value, dim: int, indices: Value, source: Value) -> Value:
    return scatter(b, x, dim, indices, source, "add")


@lowers(aten.index_reduce.default)
def index_reduce(
    b: Site, x: Value, dim: int, indices: Value, source: Value, reduce: str, include_self: bool
) -> Value:
    source = b.vector_if_scalar(source)
    column = b.shaped(indices, [product(indices.shape), *[1] * (x.rank - axis_of(x, dim) - 1)])
    return scatter(b, x, dim, b.expanded(column, source.shape), source, reduce, include_self)


@lowers(aten.nonzero)
def nonzero(b: Site, x: Value) -> Value:
    found = b.non_zero(b.vector_if_scalar(x), count=b.new_symbol())
    return found if x.rank else b.narrow(found, 1, 0, 0)


@rewrites(aten.masked_select)
def masked_select(x: Any, mask: Any) -> Any:
    x, mask = aten.broadcast_tensors([x, mask])
    return x.reshape(-1)[mask.reshape(-1)]


class _Selection:
    """Advanced indexing, as indexing the leading axes of `x` transposed by `perm`."""

    def __init__(self, b: Site, x: Value, indices: Sequence[Value | None]) -> None:
        by_axis: dict[int, Value] = {}
        axis = 0
        for index in indices:
            for column in self._columns(b, index, x.shape[axis:]):
                if column is not None:
                    by_axis[axis] = column
                axis += 1
        self.axes, self.columns = list(by_axis), list(by_axis.values())
        self.shape = broadcast_shapes(*(column.shape for column in self.columns))
        self.perm = [*self.axes, *(axis for axis in range(x.rank) if axis not in by_axis)]
        # The indices' own axes take the place of the indexed ones if those are adjacent.
        place = self.axes[0] if self.axes[-1] - self.axes[0] < len(self.axes) else 0
        count, kept = len(self.shape), x.rank - len(self.axes)
        rest = range(count, count + kept)
        self.result_perm = [*rest[:place], *range(count), *rest[place:]]

    @staticmethod
    def _columns(b: Site, index: Value | None, sizes: Shape) -> list[Value | None]:
        if index is None or index.dtype.name not in ("bool", "uint8"):
            return [index and b.typed(index, "int64")]
        if not index.rank:
            raise UnsupportedError("a mask must have at least one axis")
        for own, size in zip(index.shape, sizes, strict=False):
            enforce(b, compare(b, "equal", own, size), f"a mask of {own} indexes an axis of {size}")
        found = nonzero(b, index)
        return [b.squeeze(b.narrow(found, 1, axis, 1), 1) for axis in range(index.rank)]

    def rows(self, b: Site) -> Value:
        columns = [b.unsqueeze(b.expanded(column, self.shape), -1) for column in self.columns]
        return b.concat(*columns, axis=-1)


def _undone(perm: Sequence[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(b: Site, x: Value, indices: Sequence[Value | None]) -> Value:
    chosen = _Selection(b, x, indices)
    if len(chosen.axes) == 1:
        return b.gather(x, chosen.columns[0], axis=chosen.axes[0])
    return b.permuted(b.gather_nd(b.permuted(x, chosen.perm), chosen.rows(b)), chosen.result_perm)


@lowers(aten.index_put, aten._unsafe_index_put)
def index_put(
    b: Site, x: Value, indices: Sequence[Value | None], values: Operand, accumulate: bool
) -> Value:
    dtype = numeric(x.dtype) if accumulate else x.dtype
    x, updates = b.typed(x, dtype), b.typed(values, dtype)
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    axis, mask = given[0]
    if len(given) == 1 and mask.dtype == bool and product(updates.shape) == 1 and not accumulate:
        # This needs no count of the mask's elements, which only a run could tell.
        mask = b.shaped(mask, (*mask.shape, *[1] * (x.rank - axis - mask.rank)))
        return b.select(mask, b.shaped(updates, ()), x)
    chosen = _Selection(b, x, indices)
    into = b.permuted(x, chosen.perm)
    shape = (*chosen.shape, *into.shape[len(chosen.axes) :])
    updates = b.shaped(updates, updates.shape[max(updates.rank - len(shape), 0) :])
    updates = b.expanded(updates, [shape[axis] for axis in chosen.result_perm])
    updates = b.permuted(updates, _undone(chosen.result_perm))
    written = b.scatter_nd(
        into, chosen.rows(b), updates, combine="add" if accumulate else "replace"
    )
    return b.permuted(written, _undone(chosen.perm))


@rewrites(aten.masked_scatter)
def masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    x, mask = aten.broadcast_tensors([x, mask])
    taken = mask.reshape(-1).cumsum(0).reshape(mask.shape) * mask
    return aten.where(mask, aten.cat([source.new_zeros(1), source.reshape(-1)])[taken], x)


@rewrites(aten.put)
def put(x: Any, indices: Any, source: Any, accumulate: bool = False) -> Any:
    flat = x.reshape(-1).index_put([indices.reshape(-1)], source.reshape(-1), accumulate)
    return flat.reshape(x.shape)


@lowers(aten.one_hot)
def one_hot(b: Site, x: Value, classes: Any) -> Value:
    if classes == -1:
        (classes,) = b.dims(b.add(b.reduce_max(x, axes=range(x.rank)), 1), min=0)
    zeros, ones = b.filled((*x.shape, classes), 0), b.filled((*x.shape, 1), 1)
    return b.scatter_elements(zeros, b.unsqueeze(x, -1), ones, axis=-1, wrap_negative=False)


@lowers(aten.repeat_interleave.Tensor)
def repeat_interleave(b: Site, repeats: Value, output_size: Any) -> Value:
    b.check(b.less_equal(0, repeats), message="repeat_interleave got a negative count")
    ends = b.cumulative(b.typed(repeats, "int64"), axis=0)
    if output_size is None:
        (output_size,) = b.dims(b.reduce_sum(repeats, axes=[0]), min=0)
    marks = b.scatter_elements(
        b.filled([output_size + 1], 0), ends, b.filled(ends.shape, 1), axis=0, combine="add"
    )
    return b.narrow(b.cumulative(marks, axis=0), 0, 0, output_size)


@rewrites(aten.take)
def take(x: Any, indices: Any) -> Any:
    return x.reshape(-1)[indices.reshape(-1)].reshape(indices.shape)


@rewrites(aten.nonzero_static)
def nonzero_static(x: Any, *, size: Any, fill_value: int = -1) -> Any:
    found = x.nonzero()
    padded = aten.cat([found, found.new_full((size, x.ndim), fill_value)])
    return padded.index_select(0, aten.arange(size))


@rewrites(aten._embedding_bag, aten._embedding_bag_forward_only)
def embedding_bag(
    table: Any,
    indices: Any,
    offsets: Any,
    scale_gradient: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Any = None,
    include_last_offset: bool = False,
    padding_index: int = -1,
) -> Any:
    """The three results after the first serve only `backward`, and are left empty."""
    count, width = offsets.shape[0] - include_last_offset, table.shape[1]
    starts = offsets.new_zeros(indices.shape[0] + 1).index_put(
        [offsets], offsets.new_ones(()), True
    )
    bags = starts.cumsum(0)[:-1] - 1
    if padding_index >= 0:
        # Padding goes into one more bag, which is dropped.
        bags = aten.where(indices == padding_index, count, bags)
    rows = aten.embedding(table, indices)
    rows = rows if weights is None else rows * weights[:, None]
    places, reduce = bags.clamp(max=count)[:, None].expand_as(rows), ("sum", "mean", "amax")[mode]
    y = table.new_zeros(count + 1, width).scatter_reduce(
        0, places, rows, reduce, include_self=False
    )
    return y[:count], *(indices.new_zeros(0) for _ in range(3))
