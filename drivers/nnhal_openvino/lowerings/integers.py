"""Division and shifts. OpenVINO divides integers in float32, and only adds and multiplies them."""

import numpy as np

from nnhal import ops
from nnhal.driver import Node
from nnhal_openvino.emitter import Emitter, Tensor
from nnhal_openvino.lowerings.elementwise import elementwise, ordered_like
from nnhal_openvino.lowerings.remainder import float_remainder

# Less than 1 by more than the rounding errors of a quotient in float32.
_SHORT = 1 - 2.0**-20


def _sign(emit: Emitter, x: Tensor) -> Tensor:
    one, minus_one = (emit.constant(n, np.int32) for n in (1, -1))
    return emit.op.maximum(emit.op.minimum(x, one), minus_one)


def _quotient(emit: Emitter, x: Tensor, y: Tensor) -> Tensor:
    """Two estimates that fall short, so that nothing overflows, leave at most one `y` in `x`."""
    op, zero = emit.op, emit.constant(0, np.int32)
    factor = op.divide(emit.real(_SHORT), emit.cast(y, np.float32))
    quotient, rest = zero, x
    for _ in range(2):
        estimate = emit.cast(op.multiply(emit.cast(rest, np.float32), factor), np.int32)
        quotient, rest = op.add(quotient, estimate), op.subtract(rest, op.multiply(estimate, y))
    # The least integer has no absolute value, but all have a negative one.
    rest_low, y_low = (op.minimum(z, op.subtract(zero, z)) for z in (rest, y))
    smaller = op.maximum(ordered_like(emit, rest_low, y_low, np.int32), zero)
    last = op.subtract(emit.constant(1, np.int32), smaller)
    return op.add(quotient, op.multiply(last, op.multiply(_sign(emit, rest), _sign(emit, y))))


@elementwise(ops.Div, ops.Rem)
def divide(emit: Emitter, op: ops.Div | ops.Rem, node: Node, x: Tensor, y: Tensor) -> Tensor:
    if node.output.dtype.kind == "f":
        return emit.op.divide(x, y) if isinstance(op, ops.Div) else float_remainder(emit, x, y)
    x, y = (emit.cast(z, np.int32) for z in (x, y))
    result = _quotient(emit, x, y)
    if isinstance(op, ops.Rem):
        result = emit.op.subtract(x, emit.op.multiply(result, y))
    return emit.cast(result, node.output.dtype)


@elementwise(ops.ShiftLeft, ops.ShiftRight)
def shift(emit: Emitter, op: ops.Operator, node: Node, x: Tensor, count: Tensor) -> Tensor:
    """OpenVINO leaves counts outside the width undefined."""
    x, count = (emit.cast(z, np.int32) for z in (x, count))
    zero, one, most = (emit.constant(n, np.int32) for n in (0, 1, 31))
    inside = emit.op.minimum(emit.op.maximum(count, zero), most)
    outside = _sign(emit, emit.op.subtract(count, inside))
    outside = emit.op.multiply(outside, outside)
    if isinstance(op, ops.ShiftLeft):
        kept = emit.op.multiply(x, emit.op.subtract(one, outside))
        return emit.cast(emit.op.bitwise_left_shift(kept, inside), node.output.dtype)
    count = emit.op.maximum(inside, emit.op.multiply(outside, most))
    return emit.cast(emit.op.bitwise_right_shift(x, count), node.output.dtype)
