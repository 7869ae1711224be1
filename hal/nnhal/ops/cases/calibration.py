"""Quantized types that suit given real values."""

from __future__ import annotations

from functools import cache
from typing import Literal

import numpy as np

from nnhal.graph.types import QUANTIZED, Array, DType, Quantization, TensorType

# A `short` scale has 8 bits, so that dequantizing is exact in float32 and an operator with jumps
# has one right result. `binary` ones are powers of two, which put many results between two steps.
Scales = Literal["any", "short", "binary"]

STORED = {f"q{dtype}": dtype for dtype in QUANTIZED}


def type_name(tensor: TensorType) -> str:
    """The element type as cases and certificates name it, such as `float32` or `qint8`."""
    return "q" * bool(tensor.quantization) + _name(tensor.dtype)


@cache
def _name(dtype: DType) -> str:
    """NumPy takes microseconds to spell it."""
    return str(dtype)


def _rounded(scales: Array, kind: Scales) -> Array:
    if kind == "any":
        return scales
    fractions, exponents = np.frexp(scales)
    steps = 256 if kind == "short" else 1
    return np.asarray(np.ldexp(np.ceil(fractions * steps) / steps, exponents))


def covering(low: float, high: float, dtype: DType, symmetric: bool, kind: Scales) -> Quantization:
    """One scale and zero point for a range that is not empty and holds 0."""
    limits = np.iinfo(dtype)
    if symmetric:
        zero = (limits.min + limits.max + 1) // 2
        scale = _rounded(np.array(max(-low, high) / (limits.max - zero)), kind)
    else:
        scale = _rounded(np.array((high - low) / (limits.max - limits.min)), kind)
        zero = min(limits.min - round(low / float(scale)), limits.max)
    return Quantization((float(scale),), (zero,))


def by_channel(real: Array, axis: int, dtype: DType, kind: Scales) -> Quantization:
    """A symmetric scale for each index along `axis`."""
    limits = np.iinfo(dtype)
    zero = (limits.min + limits.max + 1) // 2
    others = tuple(i for i in range(real.ndim) if i != axis)
    peaks = np.abs(real).max(others, initial=0)
    scales = _rounded(np.where(peaks > 0, peaks, 1) / (limits.max - zero), kind)
    return Quantization(tuple(scales.tolist()), (zero,) * len(scales), axis)
