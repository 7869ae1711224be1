"""The exact remainder of floats. OpenVINO's own rounds the quotient, and is lost past 2²⁴."""

import math

import numpy as np

from nnhal_openvino.emitter import Emitter, Tensor
from nnhal_openvino.library import runtime

# They add up to the widest gap between the exponents of two normal numbers, or more.
_DOUBLINGS = (64, 64, 64, 32, 16, 8, 4, 2, 1)


def float_remainder(emit: Emitter, x: Tensor, y: Tensor) -> Tensor:
    """Long division: each step takes off the divisor times a power of two, which is exact."""
    op, real = emit.op, emit.real
    rest, divisor = op.absolute(x), op.absolute(y)
    defined = op.logical_and(op.less(rest, real(math.inf)), op.less(real(0), divisor))
    defined = op.logical_and(defined, op.logical_not(op.logical_or(op.is_nan(x), op.is_nan(y))))
    rest, divisor = op.select(defined, rest, real(0)), op.select(defined, divisor, real(1))
    multiple = divisor
    for count in _DOUBLINGS:
        larger = op.multiply(multiple, real(2.0**count))
        multiple = op.select(op.less_equal(larger, rest), larger, multiple)
    rest = _reduced(emit, rest, multiple, divisor)
    signed = op.select(op.less(x, real(0)), op.negative(rest), rest)
    return op.select(defined, signed, real(math.nan))


def _reduced(emit: Emitter, *starts: Tensor) -> Tensor:
    """A loop over a rest, a multiple and the divisor, until all rests are less than theirs."""
    op, shape = emit.op, starts[0].get_output_partial_shape(0)
    rest, multiple, divisor = parameters = [op.parameter(shape, np.float32) for _ in starts]
    less = op.select(op.less_equal(multiple, rest), op.subtract(rest, multiple), rest)
    half = op.maximum(op.multiply(multiple, emit.real(0.5)), divisor)
    unfinished = emit.reshape(op.less_equal(divisor, less), [-1])
    again = op.reduce_logical_or(unfinished, emit.ints([0]), True)
    results = [op.result(tensor) for tensor in (again, less, half)]
    loop = op.loop(emit.ints([sum(_DOUBLINGS) + 1]), emit.constant([True]))
    loop.set_function(runtime().Model(results, parameters))
    # It has no counter, and its first result says whether to go on.
    loop.set_special_body_ports([-1, 0])
    loop.set_merged_input(rest, starts[0].output(0), results[1].output(0))
    loop.set_merged_input(multiple, starts[1].output(0), results[2].output(0))
    loop.set_invariant_input(divisor, starts[2].output(0))
    last = loop.get_iter_value(results[1].output(0), -1)
    loop.validate_and_infer_types()
    return last
