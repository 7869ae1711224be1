"""Dynamic-range operators, which have quantized weights and float inputs.

LiteRT rounds such an operator's input to 8 bits, with a scale that it takes from the data. That
moves results by up to a few percent, so they become `DynamicLinear` and `DynamicConv`,
which round in the same way.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from nnhal import Builder, Quantization, UnsupportedError, Value
from nnhal.adapter import limits, product

Scheme = Literal["int8", "symmetric"]


def scheme_for(*, asymmetric: bool) -> Scheme:
    return "int8" if asymmetric else "symmetric"


def is_hybrid(x: Value, weights: Value) -> bool:
    return x.quantization is None and weights.quantization is not None


def signed(b: Builder, weights: Value) -> Value:
    """Early converters labelled the int8 weights of these operators as uint8."""
    quantization = weights.quantization
    if weights.data is None or weights.dtype != np.uint8 or quantization is None:
        return weights
    centred = replace(quantization, zero_points=(0,) * len(quantization.scales))
    return b.constant(weights.data.view(np.int8), quantization=centred, copy=False)


def stacked(b: Builder, matrices: Sequence[Value]) -> Value:
    """Weights one below the other. Quantized constants stay so, with a scale for each row."""
    matrices = [signed(b, matrix) for matrix in matrices]
    if len(matrices) == 1:
        return matrices[0]
    grids = [(m.data, m.quantization) for m in matrices if m.data is not None and m.quantization]
    alike = len({(m.dtype, m.shape) for m in matrices}) == 1 and matrices[0].rank == 2
    if len(grids) < len(matrices) or not alike or any(grid.axis for _, grid in grids):
        return b.concat(*(b.dequantize(m) if m.quantization else m for m in matrices), axis=0)
    scales = np.concatenate([np.broadcast_to(grid.scales, len(data)) for data, grid in grids])
    zeros = np.concatenate([np.broadcast_to(grid.zero_points, len(data)) for data, grid in grids])
    rows = Quantization(tuple(scales.tolist()), tuple(zeros.tolist()), 0)
    return b.constant(np.concatenate([data for data, _ in grids]), quantization=rows, copy=False)


def rounded(b: Builder, x: Value, samples: int, scheme: Scheme) -> Value:
    """`x` in 8-bit steps, with a scale for each index of its first `samples` axes.

    For the products that have no dynamic operator: this is one by the identity.
    """
    channels = x.shape[-1]
    if not isinstance(channels, int):
        raise UnsupportedError("the number of its input's channels must be fixed")
    limits.FOLDING.check(channels, "its identity")
    ones = b.constant(np.ones((channels, 1, 1), np.int8), quantization=Quantization((1.0,), (0,)))
    lines = b.reshape(x, shape=[product(x.shape[:samples]), product(x.shape[samples:-1]), channels])
    return b.reshape(b.dynamic_conv(lines, ones, groups=channels, scheme=scheme), shape=x.shape)
