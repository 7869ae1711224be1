"""Shorthands for casting, filling, reshaping, slicing, padding and changing layout."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate

import numpy.typing as npt

from nnhal.graph import dims
from nnhal.graph.dims import Dim
from nnhal.graph.nodes import Value
from nnhal.graph.types import INT64
from nnhal.ops.builder.constant_propagation import ConstantPropagation
from nnhal.ops.builder.emitter import Operand
from nnhal.ops.checks import normalize_axis, require

# Formats write "to the end" as a number at least this large.
_ENDLESS = 2**31 - 1


class ShapingMethods(ConstantPropagation):
    def to(self, x: Value, dtype: npt.DTypeLike) -> Value:
        """`x`, cast unless it has this element type."""
        return x if x.dtype == dtype else self.cast(x, dtype=dtype)

    def as_shape(self, x: Value, shape: Iterable[Dim]) -> Value:
        """`x`, reshaped unless it has this shape."""
        shape = tuple(shape)
        return x if x.shape == shape else self.reshape(x, shape=shape)

    def full(self, shape: Iterable[Dim], number: float, dtype: npt.DTypeLike) -> Value:
        return self.broadcast(self.constant(number, dtype), shape=tuple(shape))

    def arange(self, count: Dim, dtype: npt.DTypeLike = INT64) -> Value:
        """The numbers from 0 to `count - 1`."""
        return self.to(self.iota(count=count), dtype)

    def between(self, x: Value, low: Operand, high: Operand) -> Value:
        """`x`, limited to a range whose ends may be tensors."""
        return self.minimum(self.maximum(x, low), high)

    def within(self, x: Value, low: Operand, high: Operand) -> Value:
        """Whether `low <= x <= high`."""
        return self.bitwise_and(self.less_equal(low, x), self.less_equal(x, high))

    def along(self, vector: Value, axis: int, rank: int) -> Value:
        """`vector` with the given rank, lying along `axis`."""
        shape: list[Dim] = [1] * rank
        shape[normalize_axis(axis, rank)] = dims.product(vector.shape)
        return self.as_shape(vector, shape)

    def stack(self, parts: Sequence[Value], axis: int) -> Value:
        raised = [self.unsqueeze(part, axis) for part in parts]
        return raised[0] if len(raised) == 1 else self.concat(*raised, axis=axis)

    def pick(self, x: Value, axis: int, index: int) -> Value:
        """`x` at `index` along `axis`, without that axis."""
        return self.squeeze(self.narrow(x, axis, index, 1), axis)

    def split(self, x: Value, axis: int, parts: int | Sequence[Dim]) -> list[Value]:
        """`x` in so many equal parts along `axis`, or in parts of these sizes."""
        axis = normalize_axis(axis, x.rank)
        sizes = [x.shape[axis] // parts] * parts if isinstance(parts, int) else parts
        *starts, total = accumulate(sizes, initial=0)
        # The reshape fails if the parts do not add up.
        x = self.as_shape(x, (*x.shape[:axis], total, *x.shape[axis + 1 :]))
        return [self.narrow(x, axis, *part) for part in zip(starts, sizes, strict=True)]

    def unsqueeze(self, x: Value, *axes: int) -> Value:
        """`x` with new axes of size 1, at these places of the result."""
        shape = list(x.shape)
        for axis in sorted(normalize_axis(axis, x.rank + len(axes)) for axis in axes):
            shape.insert(axis, 1)
        return self.reshape(x, shape=shape)

    def squeeze(self, x: Value, *axes: int) -> Value:
        """`x` without these axes, which have size 1."""
        dropped = {normalize_axis(axis, x.rank) for axis in axes}
        return self.reshape(x, shape=[dim for i, dim in enumerate(x.shape) if i not in dropped])

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        """As NumPy's `moveaxis`. `move_axis(x, 1, -1)` turns channels-first into channels-last."""
        perm = list(range(x.rank))
        moved = perm.pop(normalize_axis(source, x.rank))
        perm.insert(normalize_axis(destination, x.rank), moved)
        return x if perm == sorted(perm) else self.transpose(x, perm=perm)

    def narrow(self, x: Value, axis: int, start: Dim, count: Dim, step: int = 1) -> Value:
        """`count` elements along `axis`, from `start`. All of them must lie inside `x`."""
        axis = normalize_axis(axis, x.rank)
        starts: list[Dim] = [0] * x.rank
        steps, shape = [1] * x.rank, list(x.shape)
        starts[axis], steps[axis], shape[axis] = start, step, count
        return self.slice(x, starts=starts, steps=steps, shape=shape)

    def slice_axis(
        self, x: Value, axis: int, start: Dim | None = None, stop: Dim | None = None, step: int = 1
    ) -> Value:
        """Python's `start:stop:step` along `axis`: negative from the end, clamped to the size."""
        require(step != 0, "a slice's step is 0")
        size = x.shape[normalize_axis(axis, x.rank)]
        low, high = (0, size) if step > 0 else (-1, size - 1)

        def place(index: Dim | None, default: Dim) -> Dim:
            if index is None:
                return default
            if isinstance(index, int) and abs(index) >= _ENDLESS > dims.bounds(size)[0]:
                return high if index > 0 else low
            return dims.if_negative(
                index, dims.maximum(index + size, low), dims.minimum(index, high)
            )

        first, end = (place(start, low), place(stop, high))
        if step < 0:
            first, end = place(start, high), place(stop, low)
        span = end - first if step > 0 else first - end
        count = dims.maximum((span - 1) // abs(step) + 1, 0)
        if step == 1 and first == 0 and count == size:
            return x
        return self.narrow(x, axis, first, count, step)

    def pad_axis(self, x: Value, axis: int, before: Dim, after: Dim, value: float = 0) -> Value:
        """`x` with `value` around it along `axis`. A negative amount crops."""
        axis = normalize_axis(axis, x.rank)
        size = x.shape[axis] + before + after

        def only_here(amount: Dim) -> Sequence[Dim]:
            return [dims.maximum(amount, 0) if i == axis else 0 for i in range(x.rank)]

        x = self.pad(x, before=only_here(before), after=only_here(after), value=value)
        if dims.bounds(dims.minimum(before, after))[0] >= 0:
            return x
        return self.narrow(x, axis, dims.maximum(-before, 0), size)
