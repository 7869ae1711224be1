"""Casts and quantization."""

import numpy as np

from nnhal import UnsupportedError, ops
from nnhal.driver import Node
from nnhal_openvino.emitter import Emitter, Tensor, lowers
from nnhal_openvino.lowerings.elementwise import elementwise


@elementwise(ops.Cast)
def cast(emit: Emitter, op: ops.Cast, node: Node, x: Tensor) -> Tensor:
    source, target = node.inputs[0].dtype, op.dtype
    if target.kind == "b":
        return emit.op.not_equal(emit.cast(x, np.float32), emit.real(0))
    if target == np.float32 or np.can_cast(source, target):
        return emit.cast(x, target)
    if source == np.int64 and target == np.int32:
        return emit.cast(x, target)
    if target == np.float16:
        # Only an output comes here, and is rounded as it is copied out.
        return x
    raise UnsupportedError(
        f"OpenVINO saturates where a cast from {source} to {target} must wrap around"
    )


@lowers(ops.Quantize, ops.Dequantize)
def retype(emit: Emitter, op: ops.Operator, node: Node) -> Tensor:
    (x,), y = node.inputs, node.output
    if np.int32 in (x.dtype, y.dtype):
        raise UnsupportedError("the steps of quantized int32 are too fine for float32")
    result = emit.plain(x)
    if x.quantization:
        scales, zero_points = x.quantization.aligned(x.rank)
        # In floats, OpenVINO would scale both terms first, and lose their difference.
        steps = emit.op.subtract(emit.cast(result, np.int32), emit.constant(zero_points, np.int32))
        result = emit.op.multiply(emit.cast(steps, np.float32), emit.real(scales))
    if y.quantization:
        scales, zero_points = map(emit.real, y.quantization.aligned(y.rank))
        known = emit.op.select(emit.op.is_nan(result), emit.real(0), result)
        steps = emit.op.round(emit.op.divide(known, scales))
        limits = np.iinfo(y.dtype)
        result = emit.op.clamp(emit.op.add(steps, zero_points), limits.min, limits.max)
    return emit.cast(result, y.dtype)
