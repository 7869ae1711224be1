"""Products that round their float input to 8 bits, on a grid that each run fits to it.

With quantized weights, a driver can then multiply integers.
"""

from __future__ import annotations

from typing import ClassVar, Literal

import numpy as np

from nnhal.graph.dims import Sizes
from nnhal.graph.nodes import Node, Value
from nnhal.graph.operator import Composite, family, operator
from nnhal.graph.tolerance import Tolerance
from nnhal.graph.types import FLOAT32, Array, DType, TensorType
from nnhal.ops.builder import GraphBuilder
from nnhal.ops.cases import calibration
from nnhal.ops.cases.draw import Draw, Operand, Sample
from nnhal.ops.checks import require
from nnhal.ops.matrices import Linear
from nnhal.ops.windows import Conv, Convolution

# Keeps the scale of a slice of zeros above 0.
_LEAST_RANGE = 1e-30
_LEAST_UINT7_SCALE = 6.1e-5
# Adding a full half would round up what is just below one.
_NEARLY_HALF = float(np.nextafter(np.float32(0.5), np.float32(0)))


def _away(x: Array) -> Array:
    return np.asarray(np.trunc(x + np.copysign(np.float32(_NEARLY_HALF), x)))


def _spell_away(b: GraphBuilder, x: Value) -> Value:
    return b.mul(b.sign(x), b.floor(b.add(b.abs(x), _NEARLY_HALF)))


@family
class DynamicProduct(Composite):
    dtypes: ClassVar[tuple[DType, ...]] = (FLOAT32,)
    continuous = False
    effort = 4
    # The same product with no rounding.
    product: ClassVar[type[Linear | Conv]]

    scheme: Literal["uint8", "int8", "symmetric", "uint7"] = "uint8"
    per_tensor: bool = False

    def added_at(self) -> int:
        return 2 if self.scheme == "uint7" else 0

    @property
    def _plain(self) -> Linear | Conv:
        return self.product(**{a.name: getattr(self, a.name) for a in self.product.schema()})

    def _axes(self, rank: int) -> tuple[int, ...]:
        """Those of a slice that has a grid of its own."""
        samples = rank - 1 if self.product is Linear else 1
        return tuple(range(0 if self.per_tensor else samples, rank))

    def infer(
        self, x: TensorType, weights: TensorType, bias: TensorType | None = None
    ) -> TensorType:
        return self._plain.infer(x, weights, bias)

    def reference(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        return self._plain.reference(self.rounded(x), weights, bias)

    def decompose(self, b: GraphBuilder, x: Value, *others: Value) -> Value:
        return b.apply(self._plain, self.spell_rounded(b, x), *others)[0]

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        return self._plain.tolerance(y, self.rounded(inputs[0]), *inputs[1:])

    def _depth(self, node: Node, sizes: Sizes) -> int:
        return self._plain._depth(node, sizes)

    def rounded(self, x: Array) -> Array:
        """`x` on the grids of its slices."""
        axes, x = self._axes(x.ndim), x.astype(np.float32)
        low, high = (end(x, axes, keepdims=True, initial=0) for end in (np.min, np.max))
        if self.scheme == "symmetric":
            reach = np.maximum(np.maximum(high, -low), _LEAST_RANGE)
            return np.asarray(_away(x * (127 / reach)) * (reach / 127).astype(np.float64))
        width = np.maximum(high - low, _LEAST_RANGE)
        scale = (
            np.maximum(width / 127, _LEAST_UINT7_SCALE) if self.scheme == "uint7" else width / 255
        )
        if self.scheme != "int8":
            zero, steps = np.rint(-low / scale), np.rint(x / scale)
        else:
            zero, steps = _away(127 - high / width * 255) + 128, _away(x * (1 / scale))
        return np.asarray(np.clip(steps, -zero, 255 - zero) * scale.astype(np.float64))

    def spell_rounded(self, b: GraphBuilder, x: Value) -> Value:
        axes = self._axes(x.rank)
        if self.scheme == "symmetric":
            reach = b.maximum(b.reduce_max(b.abs(x), axes=axes, keep_dims=True), _LEAST_RANGE)
            return b.mul(_spell_away(b, b.mul(x, b.div(127.0, reach))), b.div(reach, 127.0))
        high = b.clamp(b.reduce_max(x, axes=axes, keep_dims=True), low=0)
        low = b.clamp(b.reduce_min(x, axes=axes, keep_dims=True), high=0)
        width = b.maximum(b.sub(high, low), _LEAST_RANGE)
        scale = b.div(width, 127.0 if self.scheme == "uint7" else 255.0)
        if self.scheme == "uint7":
            scale = b.maximum(scale, _LEAST_UINT7_SCALE)
        if self.scheme != "int8":
            zero, steps = b.round(b.div(b.neg(low), scale)), b.round(b.div(x, scale))
        else:
            zero = b.add(_spell_away(b, b.sub(127.0, b.mul(b.div(high, width), 255.0))), 128.0)
            steps = _spell_away(b, b.mul(x, b.div(1.0, scale)))
        return b.mul(b.sub(b.clamp(b.add(steps, zero), low=0, high=255), zero), scale)

    @classmethod
    def case_types(cls) -> tuple[str, ...]:
        return ("float32",)

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        """A case from one of the plain product, with 8-bit weights."""
        plain = cls.product.cases(draw)
        x, weights, *bias = plain.operands
        sized = x.data.size > 0 and weights.data.size > 0
        require(sized and bool(np.abs(x.data).max() < 1e30), "an operand is empty or not finite")
        if not weights.quantization:
            real, dtype = weights.data, np.dtype(draw.pick("int8", "int8", "uint8"))
            low, high = float(real.min(initial=-0.01)), float(real.max(initial=0.01))
            quantization = (
                calibration.by_channel(real, 0, dtype, "any")
                if dtype == np.int8 and draw.chance(0.7)
                else calibration.covering(low, high, dtype, dtype == np.int8, "any")
            )
            weights = Operand(quantization.quantize(real, dtype), quantization, weights.constant)
        return Sample(draw.operator(cls, **plain.op.attributes), x, weights, *bias)


@operator(number=113, since=1)
class DynamicLinear(DynamicProduct):
    """`Linear`, after each row of `x`, or all of it with `per_tensor`, is rounded to 8 bits.

    The rounding is in float32. `low` and `high` are the least and the greatest of 0 and the slice,
    whose values must be finite. A range below 1e-30 counts as that.

    `uint8` is ONNX's scheme: `scale = (high - low) / 255`, the zero point is `-low / scale`, a step
    is `x / scale`, and halves round to even. `uint7`, which is PyTorch's, differs only in
    `scale = max((high - low) / 127, 6.1e-5)`. The other two are LiteRT's, where halves round away
    from zero. `int8` has `uint8`'s scale, the zero point `127 - high / (high - low) * 255`, and the
    step `x * (1 / scale)`. `symmetric` has `reach = max(high, -low)`, `scale = reach / 127`, and
    the step `x * (127 / reach)`. Steps saturate to 8 bits.
    """

    product = Linear


@operator(number=129, since=1)
class DynamicConv(DynamicProduct, Convolution):
    """`Conv`, after each sample of `x`, or all of it with `per_tensor`, is rounded to 8 bits.

    The schemes are those of `DynamicLinear`.
    """

    dtypes = (FLOAT32,)
    product = Conv
