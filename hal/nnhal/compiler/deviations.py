"""Keeps an operator from a device whose declared deviations would spoil its result."""

import numpy as np

from nnhal import ops
from nnhal.compiler.selection import Selection
from nnhal.driver.access import OpenDevice
from nnhal.driver.contract import Deviation
from nnhal.driver.operands import int32_refusal
from nnhal.graph.nodes import Node
from nnhal.graph.types import is_float

# Beside the elementwise operators whose accuracy says so.
_WITH_FUNCTIONS = (
    *(ops.Softmax, ops.LogSoftmax, ops.Attention, ops.CacheAttention, ops.Lstm, ops.Gru),
    *(ops.LayerNorm, ops.RmsNorm, ops.GroupNorm, ops.BatchNorm),
)
# Sums and products keep a NaN on any hardware. These compare, and so do functions that clamp.
_COMPARING = (
    *(ops.Maximum, ops.Minimum, ops.ReduceMax, ops.ReduceMin, ops.MaxPool, ops.Sign),
    *(ops.ArgMax, ops.ArgMin, ops.TopK, ops.Clamp, ops.HardSigmoid, ops.HardSwish),
    *(ops.LeakyRelu, ops.Prelu, ops.Equal, ops.NotEqual, ops.Less, ops.LessEqual),
)
_INDEXING = (ops.Gather, ops.GatherElements, ops.GatherNd, ops.ScatterElements, ops.ScatterNd)
# Their only integers of 64 bits are positions.
_POSITIONED = (ops.BlockGather, ops.CacheWrite, ops.CacheAttention)


def spoiled(selection: Selection, device: OpenDevice, node: Node) -> str | None:
    """Why the device may not have a node that it claims. Naming it accepts all but an overflow."""
    name = device.info.name
    declared = selection.traits[name].deviations
    if Deviation.INT64_AS_INT32 in declared and (reason := int32_refusal(node)):
        return reason
    pinned = any(selection.pins.get(origin) == name for origin in node.origins)
    if not declared or name not in selection.unnamed or pinned:
        return None
    if found := declared & harmful(node, device.settings.precision == "exact"):
        listed = ", ".join(str(deviation.name).lower() for deviation in found)
        return f"it declares {listed}; name the device in `devices` to accept that"
    return None


def harmful(node: Node, exact: bool) -> Deviation:
    """Signed zeros and flushed denormals never are: they move a result by 1e-38 at most."""
    op, found = node.op, Deviation.NONE
    # An index that does not fit 32 bits is an error on any device.
    data = [x for i, x in enumerate(node.inputs) if i != 1 or not isinstance(op, _INDEXING)]
    wide = any(x.dtype in (np.int64, np.uint64) and x.data is None for x in data)
    if wide and not isinstance(op, _POSITIONED):
        found |= Deviation.INT64_AS_INT32
    dtypes = {value.dtype.name for value in node.inputs + node.outputs}
    if "float64" in dtypes or (exact and "float32" in dtypes):
        found |= Deviation.HALF_FLOATS
    if (
        not exact
        or op.moves_data
        or dtypes.isdisjoint(("bfloat16", "float16", "float32", "float64"))
    ):
        return found
    # Under `exact`, sums of float16 are made in float32.
    found |= Deviation.HALF_FLOATS
    accuracy = getattr(op, "accuracy", None) if is_float(node.output.dtype) else None
    if op.namespace or isinstance(op, _WITH_FUNCTIONS) or (accuracy and accuracy.function):
        found |= Deviation.APPROXIMATE_FUNCTIONS | Deviation.NAN_NOT_PROPAGATED
    if isinstance(op, _COMPARING) or getattr(op, "combine", None) in ("max", "min"):
        found |= Deviation.NAN_NOT_PROPAGATED
    if isinstance(op, ops.Conv) and max(op.strides) == 1 and set(node.inputs[1].shape[1:-1]) != {1}:
        found |= Deviation.WINOGRAD
    return found
