"""Operators that rearrange elements without looking at them."""

from __future__ import annotations

import math
from typing import Any, Literal, Self

import numpy as np

from nnhal.graph import dims
from nnhal.graph.constraints import require_equal
from nnhal.graph.dims import Shape, static
from nnhal.graph.nodes import Operator
from nnhal.graph.operator import operator
from nnhal.graph.types import (
    FLOATS,
    Array,
    TensorType,
    kind_of,
    value_range,
)
from nnhal.ops.cases.draw import Draw, Sample
from nnhal.ops.checks import (
    AlongAxis,
    normalize_axis,
    require,
    require_at_most,
    require_broadcasts_to,
    require_rank,
    require_same_dtype,
    same_dim,
)


class Movement(Operator):
    moves_data = True

    def on_sizes(self, *inputs: Array) -> Array | None:
        return np.asarray(self.reference(*inputs), object)


@operator(number=80, since=1)
class Reshape(Movement):
    """The same elements in the same order, as `shape`. The builder works out one size of -1."""

    shape: Shape

    def canonical(self, *inputs: TensorType) -> Self:
        if -1 not in self.shape:
            return self
        require(self.shape.count(-1) == 1, f"{list(self.shape)} has more than one -1")
        rest = dims.floor_divide(inputs[0].size, -dims.product(self.shape))
        return self.replace(shape=[rest if dim == -1 else dim for dim in self.shape])

    def infer(self, x: TensorType) -> TensorType:
        result = x.with_shape(self.shape)
        require_equal([x.size], [result.size], "cannot reshape {} to {}", x, self.shape)
        return result

    def reference(self, x: Array) -> Array:
        return x.reshape(static(self.shape))

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        x = draw.first(draw.shape())
        sizes = draw.shuffled(x.shape) if draw.chance(0.3) else list(x.shape)
        cut = draw.integer(0, x.rank)
        half = 2 if math.prod(sizes[cut:]) % 2 == 0 and draw.chance(0.5) else 1
        shapes = (
            (x.data.size,),
            (math.prod(sizes[:cut]), math.prod(sizes[cut:])),
            (*sizes[:cut], half, math.prod(sizes[cut:]) // half),
            [size for size in sizes if size != 1],
        )
        return Sample(cls(shape=tuple(draw.pick(*shapes))), x)


@operator(number=81, since=1)
class Transpose(Movement):
    """Axis `i` of the result is axis `perm[i]` of `x`."""

    effort = 3

    perm: tuple[int, ...]

    def canonical(self, *inputs: TensorType) -> Self:
        return self.replace(perm=[normalize_axis(axis, inputs[0].rank) for axis in self.perm])

    def infer(self, x: TensorType) -> TensorType:
        require(sorted(self.perm) == list(range(x.rank)), f"{self.perm} does not permute {x}")
        return x.with_shape([x.shape[axis] for axis in self.perm])

    def reference(self, x: Array) -> Array:
        return x.transpose(self.perm)

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        x = draw.first(draw.shape(0 if draw.theme == "degenerate" else 2))
        return Sample(cls(perm=tuple(draw.shuffled(range(x.rank)[::-1]))), x)


@operator(number=82, since=1)
class Broadcast(Movement):
    """`x` repeated to `shape`, along its axes of size 1 and new leading ones."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        require_broadcasts_to(x, self.shape, "the input")
        return x.with_shape(self.shape)

    def reference(self, x: Array) -> Array:
        return np.broadcast_to(x, static(self.shape))

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        if draw.given:
            shape = tuple(draw.pick(3, 1) if size == 1 else size for size in draw.given.shape)
            return Sample(cls(shape=shape), draw.given)
        shape = draw.shape()
        return Sample(cls(shape=shape), draw.first(draw.narrowed(shape)))


@operator(number=83, since=1)
class Slice(Movement):
    """Along each axis, `shape` elements from `starts` in `steps`, which may be negative.

    All of them lie inside `x`, unless the result is empty.
    """

    effort = 2

    starts: Shape
    steps: tuple[int, ...]
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        lengths = {len(self.starts), len(self.steps), len(self.shape)}
        require(lengths == {x.rank}, f"needs a start, a step and a size for each axis of {x}")
        require(0 not in self.steps, "a step is 0")
        axes = zip(x.shape, self.starts, self.steps, self.shape, strict=True)
        for size, start, step, count in axes:
            for index in (start, start + (count - 1) * step):
                for a, b, end in ((0, index, "begins before"), (index, size - 1, "reaches past")):
                    require_at_most(a, b, f"the slice {end} the tensor", unless_zero=self.shape)
        return x.with_shape(self.shape)

    def reference(self, x: Array) -> Array:
        shape = static(self.shape)
        if 0 in shape:
            return np.empty(shape, x.dtype)
        tails: Any = (*map(slice, static(self.starts), [None] * x.ndim, self.steps), ...)
        heads: Any = (*map(slice, shape), ...)
        return np.asarray(x[tails][heads])

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        x = draw.first(draw.shape())
        spans = []
        for size in x.shape:
            span = range(size)
            if size and draw.chance(0.6):
                span = span[draw.integer(0, size // 2) : size - draw.integer(0, (size - 1) // 2)]
                far = (4, 5, 8, 17, -3, -9) * draw.patterned
                span = span[:: draw.pick(1, 1, 2, -1, 3, -2, *far)]
            spans.append(span)
        starts, steps = tuple(s.start for s in spans), tuple(s.step for s in spans)
        return Sample(cls(starts=starts, steps=steps, shape=tuple(map(len, spans))), x)


@operator(number=84, since=1)
class Concat(AlongAxis, Movement):
    """The inputs joined along `axis`."""

    effort = 2

    def infer(self, *parts: TensorType) -> TensorType:
        require_same_dtype(*parts)
        shape = list(parts[0].shape)
        for part in parts[1:]:
            require_rank(part, len(shape), "each part")
            for axis, dim in enumerate(part.shape):
                joined = axis == self.axis
                shape[axis] = shape[axis] + dim if joined else same_dim(shape[axis], dim, "sizes")
        return parts[0].with_shape(shape)

    def reference(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        parts = [draw.first(draw.shape(1))]
        op = draw.operator(cls, parts[0].rank).canonical(parts[0].type)
        own = parts[0].shape[op.axis]
        counts = (1, 1, 2, 0, 3, 3, 8, 33, *(4, 16, 65, 130, 260) * draw.patterned)
        count = 1 if draw.large else draw.pick(*counts)
        draw.bounded((count // 2, *parts[0].shape))
        for _ in range(count):
            size = 0 if draw.rarely(0.03) else draw.pick(own, 1, own // 2 + 2)
            parts.append(draw.tensor(static(op.resized(parts[0].type, size))))
        return Sample(op, *draw.shuffled(parts))


@operator(number=85, since=1)
class Pad(Operator):
    """`x` with `before` and `after` more elements along each axis, as NumPy's `pad`.

    Neither is negative. `value` is for the `constant` mode, and fits the element type.
    """

    moves_data = True
    effort = 2

    before: Shape
    after: Shape
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant"
    value: float = 0.0

    def infer(self, x: TensorType) -> TensorType:
        require(len(self.before) == len(self.after) == x.rank, f"needs pads for each axis of {x}")
        for size, before, after in zip(x.shape, self.before, self.after, strict=True):
            require_at_most(0, dims.minimum(before, after), "padding is negative")
            if self.mode != "constant":
                problem = f"an empty axis cannot be padded in mode {self.mode}"
                require_at_most(1, size, problem, unless_zero=[before + after])
        if x.dtype not in FLOATS:
            low, high = value_range(x.dtype)
            fits = low <= self.value <= high and self.value.is_integer()
            require(fits, f"value={self.value} does not fit {x.dtype}")
        return x.with_shape(
            [size + a + b for size, a, b in zip(x.shape, self.before, self.after, strict=True)]
        )

    def reference(self, x: Array) -> Array:
        widths = list(zip(static(self.before), static(self.after), strict=True))
        if not widths:
            return x
        if self.mode == "constant":
            return np.pad(x, widths, constant_values=np.array(self.value).astype(x.dtype))
        return np.pad(x, widths, self.mode)

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        x = draw.first(draw.shape())
        mode = draw.pick("constant", "constant", "constant", "edge", "reflect", "symmetric", "wrap")
        # Padding longer than the axis repeats it more than once.
        beyond = mode in ("constant", "edge") or draw.rarely(0.3)
        roomy = x.data.size < 4096 or draw.steering is not None
        padded = [draw.chance(0.5) and (size > 8 or roomy) for size in x.shape]
        far = 35 if x.rank < 3 and draw.chance(0.3) else 4
        far = draw.pick(far, 20, 70, 400) if draw.patterned else far
        reaches = [
            here * (far if beyond else min(4, max(size - 1, 0)))
            for here, size in zip(padded, x.shape, strict=True)
        ]
        before, after = (tuple(draw.integer(0, most) for most in reaches) for _ in range(2))
        more = {"f": (-1.5, 0.1, -math.inf), "i": (-7, 100), "u": (200,), "b": ()}[
            kind_of(draw.dtype)
        ]
        value = draw.pick(0, 0, 1, *more[: 2 if draw.stored is not None else None])
        return Sample(draw.operator(cls, before=before, after=after, mode=mode, value=value), x)
