"""Conversion between element types."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nnhal.graph.operator import operator
from nnhal.graph.types import (
    FLOAT32,
    INDICES,
    INTEGERS,
    Array,
    DType,
    TensorType,
)
from nnhal.ops.elementwise import Elementwise

if TYPE_CHECKING:
    pass


@operator(number=75, since=1)
class Cast(Elementwise):
    """`x` as `dtype`.

    To bool: `x != 0`. Between integers: wraps around. To a float: rounds to nearest. From a float
    to an integer: rounds toward zero, saturates to 64 bits (NaN gives 0), then wraps around.
    """

    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.dtype, x.shape)

    def reference(self, x: Array) -> Array:
        if x.dtype.kind == "f" and self.dtype in INTEGERS:
            wide = np.iinfo(np.uint64 if self.dtype == np.uint64 else np.int64)
            inside = (x > wide.min) & (x < float(wide.max))
            outside = np.where(x > 0, wide.dtype.type(wide.max), wide.dtype.type(0))
            outside = np.where(x < 0, wide.dtype.type(wide.min), outside)
            x = np.where(inside, np.where(inside, x, 0).astype(wide.dtype), outside)
        return x.astype(self.dtype)

    def on_sizes(self, *inputs: Array) -> Array | None:
        return inputs[0] if self.dtype in INDICES else None


class _Retype(Elementwise):
    """The work is all in the types of the input and the output."""

    dtypes = (FLOAT32,)

    def infer(self, x: TensorType) -> TensorType:
        return x

    def reference(self, x: Array) -> Array:
        return x


@operator(number=76, since=1)
class Quantize(_Retype):
    """`x`, float32 or quantized, in the quantized type of the output. NaN gives the zero point."""


@operator(number=77, since=1)
class Dequantize(_Retype):
    """The real values of a quantized `x`, as float32."""
