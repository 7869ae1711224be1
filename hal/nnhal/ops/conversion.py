"""Conversion between element types."""

from __future__ import annotations

import numpy as np

from nnhal.graph.evaluation import round_to
from nnhal.graph.operator import HostOperator, operator
from nnhal.graph.tolerance import EXACT, Accuracy
from nnhal.graph.types import (
    DTYPES,
    FLOAT32,
    INDICES,
    INTEGERS,
    NUMBERS,
    Array,
    DType,
    Quantization,
    TensorType,
    is_float,
)
from nnhal.ops.cases.calibration import STORED
from nnhal.ops.cases.draw import Draw, Sample
from nnhal.ops.checks import require, same_dim
from nnhal.ops.elementwise import Elementwise


@operator(number=75, since=1)
class Cast(Elementwise):
    """`x` as `dtype`.

    To bool: `x != 0`. Between integers: wraps around. To a float: rounds to nearest. From a float
    to an integer: rounds toward zero, saturates to 64 bits (NaN gives 0), then wraps around.
    """

    accuracy = EXACT
    continuous = False
    effort = 8

    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.dtype, x.shape)

    def reference(self, x: Array) -> Array:
        if is_float(x.dtype) and self.dtype in INTEGERS:
            wide = np.iinfo(np.uint64 if self.dtype == np.uint64 else np.int64)
            inside = (x > wide.min) & (x < float(wide.max))
            outside = np.where(x > 0, wide.dtype.type(wide.max), wide.dtype.type(0))
            outside = np.where(x < 0, wide.dtype.type(wide.min), outside)
            x = np.where(inside, np.where(inside, x, 0).astype(wide.dtype), outside)
        return round_to(x, TensorType(self.dtype, x.shape))

    def on_sizes(self, *inputs: Array) -> Array | None:
        return inputs[0] if self.dtype in INDICES else None

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        if draw.theme not in ("sweep", "special"):
            return super().cases(draw)
        # Each target meets the whole range of the source.
        target = DTYPES[(draw.turn - (draw.theme == "sweep")) % len(DTYPES)]
        return Sample(cls(dtype=target), *draw.notable(1), result=str(target))


@operator(number=207, since=2)
class BitCast(HostOperator):
    """The bytes of `x`, little-endian, read as `dtype`. Neither type is bool.

    Where the two differ in width, the last axis grows or shrinks to hold the same bytes. No driver
    runs it, since one may compute in another width, or change the bits of a NaN.
    """

    dtypes = NUMBERS
    reads_bits = True

    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        require(self.dtype in NUMBERS, f"not all bytes are a {self.dtype}")
        if self.dtype.itemsize == x.dtype.itemsize:
            return TensorType(self.dtype, x.shape)
        require(x.rank > 0, f"a 0-d {x.dtype} has no axis to hold the bytes of {self.dtype}")
        length = x.shape[-1] * x.dtype.itemsize
        count = length // self.dtype.itemsize
        same_dim(length, count * self.dtype.itemsize, "the bytes of a row and of whole elements")
        return TensorType(self.dtype, (*x.shape[:-1], count))

    def reference(self, x: Array) -> Array:
        return x.copy().view(self.dtype)


class _Retype(Elementwise):
    """The work is all in the types of the input and the output."""

    dtypes = (FLOAT32,)
    # An int32 rounds on its way to float32, and so does its product with the scale.
    accuracy = Accuracy(1.5, function=False, signed_zeros=False)
    effort = 3

    def infer(self, x: TensorType) -> TensorType:
        return x

    def reference(self, x: Array) -> Array:
        return x


@operator(number=76, since=1)
class Quantize(_Retype):
    """`x`, float32 or quantized, in the quantized type of the output. NaN gives the zero point."""

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        target = "quint16" if draw.rarely(0.1) else draw.pick("qint8", "quint8", "qint16")
        if not draw.given and draw.theme == "edge" and draw.chance(0.3):
            # Half of these lie exactly between two steps.
            x = draw.of(draw.rng.integers(-120, 120, draw.shape()) / 32, scales="binary")
            return Sample(
                cls(),
                x,
                result=target,
                quantization=Quantization((1 / 16,), (128 * (target[1] == "u"),)),
            )
        if draw.theme == "sweep" or draw.given or not draw.chance(0.4):
            return Sample(cls(), *super().cases(draw).operands, result=target)
        x = draw.tensor(draw.shape(), "tame", constant=0)
        if x.rank and x.data.size and draw.rarely(0.4):
            channels = draw.by_channel(draw.rng.standard_normal(x.shape), STORED[target])
            return Sample(cls(), x, result=target, quantization=channels)
        return Sample(cls(), x, result=target)


@operator(number=77, since=1)
class Dequantize(_Retype):
    """The real values of a quantized `x`, as float32."""

    @classmethod
    def case_types(cls) -> tuple[str, ...]:
        return tuple(STORED)

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        x = draw.notable(1)[0] if draw.theme == "sweep" else draw.first(draw.shape(), scales="any")
        if x.rank and x.data.size and not draw.given and draw.rarely(0.25):
            x.quantization = draw.by_channel(draw.rng.standard_normal(x.shape), x.data.dtype)
        return Sample(cls(), x, result="float32")
