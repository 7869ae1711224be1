"""Reductions, running totals and ordering. NaN propagates, and integers wrap around."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np

from nnhal.graph import dims
from nnhal.graph.dims import Dim, static
from nnhal.graph.nodes import Operator, Value
from nnhal.graph.operator import Composite, family, operator
from nnhal.graph.tolerance import Tolerance
from nnhal.graph.types import (
    DTYPES,
    FLOATS,
    INT64,
    NUMBERS,
    Array,
    TensorType,
    value_range,
)
from nnhal.ops.builder import GraphBuilder
from nnhal.ops.cases.draw import Draw, Operand, Sample
from nnhal.ops.checks import (
    AlongAxis,
    normalize_axis,
    require,
    require_at_most,
)


def summed(op: Operator, inputs: Sequence[Array], length: int) -> Tolerance:
    """The rule for an operator that adds up `length` products of its inputs for each output."""
    terms = np.asarray(op.reference(*map(np.abs, inputs)))
    return Tolerance(terms=terms, length=length, independent=True)


@family
class Reduction(Operator):
    """Reduces `axes`, which drivers see sorted; with none, nothing is reduced."""

    dtypes = NUMBERS
    effort = 2

    axes: tuple[int, ...]
    keep_dims: bool = False

    def canonical(self, *inputs: TensorType) -> Self:
        return self.replace(axes=sorted(normalize_axis(a, inputs[0].rank) for a in self.axes))

    def infer(self, x: TensorType) -> TensorType:
        require(len(set(self.axes)) == len(self.axes), f"axes={self.axes} repeats an axis")
        if self.keep_dims:
            return x.with_shape([1 if i in self.axes else dim for i, dim in enumerate(x.shape)])
        return x.with_shape([dim for i, dim in enumerate(x.shape) if i not in self.axes])

    def length(self, shape: Sequence[int]) -> int:
        return math.prod(shape[axis] for axis in self.axes)

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        return summed(self, inputs, self.length(inputs[0].shape))

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        shape = (
            draw.given.shape if draw.given else draw.rows() if draw.chance(0.3) else draw.shape()
        )
        every = tuple(range(len(shape)))
        some = tuple(axis for axis in every if draw.chance(0.5))
        op = draw.operator(cls, axes=draw.pick(every[-1:], some, some, every, every[1:-1] or every))
        return Sample(op, op.draw_input(draw, shape))

    def draw_input(self, draw: Draw, shape: Sequence[int]) -> Operand:
        return draw.first(shape, "summable")


@operator(number=100, since=1)
class ReduceSum(Reduction):
    """The sum over `axes`; 0 of nothing."""

    def reference(self, x: Array) -> Array:
        return np.asarray(x.sum(self.axes, x.dtype, keepdims=self.keep_dims))

    def on_sizes(self, *inputs: Array) -> Array | None:
        return self.reference(*inputs)


@operator(number=101, since=1)
class ReduceProd(Reduction):
    """The product over `axes`; 1 of nothing."""

    def reference(self, x: Array) -> Array:
        return np.asarray(x.prod(self.axes, x.dtype, keepdims=self.keep_dims))

    def on_sizes(self, *inputs: Array) -> Array | None:
        return self.reference(*inputs)

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        return Tolerance(terms=2 * np.abs(y), length=self.length(inputs[0].shape))

    def draw_input(self, draw: Draw, shape: Sequence[int]) -> Operand:
        return draw.factors(shape, self.length(shape))


@family
class _Extreme(Reduction):
    dtypes = DTYPES

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        return Tolerance()

    def draw_input(self, draw: Draw, shape: Sequence[int]) -> Operand:
        return draw.first(shape)


@operator(number=102, since=1)
class ReduceMax(_Extreme):
    """The maximum over `axes`; the type's least value of nothing. Of booleans: any."""

    def reference(self, x: Array) -> Array:
        least, _ = value_range(x.dtype)
        return np.asarray(x.max(self.axes, keepdims=self.keep_dims, initial=least))


@operator(number=103, since=1)
class ReduceMin(_Extreme):
    """The minimum over `axes`; the type's greatest value of nothing. Of booleans: all."""

    def reference(self, x: Array) -> Array:
        _, greatest = value_range(x.dtype)
        return np.asarray(x.min(self.axes, keepdims=self.keep_dims, initial=greatest))


@operator(number=104, since=1)
class ReduceMean(Reduction, Composite):
    """The mean over `axes`; NaN of nothing."""

    dtypes = FLOATS

    def reference(self, x: Array) -> Array:
        count = np.float64(self.length(x.shape))
        return np.asarray(x.sum(self.axes, keepdims=self.keep_dims) / count)

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        total = b.reduce_sum(x, axes=self.axes, keep_dims=self.keep_dims)
        return b.div(total, dims.product(x.shape[axis] for axis in self.axes))


@family
class _ArgExtreme(AlongAxis):
    dtypes = NUMBERS
    continuous = False

    keep_dims: bool = False

    def infer(self, x: TensorType) -> TensorType:
        require_at_most(1, x.shape[self.axis], "the axis is empty")
        return TensorType(INT64, self.resized(x, *[1] * self.keep_dims))

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        x = draw.first(draw.rows())
        return Sample(draw.operator(cls, x.rank), x)


@operator(number=105, since=1)
class ArgMax(_ArgExtreme):
    """The int64 index of the first maximum along `axis`, or of the first NaN."""

    def reference(self, x: Array) -> Array:
        return np.asarray(np.argmax(x, self.axis, keepdims=self.keep_dims))


@operator(number=106, since=1)
class ArgMin(_ArgExtreme):
    """The int64 index of the first minimum along `axis`, or of the first NaN."""

    def reference(self, x: Array) -> Array:
        return np.asarray(np.argmin(x, self.axis, keepdims=self.keep_dims))


@operator(number=107, since=1)
class Cumulative(AlongAxis):
    """The running sum, product, maximum or minimum along `axis`, each element included."""

    dtypes = NUMBERS
    effort = 2

    combine: Literal["add", "mul", "max", "min"] = "add"

    def infer(self, x: TensorType) -> TensorType:
        return x

    def reference(self, x: Array) -> Array:
        ufunc: Any = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
        return np.asarray(ufunc[self.combine].accumulate(x, self.axis, x.dtype))

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        if self.combine in ("max", "min"):
            return Tolerance()
        terms = self.reference(np.abs(inputs[0])) * (1 + (self.combine == "mul"))
        return Tolerance(terms=terms, length=y.shape[self.axis])

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        shape = draw.given.shape if draw.given else draw.shape(1)
        require(bool(shape), "has no axis")
        op = draw.operator(cls, len(shape))
        if op.combine == "mul":
            return Sample(op, draw.factors(shape, shape[op.axis]))
        return Sample(op, draw.first(shape, "summable"))


@operator(number=108, since=1)
class TopK(AlongAxis):
    """The `k` largest or smallest elements along `axis`, in order, and their int64 indices.

    NaN is larger than any number. Among equals the lower index comes first.
    """

    dtypes = NUMBERS
    continuous = False
    effort = 2

    k: Dim
    largest: bool = True

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        require_at_most(self.k, x.shape[self.axis], "k is more than the axis holds")
        shape = self.resized(x, self.k)
        return x.with_shape(shape), TensorType(INT64, shape)

    def reference(self, x: Array) -> tuple[Array, Array]:
        if self.largest:
            backward = np.argsort(np.flip(x, self.axis), self.axis, kind="stable")
            order = x.shape[self.axis] - 1 - np.flip(backward, self.axis)
        else:
            order = np.argsort(x, self.axis, kind="stable")
        indices = order.take(np.arange(static([self.k])[0]), self.axis)
        return np.take_along_axis(x, indices, self.axis), indices

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        return Tolerance(signed_zeros=True)

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        x = draw.first(draw.rows())
        op = draw.operator(cls, x.rank, k=0).canonical(x.type)
        size = x.shape[op.axis]
        return Sample(
            op.replace(k=draw.pick(min(size, 1), size, draw.integer(0, size), min(size, 5))), x
        )
