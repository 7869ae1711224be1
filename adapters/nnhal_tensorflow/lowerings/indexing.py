"""Gathering, scattering and segments. An index is never negative, but where a segment drops it."""

from collections.abc import Callable
from functools import partial

from nnhal import Value
from nnhal.adapter import lowerings as shared
from nnhal.adapter import product
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.lowerings.registry import lowers


@lowers("GatherV2", "Gather", ignores=["validate_indices"])
def gather(
    b: GraphBuilder, x: Value, indices: Value, axis: Value | None = None, *, batch_dims: int = 0
) -> Value:
    along = 0 if axis is None else shared.number(b, axis, "axis")
    return shared.gather(b, x, indices, axis=along, batch_dims=batch_dims)


def _scatter(combine: shared.Combine) -> Callable[..., Value]:
    return lambda b, x, indices, updates: shared.scatter(b, x, indices, updates, combine)


@lowers("TensorScatterSub")
def scatter_sub(b: GraphBuilder, x: Value, indices: Value, updates: Value) -> Value:
    return shared.scatter(b, x, indices, b.neg(updates), "add")


lowers("TensorScatterUpdate")(_scatter("replace"))
lowers("TensorScatterAdd")(_scatter("add"))
lowers("TensorScatterMax")(_scatter("max"))
lowers("TensorScatterMin")(_scatter("min"))
lowers("GatherNd")(shared.gather_nd)
lowers("ScatterNd")(shared.scatter_into_zeros)
lowers("SparseToDense", ignores=["validate_indices"])(shared.sparse_to_dense)
lowers("ReverseSequence")(shared.reverse_sequence)

_SEGMENTS: dict[str, shared.Combine] = {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}
for _name, _combine in _SEGMENTS.items():
    lowers(f"UnsortedSegment{_name}")(partial(shared.unsorted_segments, _combine))
    lowers(f"Segment{_name}")(partial(shared.sorted_segments, _combine))
lowers("SegmentMean")(partial(shared.sorted_segments, "mean"))


@lowers("DenseBincount")
def bincount(
    b: GraphBuilder, x: Value, size: Value, weights: Value, *, binary_output: bool = False
) -> Value:
    (count,) = b.dims(size, min=0)
    if binary_output or product(weights.shape) == 0:
        weights = b.full(x.shape, 1, weights.dtype)
    # The last bin is a spare one, which takes the values that are too large.
    bins = b.full([*x.shape[:-1], count + 1], 0, weights.dtype)
    combine: shared.Combine = "max" if binary_output else "add"
    bins = b.scatter_elements(
        bins, b.minimum(x, count), weights, axis=-1, combine=combine, wrap_negative=False
    )
    return b.narrow(bins, -1, 0, count)


@lowers("Bincount")
def flat_bincount(b: GraphBuilder, x: Value, size: Value, weights: Value) -> Value:
    return bincount(b, b.reshape(x, shape=[-1]), size, b.reshape(weights, shape=[-1]))


def _count_before(b: GraphBuilder, before: Value) -> Value:
    return b.reduce_sum(b.cast(before, dtype="int32"), axes=[-1])


@lowers("LowerBound")
def lower_bound(b: GraphBuilder, ordered: Value, x: Value) -> Value:
    return _count_before(b, b.less(b.unsqueeze(ordered, 1), b.unsqueeze(x, 2)))


@lowers("UpperBound")
def upper_bound(b: GraphBuilder, ordered: Value, x: Value) -> Value:
    return _count_before(b, b.less_equal(b.unsqueeze(ordered, 1), b.unsqueeze(x, 2)))
