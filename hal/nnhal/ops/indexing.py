"""Reading and writing at indices that are data. One out of range is an invalid argument."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from nnhal.errors import InvalidArgumentError
from nnhal.graph.dims import Expr, Shape, static
from nnhal.graph.nodes import Operator
from nnhal.graph.operator import family, operator
from nnhal.graph.tolerance import Tolerance
from nnhal.graph.types import (
    INDICES,
    Array,
    TensorType,
)
from nnhal.ops.cases.draw import Draw, Operand, Sample
from nnhal.ops.checks import (
    AlongAxis,
    require,
    require_at_most,
    require_dtype,
    require_rank,
    require_same_dtype,
    require_shape,
)


@family
class Indexing(Operator):
    """With `wrap_negative`, indices from `-size` to -1 count from the end."""

    effort = 2

    wrap_negative: bool = True

    def checked(self, indices: Array, size: int) -> Array:
        low = -size if self.wrap_negative else 0
        outside = (indices < low) | (indices >= size)
        if outside.any():
            index = indices[outside].flat[0]
            raise InvalidArgumentError(f"index {index} is out of range for an axis of size {size}")
        return np.where(indices < 0, indices.astype(np.int64) + size, indices)

    def rows(self, x: Array, indices: Array) -> tuple[Array, ...]:
        """NumPy's index for positions that the last axis of `indices` holds."""
        return tuple(self.checked(indices[..., i], x.shape[i]) for i in range(indices.shape[-1]))

    def draw_rows(self, draw: Draw, x: Operand) -> Operand:
        depth = draw.integer(1, max(x.rank, 1))
        most = min(65, 200_000 // max(math.prod(x.shape[depth:]), 1))
        count = draw.size(most, least=0)
        leading = draw.pick((count,), (), (2, count))
        return draw.indices((*leading, depth), x.shape[:depth], self.wrap_negative)


def _rows_shape(x: TensorType, indices: TensorType) -> Shape:
    require_dtype(indices, INDICES, "indices")
    depth = indices.shape[-1] if indices.rank else 0
    require(isinstance(depth, int) and 1 <= depth <= x.rank, f"{indices} cannot index {x}")
    return indices.shape[:-1] + x.shape[static([depth])[0] :]


@family
class _ByElement(AlongAxis, Indexing):
    def check(self, x: TensorType, indices: TensorType) -> None:
        require_dtype(indices, INDICES, "indices")
        require_rank(indices, x.rank, "indices")
        for axis, (count, size) in enumerate(zip(indices.shape, x.shape, strict=True)):
            if axis != self.axis:
                require_at_most(count, size, f"indices are longer than the input on axis {axis}")

    def positions(self, x: Array, indices: Array) -> tuple[Array, ...]:
        grid: list[Array] = list(np.indices(indices.shape, sparse=True))
        grid[self.axis] = self.checked(indices, x.shape[self.axis])
        return tuple(grid)

    def draw_positions(self, draw: Draw, x: Operand) -> Operand:
        shape = [size if draw.chance(0.8) else draw.integer(0, size) for size in x.shape]
        size = x.shape[self.axis]
        shape[self.axis] = draw.pick(size, 1, size // 2, size + 3)
        return draw.indices(shape, size, self.wrap_negative)


@operator(number=90, since=1)
class Gather(AlongAxis, Indexing):
    """The slices of `x` along `axis` at `indices`, as NumPy's `take`."""

    moves_data = True

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        require_dtype(indices, INDICES, "indices")
        return x.with_shape(self.resized(x, *indices.shape))

    def reference(self, x: Array, indices: Array) -> Array:
        checked = self.checked(indices, x.shape[self.axis])
        index: Any = (*[slice(None)] * self.axis, checked)
        return np.asarray(x[index], x.dtype)

    def on_sizes(self, *inputs: Array) -> Array | None:
        x, indices = inputs
        if any(isinstance(index, Expr) for index in indices.flat):
            return None
        return self.reference(x, indices.astype(np.int64))

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        x = draw.given or draw.tensor(draw.shape(1), constant=0.4)
        op = draw.operator(cls, axis=draw.pick(0, *range(x.rank)))
        size = op.canonical(x.type).resized(x.type)
        count = draw.size(min(257, 200_000 // max(math.prod(static(size)), 1)), least=0)
        shape = draw.pick((count,), (), (2, count))
        return Sample(op, x, draw.indices(shape, x.shape[op.axis], op.wrap_negative))


@operator(number=91, since=1)
class GatherElements(_ByElement):
    """For each position of `indices`, the element of `x` there, but at that index along `axis`."""

    moves_data = True

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        self.check(x, indices)
        return x.with_shape(indices.shape)

    def reference(self, x: Array, indices: Array) -> Array:
        return x[self.positions(x, indices)]

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        x = draw.first(draw.shape(1))
        op = draw.operator(cls, x.rank)
        return Sample(op, x, op.draw_positions(draw, x))


@operator(number=92, since=1)
class GatherNd(Indexing):
    """The slices of `x` whose leading coordinates are the rows of the last axis of `indices`."""

    moves_data = True

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        return x.with_shape(_rows_shape(x, indices))

    def reference(self, x: Array, indices: Array) -> Array:
        return x[self.rows(x, indices)]

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        x, op = draw.first(draw.shape(1)), draw.operator(cls)
        return Sample(op, x, op.draw_rows(draw, x))


@family
class _Scatter(Indexing):
    combine: Literal["replace", "add", "mul", "max", "min"] = "replace"

    def scatter(self, x: Array, positions: tuple[Array, ...], updates: Array) -> Array:
        result = x.copy()
        if self.combine == "replace":
            # NumPy's own order among repeated positions depends on the memory layout.
            targets = np.arange(x.size).reshape(x.shape)[positions].ravel()[::-1]
            targets, last = np.unique(targets, return_index=True)
            result.reshape(-1)[targets] = updates.ravel()[::-1][last]
        else:
            ufuncs = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
            ufunc: Any = ufuncs[self.combine]
            ufunc.at(result, positions, updates)
        return result

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        if self.combine not in ("add", "mul"):
            return Tolerance(signed_zeros=self.combine == "replace")
        x, indices, updates = inputs
        adding: Any = self.replace(combine="add")
        counts = adding.reference(np.zeros(x.shape), indices, np.ones(updates.shape))
        sizes = adding.reference(np.abs(x), indices, np.abs(updates)) if adding == self else 0
        # Each update may round to the element type.
        return Tolerance(counts, floor=sizes)

    def draw_updates(self, draw: Draw, shape: Shape) -> Operand:
        if self.combine == "mul":
            return draw.factors(static(shape), math.prod(static(shape)))
        return draw.tensor(static(shape), "summable")


@operator(number=93, since=1)
class ScatterElements(_ByElement, _Scatter):
    """`x` with `updates` combined into the places that GatherElements reads, in row-major order."""

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        self.check(x, indices)
        require_same_dtype(x, updates)
        require_shape(updates, indices.shape, "updates")
        return x

    def reference(self, x: Array, indices: Array, updates: Array) -> Array:
        return self.scatter(x, self.positions(x, indices), updates)

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        x = draw.first(draw.shape(1), "summable")
        op = draw.operator(cls, x.rank)
        indices = op.draw_positions(draw, x)
        return Sample(op, x, indices, op.draw_updates(draw, indices.shape))


@operator(number=94, since=1)
class ScatterNd(_Scatter):
    """`x` with `updates` combined into the places that GatherNd reads, in row-major order."""

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        require_same_dtype(x, updates)
        require_shape(updates, _rows_shape(x, indices), "updates")
        return x

    def reference(self, x: Array, indices: Array, updates: Array) -> Array:
        return self.scatter(x, self.rows(x, indices), updates)

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        x, op = draw.first(draw.shape(1), "summable"), draw.operator(cls)
        indices = op.draw_rows(draw, x)
        return Sample(op, x, indices, op.draw_updates(draw, _rows_shape(x.type, indices.type)))
