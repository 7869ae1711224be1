"""Reductions, running sums and ordering."""

import math

from nnhal import ops
from nnhal.driver import Dim, Node, Value, formula
from nnhal_openvino.emitter import Emitter, Tensor, lowers
from nnhal_openvino.lowerings.indexing import take_along
from nnhal_openvino.lowerings.movement import Layout

_OF_BOOLEANS = {"reduce_max": "reduce_logical_or", "reduce_min": "reduce_logical_and"}
# Over several axes OpenVINO keeps one running sum, whose error grows with its length.
_LONGEST_RUNNING_SUM = 64
_INFINITIES = {"reduce_max": -math.inf, "reduce_min": math.inf}


def _at_most(size: Dim) -> float:
    return size if isinstance(size, int) else math.inf


@lowers(ops.ReduceSum, ops.ReduceProd, ops.ReduceMax, ops.ReduceMin, ops.ReduceMean)
def reduce(emit: Emitter, op: ops.ReduceSum, node: Node) -> Tensor:
    (x,) = node.inputs
    if not op.axes:
        return emit.plain(x)
    if x.dtype.kind == "i":
        return formula(node)
    function = getattr(emit.op, _OF_BOOLEANS[op.method] if x.dtype == bool else op.method)
    layout = Layout(emit, [x])
    axes = sorted(map(layout.axis, op.axes))
    sizes = {layout.axis(axis): _at_most(x.shape[axis]) for axis in op.axes}
    sums = isinstance(op, ops.ReduceSum | ops.ReduceMean)
    if sums and len(axes) > 1 and math.prod(sizes.values()) > _LONGEST_RUNNING_SUM:
        longest = max(axes, key=sizes.__getitem__)
        # The negations are exact, and keep OpenVINO from merging the two steps again.
        first = emit.op.negative(function(layout.of(x), emit.ints([longest]), True))
        result = emit.op.negative(function(first, emit.ints(axes), True))
    else:
        result = function(layout.of(x), emit.ints(axes), True)
    if x.dtype.kind == "f" and op.method in _INFINITIES:
        # OpenVINO starts from the least or the greatest finite number, which beats an infinity.
        infinity = emit.real(_INFINITIES[op.method])
        others = emit.op.not_equal(layout.of(x), infinity)
        found = emit.op.reduce_logical_or(others, emit.ints(axes), True)
        result = emit.op.select(found, result, infinity)
    if op.keep_dims:
        return layout.result(result)
    # Without kept axes, the CPU applies a following vector along the wrong axis.
    result = emit.op.squeeze(result, emit.ints(axes))
    kept = [layout.axis(axis) for axis in range(x.rank) if axis not in op.axes]
    return emit.transpose(result, [sorted(kept).index(axis) for axis in kept])


@lowers(ops.Cumulative)
def cumulative(emit: Emitter, op: ops.Cumulative, node: Node) -> Tensor:
    if op.combine != "add":
        return formula(node)
    return emit.op.cum_sum(emit.plain(node.inputs[0]), emit.ints(op.axis))


def _leading(emit: Emitter, keys: Tensor, count: Dim, axis: int, largest: bool) -> list[Tensor]:
    """The first `count` keys in order, and their indices."""
    mode = "max" if largest else "min"
    top = emit.op.topk(keys, emit.number(count, "int64"), axis, mode, "value", "i64", stable=True)
    return [top.output(0), top.output(1)]


def _keys(emit: Emitter, x: Value) -> Tensor:
    """NaN has no place in the order that OpenVINO sorts by, and counts as infinity."""
    keys = emit.plain(x)
    if x.dtype.kind != "f":
        return keys
    return emit.op.select(emit.op.is_nan(keys), emit.real(math.inf), keys)


@lowers(ops.ArgMax, ops.ArgMin)
def arg_extreme(emit: Emitter, op: ops.ArgMax | ops.ArgMin, node: Node) -> Tensor:
    _, index = _leading(emit, _keys(emit, *node.inputs), 1, op.axis, isinstance(op, ops.ArgMax))
    return emit.reshape(index, node.output.shape)


@lowers(ops.TopK)
def top_k(emit: Emitter, op: ops.TopK, node: Node) -> Tensor:
    (x,) = node.inputs
    keys = _keys(emit, x)
    values, indices = _leading(emit, keys, op.k, op.axis, op.largest)
    if x.dtype.kind == "f":
        # A second pass tells NaN from infinity.
        infinity = emit.real(math.inf)
        flags = emit.op.is_nan(emit.plain(x)), emit.op.equal(keys, infinity)
        ranks = emit.op.add(*(emit.cast(flag, "float32") for flag in flags))
        _, apart = _leading(emit, ranks, op.k, op.axis, op.largest)
        indices = emit.op.select(emit.op.equal(values, infinity), apart, indices)
    positions = emit.cast(indices, "int32")
    return [take_along(emit, x, positions, node.output, op.axis), indices]
