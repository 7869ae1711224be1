"""Moves tensors into and out of quantized types."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from nnhal.graph.nodes import Value
from nnhal.graph.types import FLOAT32, Quantization, TensorType, as_dtype
from nnhal.ops.builder.shaping import ShapingMethods
from nnhal.ops.conversion import Quantize


class QuantizingMethods(ShapingMethods):
    def __init__(self) -> None:
        super().__init__()
        self._reinterpreted: dict[Value, Value] = {}

    def quantize(self, x: Value, dtype: npt.DTypeLike, quantization: Quantization) -> Value:
        """`x` in a quantized type. See `nnhal.ops.Quantize`."""
        target = TensorType(as_dtype(dtype), x.shape, quantization)
        return self.apply(Quantize(), x, quantized=target)[0]

    def reinterpret(self, x: Value, quantization: Quantization | None) -> Value:
        """The integers that `x` stores, under another quantization or none.

        There and back is free. Else they pass through float32, which is exact up to 2**22.
        """
        if x.quantization == quantization:
            return x
        x = self._reinterpreted.get(x, x)
        if x.quantization == quantization:
            return x
        known = self.known(x)
        if known is not None and known.dtype != object:
            return self.constant(known, quantization=quantization, copy=False)
        if x.quantization:
            scales, zero_points = _aligned(x.quantization, x.rank)
            stored = self.add(self.round(self.div(self.dequantize(x), scales)), zero_points)
        else:
            stored = self.cast(x, dtype=FLOAT32)
        if quantization:
            scales, zero_points = _aligned(quantization, x.rank)
            real = self.mul(self.sub(stored, zero_points), scales)
            result = self.quantize(real, x.dtype, quantization)
        else:
            result = self.cast(stored, dtype=x.dtype)
        self._reinterpreted[result] = x
        return result


def _aligned(quantization: Quantization, rank: int) -> list[npt.NDArray[np.float32]]:
    return [array.astype(np.float32) for array in quantization.aligned(rank)]
