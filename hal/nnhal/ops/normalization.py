"""Softmax and the normalisation layers. Variances divide by the count."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nnhal.graph import dims
from nnhal.graph.constraints import require_any
from nnhal.graph.dims import Shape, static
from nnhal.graph.nodes import Value
from nnhal.graph.operator import Composite, family, operator
from nnhal.graph.tolerance import Tolerance
from nnhal.graph.types import (
    FLOATS,
    Array,
    TensorType,
)
from nnhal.ops.builder import GraphBuilder
from nnhal.ops.cases.draw import Draw, Operand, Sample
from nnhal.ops.checks import (
    AlongAxis,
    require,
    require_same_dtype,
    require_shape,
)


def _below_maximum(x: Array, axis: int) -> Array:
    return np.asarray(x - x.max(axis, keepdims=True, initial=-np.inf))


def softmax(x: Array, axis: int) -> Array:
    powers = np.exp(_below_maximum(x, axis))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    count = np.float64(math.prod(x.shape[axis] for axis in axes))
    return np.asarray(x.sum(axes, keepdims=True) / count)


@family
class _Exponential(AlongAxis):
    dtypes = FLOATS
    effort = 2

    def infer(self, x: TensorType) -> TensorType:
        return x

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        x = draw.first(draw.rows(), "summable")
        if draw.stored is None and not draw.given and draw.chance(0.2):
            masked = draw.rng.random(x.shape) < 0.4
            x.data[masked] = draw.pick(-math.inf, -1e4, 1e4)
        return Sample(draw.operator(cls, x.rank), x)


@operator(number=115, since=1)
class Softmax(_Exponential, Composite):
    """Exponentials normalised to sum to one along `axis`: NaN if the maximum is not finite."""

    def reference(self, x: Array) -> Array:
        return softmax(x, self.axis)

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        powers = b.exp(b.sub(x, b.reduce_max(x, axes=[self.axis], keep_dims=True)))
        return b.div(powers, b.reduce_sum(powers, axes=[self.axis], keep_dims=True))

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        # Rounding an exponent changes the power, relatively, by the exponent's absolute error.
        ulps = 8 + 2 * np.minimum(-_below_maximum(inputs[0], self.axis), 1000)
        peak = y.max(self.axis, keepdims=True, initial=0)
        return Tolerance(ulps, 2.0**-100, terms=y, length=y.shape[self.axis], functions=peak)


@operator(number=116, since=1)
class LogSoftmax(_Exponential, Composite):
    """The logarithm of Softmax, with no underflow in between."""

    def reference(self, x: Array) -> Array:
        shifted = _below_maximum(x, self.axis)
        # The maximum's own term of 1 stays out of the sum, where it would swallow tiny ones.
        rest = np.where(shifted == 0, 0, np.exp(shifted)).sum(self.axis, keepdims=True)
        return np.asarray(
            shifted - np.log1p(rest + ((shifted == 0).sum(self.axis, keepdims=True) - 1))
        )

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        shifted = b.sub(x, b.reduce_max(x, axes=[self.axis], keep_dims=True))
        top = b.equal(shifted, 0)
        rest, ones = (
            b.reduce_sum(terms, axes=[self.axis], keep_dims=True)
            for terms in (b.select(top, 0, b.exp(shifted)), b.cast(top, dtype=x.dtype))
        )
        return b.sub(shifted, b.log1p(b.add(rest, b.sub(ones, 1))))

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        return Tolerance(8, 1, terms=1, length=y.shape[self.axis], functions=1 - y)


@family
class Normalization(Composite):
    """Parameters have one element for each index of the input's last axis."""

    dtypes = FLOATS
    effort = 2

    epsilon: float

    def check(self, x: TensorType, *parameters: TensorType) -> TensorType:
        require(x.rank >= 1, "the input must have rank 1 or more")
        require(self.epsilon >= 0, f"epsilon={self.epsilon} is not 0 or more")
        require_same_dtype(x, *parameters)
        for parameter in parameters:
            require_shape(parameter, x.shape[-1:], "each parameter")
        return x

    def unit_power(self, x: Array, axes: tuple[int, ...]) -> Array:
        return np.asarray(x / np.sqrt(_mean(x * x, axes) + self.epsilon))

    def build_unit_power(self, b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
        power = b.reduce_mean(b.mul(x, x), axes=axes, keep_dims=True)
        return b.div(x, b.sqrt(b.add(power, self.epsilon)))

    def build_standardized(self, b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
        # The second round removes the first mean's rounding error, which matters far from zero.
        for _ in range(2):
            x = b.sub(x, b.reduce_mean(x, axes=axes, keep_dims=True))
        return self.build_unit_power(b, x, axes)

    def standardized_terms(self, x: Array, axes: tuple[int, ...]) -> Array:
        """The terms of the mean and the variance, as they weigh in the standardized result."""
        centred = x - _mean(x, axes)
        spread = np.sqrt(_mean(centred * centred, axes) + self.epsilon)
        return np.asarray((_mean(np.abs(x), axes) + np.abs(centred)) / spread)

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        return cls.with_parameters(draw, draw.first(draw.rows(), "summable"))

    @classmethod
    def with_parameters(cls, draw: Draw, x: Operand, **attributes: int) -> Sample:
        if draw.stored is None and not draw.given and x.data.size < 20_000 and draw.chance(0.25):
            # Far from zero, a variance that comes from the mean square has no digits left.
            x = draw.of(draw.rng.standard_normal(x.shape) + draw.pick(1000, -300))
        elif draw.stored is None and not draw.given and draw.chance(0.25):
            # So faint that even a tiny epsilon matters.
            x = draw.of(draw.rng.standard_normal(x.shape) / 4096)
        ranges = {"variance": (0.001, 2.0)}
        names = [parameter.name for parameter in cls.operands()[1:]]
        parameters = [draw.parameter(x.shape[-1:], *ranges.get(name, ())) for name in names]
        epsilon = draw.pick(1e-5, 1e-3, 1e-6, 1e-7, 1e-12, 0.25)
        return Sample(draw.operator(cls, 1, epsilon=epsilon, **attributes), x, *parameters)


@operator(number=117, since=1)
class LayerNorm(Normalization):
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, over the last axis."""

    def infer(self, x: TensorType, scale: TensorType, bias: TensorType) -> TensorType:
        return self.check(x, scale, bias)

    def reference(self, x: Array, scale: Array, bias: Array) -> Array:
        return np.asarray(self.unit_power(x - _mean(x, (-1,)), (-1,)) * scale + bias)

    def decompose(self, b: GraphBuilder, x: Value, scale: Value, bias: Value) -> Value:
        return b.add(b.mul(self.build_standardized(b, x, [-1]), scale), bias)

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        x, scale, bias = inputs
        terms = self.standardized_terms(x, (-1,)) * np.abs(scale)
        return Tolerance(4, np.abs(y) + np.abs(bias), terms, x.shape[-1], functions=terms)


@operator(number=118, since=1)
class RmsNorm(Normalization):
    """`x / sqrt(mean(x * x) + epsilon) * scale`, over the last axis."""

    def infer(self, x: TensorType, scale: TensorType) -> TensorType:
        return self.check(x, scale)

    def reference(self, x: Array, scale: Array) -> Array:
        return np.asarray(self.unit_power(x, (-1,)) * scale)

    def decompose(self, b: GraphBuilder, x: Value, scale: Value) -> Value:
        return b.mul(self.build_unit_power(b, x, [-1]), scale)

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        return Tolerance(6, terms=np.abs(y), length=y.shape[-1], functions=np.abs(y))


@operator(number=119, since=1)
class GroupNorm(Normalization):
    """LayerNorm of `x[N, spatial..., C]` over all positions and each of `groups` runs of channels.

    Instance normalisation has one group for each channel.
    """

    groups: int

    def infer(self, x: TensorType, scale: TensorType, bias: TensorType) -> TensorType:
        require(x.rank >= 2, "the input must have rank 2 or more")
        rest = x.shape[-1] % self.groups if self.groups > 0 else 1
        require_any("groups={} does not divide the channels of {}", self.groups, x, zero=[rest])
        return self.check(x, scale, bias)

    def _grouped(self, shape: Shape) -> Shape:
        return shape[0], dims.product(shape[1:-1]), self.groups, shape[-1] // self.groups

    def reference(self, x: Array, scale: Array, bias: Array) -> Array:
        grouped = x.reshape(static(self._grouped(x.shape)))
        normal = self.unit_power(grouped - _mean(grouped, (1, 3)), (1, 3))
        return np.asarray(normal.reshape(x.shape) * scale + bias)

    def decompose(self, b: GraphBuilder, x: Value, scale: Value, bias: Value) -> Value:
        normal = self.build_standardized(b, b.reshape(x, shape=self._grouped(x.shape)), [1, 3])
        return b.add(b.mul(b.reshape(normal, shape=x.shape), scale), bias)

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        x, scale, bias = inputs
        shape = static(self._grouped(x.shape))
        terms = self.standardized_terms(x.reshape(shape), (1, 3)).reshape(x.shape) * np.abs(scale)
        return Tolerance(4, np.abs(y) + np.abs(bias), terms, shape[1] * shape[3], functions=terms)

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        x = draw.first(draw.shape(2, 5), "summable")
        return cls.with_parameters(draw, x, groups=draw.divisor(x.shape[-1] if x.rank else 1))


@operator(number=120, since=1)
class BatchNorm(Normalization):
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, with channels last."""

    def infer(
        self,
        x: TensorType,
        scale: TensorType,
        bias: TensorType,
        mean: TensorType,
        variance: TensorType,
    ) -> TensorType:
        return self.check(x, scale, bias, mean, variance)

    def reference(self, x: Array, scale: Array, bias: Array, mean: Array, variance: Array) -> Array:
        return np.asarray((x - mean) * (scale / np.sqrt(variance + self.epsilon)) + bias)

    def decompose(
        self, b: GraphBuilder, x: Value, scale: Value, bias: Value, mean: Value, variance: Value
    ) -> Value:
        factor = b.div(scale, b.sqrt(b.add(variance, self.epsilon)))
        return b.add(b.mul(b.sub(x, mean), factor), bias)

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        # Drivers fold the parameters into one factor and one offset.
        x, scale, bias, mean, variance = map(np.abs, inputs)
        size = (x + mean) * scale / np.sqrt(variance + self.epsilon) + bias
        return Tolerance(8, size, functions=size)
