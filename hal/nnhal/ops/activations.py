"""Activation functions. NaN stays NaN; at an infinity each gives what its formula gives."""

from __future__ import annotations

import math

import numpy as np

from nnhal.graph.nodes import Value
from nnhal.graph.operator import Composite, operator
from nnhal.graph.tolerance import EXACT_BUT_FOR_ZEROS, Accuracy
from nnhal.graph.types import (
    FLOATS,
    Array,
    TensorType,
)
from nnhal.ops.builder import GraphBuilder
from nnhal.ops.cases.draw import Draw, Sample
from nnhal.ops.checks import (
    require,
)
from nnhal.ops.elementwise import Binary, Unary
from nnhal.ops.functions import map_scalars


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


@operator(number=45, since=1)
class Clamp(Unary, Composite):
    """`x` limited to the range from `low` to `high`. ReLU is `low=0`."""

    accuracy = EXACT_BUT_FOR_ZEROS
    effort = 2

    low: float = -math.inf
    high: float = math.inf

    def infer(self, x: TensorType) -> TensorType:
        require(self.low <= self.high, f"low={self.low} is not at most high={self.high}")
        return x

    def reference(self, x: Array) -> Array:
        return np.asarray(np.clip(x, self.low, self.high))

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        x = x if self.low == -math.inf else b.maximum(x, self.low)
        return x if self.high == math.inf else b.minimum(x, self.high)

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        low = draw.pick(0, 0, -math.inf, -1, 0.3)
        high = draw.pick(math.inf, math.inf, 6, 1, 0.3, -0.5)
        if draw.patterned:
            low = draw.pick(low, 0, -6, 1e-7, -1e-4, -128, -1e5, 1)
            high = draw.pick(high, 6.001, 5.999, 0, 20, 127, 1e5)
        return Sample(cls(low=low, high=high), *super().cases(draw).operands)


@operator(number=46, since=1)
class Sigmoid(Unary, Composite):
    """`1 / (1 + exp(-x))`."""

    function = sigmoid
    accuracy = Accuracy(4, floor=1)

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        small = b.exp(b.neg(b.abs(x)))
        return b.div(b.select(b.less(x, 0), small, 1), b.add(small, 1))


@operator(number=47, since=1)
class Silu(Unary, Composite):
    """`x * sigmoid(x)`, also called swish."""

    accuracy = Accuracy(6, floor=np.abs)

    def reference(self, x: Array) -> Array:
        return np.asarray(x * sigmoid(x))

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        return b.mul(x, b.sigmoid(x))


@operator(number=48, since=1)
class Gelu(Unary, Composite):
    """`x / 2 * (1 + erf(x / sqrt(2)))`.

    With `approximate`, `tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))` stands for the `erf` term.
    """

    accuracy = Accuracy(8, floor=np.abs)

    approximate: bool = False

    def reference(self, x: Array) -> Array:
        if self.approximate:
            return np.asarray(x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)))
        return np.asarray(x / 2 * map_scalars(math.erfc, np.asarray(-x / math.sqrt(2))))

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        if self.approximate:
            cubic = b.add(x, b.mul(b.mul(b.mul(x, x), 0.044715), x))
            curve = b.tanh(b.mul(cubic, math.sqrt(2 / math.pi)))
        else:
            curve = b.erf(b.mul(x, math.sqrt(0.5)))
        return b.mul(b.mul(x, 0.5), b.add(curve, 1))


@operator(number=49, since=1)
class HardSigmoid(Unary, Composite):
    """`alpha * x + beta`, limited to the range from 0 to 1."""

    accuracy = Accuracy(4, floor=2, function=False)

    alpha: float = 1 / 6
    beta: float = 0.5

    def reference(self, x: Array) -> Array:
        return np.asarray(np.clip(self.alpha * x + self.beta, 0, 1))

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        return b.clamp(b.add(b.mul(x, self.alpha), self.beta), low=0, high=1)


@operator(number=50, since=1)
class HardSwish(Unary, Composite):
    """`x * clamp(x + 3, 0, 6) / 6`."""

    accuracy = Accuracy(4, floor=np.abs, function=False)

    def reference(self, x: Array) -> Array:
        return np.asarray(x * (np.clip(x + 3, 0, 6) / 6))

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        return b.mul(x, b.div(b.clamp(b.add(x, 3), low=0, high=6), 6))


@operator(number=51, since=1)
class LeakyRelu(Unary, Composite):
    """`alpha * x` where `x` is negative, else `x`."""

    accuracy = Accuracy(2, function=False, signed_zeros=False)

    alpha: float

    def reference(self, x: Array) -> Array:
        return np.where(x < 0, self.alpha * x, x)

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        return b.prelu(x, self.alpha)


@operator(number=52, since=1)
class Prelu(Binary, Composite):
    """`x * y` where `x` is negative, else `x`."""

    dtypes = FLOATS
    accuracy = Accuracy(0.5, function=False, signed_zeros=False)

    def reference(self, x: Array, y: Array) -> Array:
        return np.where(x < 0, x * y, x)

    def decompose(self, b: GraphBuilder, x: Value, y: Value) -> Value:
        return b.select(b.less(x, 0), b.mul(x, y), x)


@operator(number=53, since=1)
class Elu(Unary, Composite):
    """`alpha * (exp(x) - 1)` where `x` is negative, else `x`."""

    accuracy = Accuracy(8, floor=1)

    alpha: float = 1.0

    def reference(self, x: Array) -> Array:
        return np.where(x < 0, self.alpha * np.expm1(x), x)

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        return b.select(b.less(x, 0), b.mul(b.expm1(x), self.alpha), x)


@operator(number=54, since=1)
class Softplus(Unary, Composite):
    """`log(1 + exp(x))`, with no overflow in between."""

    accuracy = Accuracy(8, floor=1)

    def reference(self, x: Array) -> Array:
        return np.asarray(np.logaddexp(x, 0))

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        return b.add(b.maximum(x, 0), b.log1p(b.exp(b.neg(b.abs(x)))))
