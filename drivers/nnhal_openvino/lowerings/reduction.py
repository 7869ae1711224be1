"""Reductions, running sums and ordering."""

import math

from nnhal import ops
from nnhal.driver import Dim, Node, formula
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


def _leading(emit: Emitter, node: Node, count: Dim, axis: int, largest: bool) -> Tensor:
    """The indices of the first `count` elements in order."""
    keys = emit.plain(node.inputs[0])
    if node.inputs[0].dtype.kind == "f":
        # NaN has no place in the order that OpenVINO sorts by.
        keys = emit.op.select(emit.op.is_nan(keys), emit.real(math.inf), keys)
    mode = "max" if largest else "min"
    return emit.op.topk(
        keys, emit.number(count, "int64"), axis, mode, "value", "i64", stable=True
    ).output(1)


@lowers(ops.ArgMax, ops.ArgMin)
def arg_extreme(emit: Emitter, op: ops.ArgMax | ops.ArgMin, node: Node) -> Tensor:
    index = _leading(emit, node, 1, op.axis, isinstance(op, ops.ArgMax))
    return emit.reshape(index, node.output.shape)


@lowers(ops.TopK)
def top_k(emit: Emitter, op: ops.TopK, node: Node) -> Tensor:
    indices = _leading(emit, node, op.k, op.axis, op.largest)
    positions = emit.cast(indices, "int32")
    return [take_along(emit, node.inputs[0], positions, node.output, op.axis), indices]
