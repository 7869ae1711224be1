"""Functions of int16 tensors that LiteRT reads from tables of a few hundred straight segments.

Where a function bends sharply, as a logarithm does near 0, that is thousands of steps from its true
value. A model was checked with those results, so they are tabulated here for every int16.
"""

from collections.abc import Callable

import numpy as np

from nnhal import Builder, Quantization, Value, ops
from nnhal.adapter import Array
from nnhal_tflite.file import tensors
from nnhal_tflite.lowering.fixed_point import EVERY_INT16, ONE, rescaled_numbers
from nnhal_tflite.lowering.operation import Operation

_SEGMENTS, _SEGMENT_BITS = 512, 7
_Function = Callable[[Array], Array]


def applies(op: Operation) -> bool:
    x = op.stored(0)
    grids = x.quantization, tensors.quantization_of(op.outputs[0])
    return x.dtype == op.output_dtype() == np.int16 and all(g and g.axis is None for g in grids)


def _ends(grid: Quantization | None) -> Array:
    assert grid is not None
    return np.float32(grid.scales[0]) * np.subtract([-ONE - 1, ONE], grid.zero_points, dtype="f4")


def _nearest(x: Array) -> Array:
    return np.asarray(np.trunc(x + np.copysign(np.float64(0.5), x)), np.float32)


def _table(function: _Function, inputs: Array, outputs: Array) -> Array:
    """`function` for every int16, which span the range `inputs`. All is in float32, as LiteRT's."""
    (low, high), per_unit = inputs, np.float32(2**16) / (outputs[1] - outputs[0])
    step = (high - low) / np.float32(_SEGMENTS)
    starts = low + np.arange(_SEGMENTS + 1, dtype=np.float32) * step
    with np.errstate(all="ignore"):
        knots, middles, last = (
            function(x).astype(np.float32) * per_unit
            for x in (starts, starts[:-1] + step / 2, inputs[1:])
        )
        # Each knot moves by half of the error in the middle of its segment.
        errors = _nearest((knots[1:] + _nearest(knots[:-1])) / 2) - _nearest(middles)
        knots = np.append(_nearest(knots[:-1]) - _nearest(errors / 2), _nearest(last))
    knots = np.clip(np.nan_to_num(knots, nan=ONE), -ONE - 1, ONE).astype(np.int64)
    segment, offset = np.divmod(EVERY_INT16 + 2**15, 2**_SEGMENT_BITS)
    rise = (knots[segment + 1] - knots[segment]) * offset
    return np.asarray(knots[segment] + (rise + 2 ** (_SEGMENT_BITS - 1) >> _SEGMENT_BITS))


def _looked_up(b: Builder, table: Array, indices: Value) -> Value:
    return b.gather(b.constant(table, copy=False), b.to(indices, np.int32), axis=0)


def function_of(op: Operation) -> Value:
    """The stored results of `EXP`, `GELU`, `LOG` or `RSQRT`."""
    outputs = _ends(tensors.quantization_of(op.outputs[0]))
    functions: dict[str, _Function] = {
        "EXP": np.exp,
        "GELU": lambda x: ops.Gelu(approximate=op.options.approximate).reference(x.astype(float)),
        "LOG": lambda x: np.where(x > 0, np.log(x), outputs[0]),
        "RSQRT": lambda x: np.where(x > 0, 1 / np.sqrt(x), outputs[1]),
    }
    table = _table(functions[op.name], _ends(op.stored(0).quantization), outputs)
    return _looked_up(op.b, table.astype(np.int16), op.raw(0))


def tanh(op: Operation) -> Value:
    """The stored results. The argument is rounded to 12,288ths, by a factor of 15 bits."""
    source, target = op.stored(0).quantization, tensors.quantization_of(op.outputs[0])
    assert source is not None and target is not None
    fraction, exponent = np.frexp(source.scales[0] * 12288)
    factor = np.ldexp(np.floor(fraction * 2**15), exponent - 15)
    arguments = np.floor((EVERY_INT16 - source.zero_points[0]) * factor + 0.5) / 12288
    return _looked_up(op.b, target.quantize(np.tanh(arguments), np.dtype(np.int16)), op.raw(0))


def softmax(op: Operation, beta: float) -> Value:
    """The stored results. Exponentials are tabulated from -10 to 0, reciprocals from 1 to 2."""
    b, grid = op.b, op.stored(0).quantization
    assert grid is not None
    unit = _ends(Quantization((2 / 65535,), (0,)))
    decay = _table(np.exp, _ends(Quantization((10 / 65535,), (ONE,))), unit)
    reciprocals = _table(
        lambda x: 1 / (1 + x), _ends(Quantization((1 / 65535,), (-ONE - 1,))), unit
    )
    factor = float(np.float32(grid.scales[0]) * np.float32(beta)) / (10 / 65535)
    arguments = rescaled_numbers(-np.arange(2**16), min(factor, 2**16)) + ONE
    x = b.to(op.raw(0), np.int32)
    gaps = b.sub(b.reduce_max(x, axes=[-1], keep_dims=True), x)
    powers = _looked_up(b, decay[np.clip(arguments, -ONE - 1, ONE)].astype(np.int32), gaps)
    total = b.reduce_sum(b.to(powers, np.int64), axes=[-1], keep_dims=True)
    # The total is `mantissa * 2**(exponent - 16)`, with a mantissa of 17 bits.
    reached = b.to(b.less_equal(2 ** np.arange(1, 47), total), np.int64)
    exponent = b.reduce_sum(reached, axes=[-1], keep_dims=True)
    mantissa = _halved(b, b.shift_left(total, 16), exponent)
    factors = _looked_up(b, reciprocals.astype(np.int32), b.minimum(b.sub(mantissa, 3 << 15), ONE))
    shares = _halved(b, b.to(b.mul(powers, factors), np.int64), exponent)
    return b.to(b.minimum(shares, ONE), np.int16)


def _halved(b: Builder, x: Value, times: Value) -> Value:
    return b.shift_right(b.add(x, b.shift_left(1, b.sub(times, 1))), times)
