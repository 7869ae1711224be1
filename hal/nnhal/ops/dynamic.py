"""Host operators that turn sizes into data, and data into sizes."""

from __future__ import annotations

import numpy as np

from nnhal.errors import InvalidArgumentError
from nnhal.graph.dims import Dim, Shape, Symbol, static
from nnhal.graph.operator import HostOperator, family, operator
from nnhal.graph.types import (
    BOOL,
    INT64,
    INTEGERS,
    Array,
    TensorType,
)
from nnhal.ops.checks import (
    same_dim,
)


@operator(number=200, since=1)
class Sizes(HostOperator):
    """An int64 vector that holds `values`, which may be symbolic."""

    values: Shape

    def infer(self) -> TensorType:
        return TensorType(INT64, (len(self.values),))

    def reference(self) -> Array:
        return np.array(self.values, np.int64)


@operator(number=201, since=1)
class Iota(HostOperator):
    """The int64 numbers from 0 to `count - 1`."""

    count: Dim

    def infer(self) -> TensorType:
        return TensorType(INT64, (self.count,))

    def reference(self) -> Array:
        return np.arange(static([self.count])[0], dtype=np.int64)


@operator(number=202, since=1)
class ReadSizes(HostOperator):
    """Gives the symbols `sizes` the values of the elements of `x`."""

    dtypes = INTEGERS

    sizes: tuple[Symbol, ...]

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        same_dim(x.size, len(self.sizes), "the counts of elements and symbols")
        return ()

    def reference(self, x: Array) -> tuple[Array, ...]:
        return ()


@operator(number=203, since=1)
class Check(HostOperator):
    """Fails the call with `message`, as an invalid argument, unless all of `condition` is true."""

    dtypes = (BOOL,)

    message: str

    @property
    def has_effect(self) -> bool:
        return True

    def infer(self, condition: TensorType) -> tuple[TensorType, ...]:
        return ()

    def reference(self, condition: Array) -> tuple[Array, ...]:
        if not condition.all():
            raise InvalidArgumentError(self.message)
        return ()


@family
class Selection(HostOperator):
    """Its first output has `count` rows, as many as the data gives."""

    count: Symbol


@operator(number=204, since=1)
class NonZero(Selection):
    """The int64 coordinates `[count, rank]` of the elements that are not 0, in row-major order."""

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(INT64, (self.count, x.rank))

    def reference(self, x: Array) -> Array:
        return np.argwhere(x)
