"""Comparison, selection, and operations on bits and booleans."""

from __future__ import annotations

import numpy as np

from nnhal.graph import dims
from nnhal.graph.dims import Dim
from nnhal.graph.nodes import Value
from nnhal.graph.operator import Composite, operator
from nnhal.graph.tolerance import EXACT
from nnhal.graph.types import (
    BOOL,
    DTYPES,
    INTEGERS,
    Array,
    TensorType,
)
from nnhal.ops.builder import GraphBuilder
from nnhal.ops.cases.draw import Draw, Operand, Sample
from nnhal.ops.checks import (
    broadcast_shapes,
    require_same_dtype,
)
from nnhal.ops.elementwise import Binary, Elementwise, Unary


def _sizes_equal(x: Dim, y: Dim) -> bool | None:
    return True if x == y else False if dims.differ(x, y) else None


def _size_below(x: Dim, y: Dim) -> bool | None:
    low, high = dims.bounds(x - y)
    return True if high < 0 else False if low >= 0 else None


class Comparison(Binary):
    dtypes = DTYPES
    continuous = False

    def infer(self, x: TensorType, y: TensorType) -> TensorType:
        return TensorType(BOOL, super().infer(x, y).shape)


@operator(number=60, since=1)
class Equal(Comparison):
    """`x == y`."""

    function = np.equal
    size_rule = _sizes_equal


@operator(number=61, since=1)
class Less(Comparison):
    """`x < y`."""

    function = np.less
    size_rule = _size_below


@operator(number=62, since=1)
class LessEqual(Comparison):
    """`x <= y`."""

    function = np.less_equal
    size_rule = staticmethod(lambda x, y: _size_below(x, y + 1))


@operator(number=63, since=1)
class NotEqual(Comparison, Composite):
    """`x != y`, which is true for NaN."""

    function = np.not_equal
    size_rule = staticmethod(
        lambda x, y: {True: False, False: True, None: None}[_sizes_equal(x, y)]
    )

    def decompose(self, b: GraphBuilder, x: Value, y: Value) -> Value:
        return b.bitwise_not(b.equal(x, y))


@operator(number=64, since=1)
class Select(Elementwise):
    """`x` where `condition` is true, else `y`."""

    dtypes = (BOOL,)
    moves_data = True
    size_rule = staticmethod(lambda condition, x, y: x if condition else y)
    accuracy = EXACT

    def infer(self, condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
        require_same_dtype(x, y)
        return x.with_shape(broadcast_shapes(condition.shape, x.shape, y.shape))

    def reference(self, condition: Array, x: Array, y: Array) -> Array:
        return np.where(condition, x, y)

    @classmethod
    def case_types(cls) -> tuple[str, ...]:
        return (*map(str, DTYPES), "qint8", "quint8", "qint16", "quint16")

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        shape = draw.given.shape if draw.given else draw.shape()
        x, y = draw.first(draw.narrowed(shape)), draw.tensor(draw.narrowed(shape))
        return Sample(cls(), draw.flags(draw.narrowed(shape)), *draw.shuffled([x, y]))


@operator(number=65, since=1)
class BitwiseAnd(Binary):
    """`x & y`; the logical and of booleans."""

    dtypes = (BOOL, *INTEGERS)
    function = np.bitwise_and


@operator(number=66, since=1)
class BitwiseOr(Binary):
    """`x | y`; the logical or of booleans."""

    dtypes = (BOOL, *INTEGERS)
    function = np.bitwise_or


@operator(number=67, since=1)
class BitwiseXor(Binary):
    """`x ^ y`; the exclusive or of booleans."""

    dtypes = (BOOL, *INTEGERS)
    function = np.bitwise_xor


@operator(number=68, since=1)
class BitwiseNot(Unary, Composite):
    """`~x`; the negation of booleans."""

    dtypes = (BOOL, *INTEGERS)
    function = np.invert

    def decompose(self, b: GraphBuilder, x: Value) -> Value:
        return b.bitwise_xor(x, b.constant(~np.zeros((), x.dtype)))


class _Shift(Binary):
    dtypes = INTEGERS

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        sample = super().cases(draw)
        x, y = sample.operands
        if draw.theme in ("sweep", "special"):
            return sample
        counts = np.asarray(y.data % (8 * y.data.itemsize))
        return Sample(sample.op, x, Operand(counts, constant=y.constant))


@operator(number=69, since=1)
class ShiftLeft(_Shift):
    """`x << y`. A negative count, or one of the type's width or more, gives 0."""

    function = np.left_shift


@operator(number=70, since=1)
class ShiftRight(_Shift):
    """`x >> y`, keeping the sign. A negative count, or one of the width or more, leaves only it."""

    function = np.right_shift
