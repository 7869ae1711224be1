"""Dynamic-range operators, which have quantized weights and float inputs.

LiteRT rounds such an operator's input to 8 bits, with a scale that it takes from the data. That
moves results by up to a few percent, so the same rounding is applied here, in float32.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnhal import Builder, Value
from nnhal_tflite.lowering.elementwise import round_half_away

# Keeps the scale of a row of zeros finite.
_LEAST_RANGE = 1e-30


def is_hybrid(x: Value, weights: Value) -> bool:
    return x.quantization is None and weights.quantization is not None


def signed(b: Builder, weights: Value) -> Value:
    """Early converters labelled the int8 weights of these operators as uint8."""
    quantization = weights.quantization
    if weights.data is None or weights.dtype != np.uint8 or quantization is None:
        return weights
    centred = replace(quantization, zero_points=(0,) * len(quantization.scales))
    return b.constant(weights.data.view(np.int8), quantization=centred, copy=False)


def rounded(b: Builder, x: Value, axes: Sequence[int], *, asymmetric: bool) -> Value:
    """`x` in 8-bit steps, with one scale for each slice along `axes`."""
    if not asymmetric:
        reach = b.maximum(b.reduce_max(b.abs(x), axes=axes, keep_dims=True), _LEAST_RANGE)
        return b.mul(round_half_away(b, b.mul(x, b.div(127.0, reach))), b.div(reach, 127.0))
    high = b.clamp(b.reduce_max(x, axes=axes, keep_dims=True), low=0)
    low = b.clamp(b.reduce_min(x, axes=axes, keep_dims=True), high=0)
    width = b.maximum(b.sub(high, low), _LEAST_RANGE)
    scale = b.div(width, 255.0)
    zero_point = round_half_away(b, b.sub(127.0, b.mul(b.div(high, width), 255.0)))
    steps = b.add(round_half_away(b, b.mul(x, b.div(1.0, scale))), zero_point)
    return b.mul(b.sub(b.clamp(steps, low=-128, high=127), zero_point), scale)
