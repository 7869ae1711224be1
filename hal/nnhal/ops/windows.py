"""Convolution and pooling of `x[N, spatial..., C]`, with one to three spatial axes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, reduce
from typing import Any, Self

import numpy as np

from nnhal.graph import dims
from nnhal.graph.constraints import require_any
from nnhal.graph.dims import Shape, Sizes, static
from nnhal.graph.nodes import Node, Operator, Value
from nnhal.graph.operator import Composite, family, operator
from nnhal.graph.tolerance import Tolerance
from nnhal.graph.types import (
    FLOATS,
    NUMBERS,
    Array,
    TensorType,
    value_range,
)
from nnhal.ops import work
from nnhal.ops.builder import GraphBuilder
from nnhal.ops.cases.draw import Draw, Operand, Sample
from nnhal.ops.cases.windows import CONVOLUTIONS, draw_geometry, draw_pooling
from nnhal.ops.checks import (
    require,
    require_at_most,
    require_rank,
    require_same_dtype,
    require_shape,
    same_dim,
)
from nnhal.ops.reduction import summed

# The outputs along an axis of Winograd's F(6, 3). Larger tiles are too inexact to be used.
_LARGEST_TILE = 6


@family
class Windowed(Operator):
    """Each attribute has one entry for each spatial axis; the builder fills in empty ones."""

    dtypes = FLOATS

    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    before: Shape = ()
    after: Shape = ()

    def canonical(self, *inputs: TensorType) -> Self:
        filled = {
            name: (int(name in ("strides", "dilations")),) * (inputs[0].rank - 2)
            for name, value in self.attributes.items()
            if value == ()
        }
        return self.replace(**filled)

    def check(self, x: TensorType, window: Shape) -> None:
        require(3 <= x.rank <= 5, f"the input must have one to three spatial axes, but is {x}")
        for name, value in (self.attributes | {"window": window}).items():
            if isinstance(value, tuple):
                require(len(value) == x.rank - 2, f"{name}={value} does not fit the input {x}")
        for size in (*self.strides, *self.dilations, *window):
            require_at_most(1, size, "a stride, dilation or window size is not positive")

    def reaches(self, window: Shape) -> Shape:
        return tuple((size - 1) * gap + 1 for size, gap in zip(window, self.dilations, strict=True))

    def positions(self, spatial: Shape, window: Shape) -> Shape:
        """How many places the window takes along each axis."""
        counts = []
        for size, reach, stride, before, after in zip(
            spatial, self.reaches(window), self.strides, self.before, self.after, strict=True
        ):
            require_at_most(0, dims.minimum(before, after), "padding is negative")
            require_at_most(reach, size + before + after, "the window exceeds the padded input")
            counts.append((size + before + after - reach) // stride + 1)
        return tuple(counts)

    def taps(self, window: Shape, counts: Shape) -> Iterator[tuple[tuple[int, ...], Any]]:
        """Each offset in the window, with the index of what it meets in all of its places."""
        for offset in np.ndindex(*static(window)):
            spans = (
                slice(tap * gap, tap * gap + count * stride, stride)
                for tap, gap, count, stride in zip(
                    offset, self.dilations, static(counts), self.strides, strict=True
                )
            )
            yield offset, (slice(None), *spans)

    def windows(
        self, x: Array, window: Shape, fill: Any
    ) -> Iterator[tuple[tuple[int, ...], Array]]:
        padded = _pad(x, self.before, self.after, fill)
        for offset, index in self.taps(window, self.positions(x.shape[1:-1], window)):
            yield offset, padded[index]

    def _overhead(self, node: Node, sizes: Sizes) -> int:
        window = self.window if isinstance(self, Pool) else node.inputs[1].shape[1:-1]
        # A transposed convolution's padding crops a larger result.
        image = node.output if isinstance(self, ConvTranspose) else node.inputs[0]
        batch, *spatial, channels = image.shape
        axes = zip(*(static(s, sizes) for s in (spatial, self.before, self.after)), strict=True)
        padded = tuple(size + abs(before) + abs(after) for size, before, after in axes)
        each_tap = work.count(node.output.shape, sizes) + work.ELEMENTS_PER_ROUND
        return work.count((batch, *padded, channels), sizes) + work.count(window, sizes) * each_tap


def _pad(x: Array, before: Shape, after: Shape, fill: Any) -> Array:
    widths = [(0, 0), *zip(static(before), static(after), strict=True), (0, 0)]
    return np.pad(x, widths, constant_values=np.array(fill, x.dtype))


@family
class Convolution(Windowed):
    groups: int = 1

    def check_operands(self, x: TensorType, weights: TensorType, bias: TensorType | None) -> None:
        require_same_dtype(x, weights, bias)
        require_rank(weights, x.rank, "weights")
        self.check(x, weights.shape[1:-1])
        rest = weights.shape[0] % self.groups if self.groups > 0 else 1
        problem = "groups={} does not divide the outputs of the weights {}"
        require_any(problem, self.groups, weights, zero=[rest])
        same_dim(x.shape[-1], weights.shape[-1] * self.groups, "the input's and weights' channels")
        if bias is not None:
            require_shape(bias, weights.shape[:1], "bias")

    def mix(self, x: Array, weights: Array, offset: tuple[int, ...]) -> Array:
        """The channels of `x` times one tap of the weights, group by group."""
        outputs, depth = weights.shape[0], weights.shape[-1]
        tap = np.moveaxis(weights, 0, -2)[offset].reshape(
            self.groups, outputs // self.groups, depth
        )
        rows = x.reshape(math.prod(x.shape[:-1]), self.groups, depth)
        if depth == 1:
            mixed = rows * tap[:, :, 0]
        else:
            mixed = (rows.swapaxes(0, 1) @ np.ascontiguousarray(tap.swapaxes(1, 2))).swapaxes(0, 1)
        return np.asarray(mixed.reshape(*x.shape[:-1], outputs))

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        x, weights, *bias = inputs
        direct = summed(self, inputs, math.prod(weights.shape[1:]))
        if max(self.strides) > 1 or max(weights.shape[1:-1]) == 1:
            return direct
        return replace(direct, tiled=cache(lambda: self._tiled(y, x, weights, *bias)))

    def _tiled(self, y: Array, x: Array, weights: Array, *bias: Array) -> Array:
        """Winograd's transforms mix the pixels of a tile, so each weight meets the largest input
        of its own channel in any tile that holds the output."""
        greatest, window = np.abs(x), weights.shape[1:-1]
        for axis, (size, gap, before) in enumerate(
            zip(window, self.dilations, static(self.before), strict=True), start=1
        ):
            margin = (_LARGEST_TILE - 1) * (size > 1)
            first = before - (size - 1) * gap if isinstance(self, ConvTranspose) else -before
            places = first + np.arange(y.shape[axis])
            # What lies outside the input is one more index, which holds zeros.
            padded = np.insert(greatest, x.shape[axis], 0, axis)
            taps = (places + tap * gap for tap in range(-margin, size + margin))
            inside = (np.where((at >= 0) & (at < x.shape[axis]), at, -1) for at in taps)
            greatest = reduce(np.maximum, (padded.take(at, axis) for at in inside))
        sums = np.abs(weights).sum(tuple(range(1, x.ndim - 1)), keepdims=True)
        return np.asarray(self.mix(greatest, sums, (0,) * len(window)) + sum(map(np.abs, bias)))

    @classmethod
    def with_weights(
        cls, draw: Draw, x: Operand, window: Sequence[int], outputs: int = 0, **attributes: Any
    ) -> Sample:
        channels = x.shape[-1]
        groups = attributes.pop("groups", 0) or draw.pick(1, 1, 1, channels, draw.divisor(channels))
        if groups == channels > 1:
            outputs = outputs or groups * draw.pick(1, 1, 1, 2, 3, *(4, 8) * draw.patterned)
        shape = (outputs or groups * draw.size(max(130 // groups, 2)), *window, channels // groups)
        weights = draw.weights(shape, math.prod(shape[1:]))
        return Sample(cls(groups=groups, **attributes), x, weights, draw.bias(x, weights))

    def _depth(self, node: Node, sizes: Sizes) -> int:
        return work.count(node.inputs[1].shape[1:], sizes)


@operator(number=125, since=1)
class Conv(Convolution):
    """Cross-correlation with `weights[O, spatial..., C / groups]`, plus `bias[O]`.

    The input is padded with `before` and `after` zeros. A driver may skip the padding, so a weight
    that is not finite leaves open the outputs at which it meets padding.
    """

    effort = 16

    def infer(
        self, x: TensorType, weights: TensorType, bias: TensorType | None = None
    ) -> TensorType:
        self.check_operands(x, weights, bias)
        spatial = self.positions(x.shape[1:-1], weights.shape[1:-1])
        return x.with_shape((x.shape[0], *spatial, weights.shape[0]))

    def reference(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        windows = self.windows(x, weights.shape[1:-1], 0)
        total = sum(self.mix(part, weights, offset) for offset, part in windows)
        return np.asarray(total + (0 if bias is None else bias))

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        if not draw.large:
            x = draw.image("summable")
            window, geometry = draw_geometry(draw, x.shape[1:-1], overhang=True)
            return cls.with_weights(draw, x, window, **geometry)
        side, channels, outputs, size, stride, groups = draw.layer(*CONVOLUTIONS)
        x = draw.first((1, side, side, channels), "tame", scales="any")
        pads = (size // 2 * (size > stride),) * 2
        geometry = {"strides": (stride,) * 2, "before": pads, "after": pads}
        return cls.with_weights(draw, x, (size, size), outputs, groups=groups, **geometry)


@operator(number=126, since=1)
class ConvTranspose(Convolution, Composite):
    """Transposed convolution with `weights[O, spatial..., C / groups]`, plus `bias[O]`.

    Input position `i` adds to output position `i * stride + tap * dilation - before`. An axis has
    `(size - 1) * stride + (window - 1) * dilation + 1 - before - after` outputs, so `before` and
    `after` crop, and a negative one extends.
    """

    effort = 4

    def _full(self, spatial: Shape, window: Shape) -> Shape:
        axes = zip(spatial, self.strides, self.reaches(window), strict=True)
        return tuple((size - 1) * stride + reach for size, stride, reach in axes)

    def infer(
        self, x: TensorType, weights: TensorType, bias: TensorType | None = None
    ) -> TensorType:
        self.check_operands(x, weights, bias)
        full = self._full(x.shape[1:-1], weights.shape[1:-1])
        spatial = [size - a - b for size, a, b in zip(full, self.before, self.after, strict=True)]
        for size in (*x.shape[1:-1], *spatial):
            require_at_most(1, size, "a spatial axis is empty")
        return x.with_shape((x.shape[0], *spatial, weights.shape[0]))

    def reference(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        spatial, window = x.shape[1:-1], weights.shape[1:-1]
        y = np.zeros((x.shape[0], *static(self._full(spatial, window)), weights.shape[0]))
        for offset, index in self.taps(window, spatial):
            y[index] += self.mix(x, weights, offset)
        before, after = static(self.before), static(self.after)
        y = _pad(y, tuple(max(-n, 0) for n in before), tuple(max(-n, 0) for n in after), 0)
        crops = (
            slice(max(a, 0), -b if b > 0 else None) for a, b in zip(before, after, strict=True)
        )
        return np.asarray(y[(slice(None), *crops)] + (0 if bias is None else bias))

    def decompose(
        self, b: GraphBuilder, x: Value, weights: Value, bias: Value | None = None
    ) -> Value:
        reaches = self.reaches(weights.shape[1:-1])
        for axis, (stride, reach, before, after) in enumerate(
            zip(self.strides, reaches, self.before, self.after, strict=True), start=1
        ):
            shape = list(x.shape)
            shape[axis] *= stride
            spread = b.pad_axis(b.unsqueeze(x, axis + 1), axis + 1, 0, stride - 1)
            x = b.reshape(spread, shape=shape)
            x = b.pad_axis(x, axis, reach - 1 - before, reach - stride - after)
            weights = b.slice_axis(weights, axis, step=-1)
        return b.conv(x, weights, bias, dilations=self.dilations, groups=self.groups)

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        if draw.large:
            x = draw.first((1, *draw.layer((16, 16, 128), (40, 30, 32))), "tame", scales="any")
        else:
            x = draw.image("summable", 33)
        window, geometry = draw_geometry(draw, x.shape[1:-1], overhang=False, widest=4)
        # What a convolution's stride leaves over, its transpose adds at the end.
        geometry["after"] = [
            min(pad, size - 1) - draw.integer(0, stride - 1)
            for pad, size, stride in zip(
                geometry["after"], window, geometry["strides"], strict=True
            )
        ]
        if draw.rarely(0.1):
            geometry["before"] = [pad - 2 for pad in geometry["before"]]
        return cls.with_weights(draw, x, window, **geometry)


@family
class Pool(Windowed):
    effort = 4

    window: Shape

    def infer(self, x: TensorType) -> TensorType:
        self.check(x, self.window)
        return x.with_shape((x.shape[0], *self.positions(x.shape[1:-1], self.window), x.shape[-1]))


@operator(number=127, since=1)
class MaxPool(Pool):
    """The maximum of each window; NaN if it holds one. Padding counts as the type's least value."""

    dtypes = NUMBERS

    def reference(self, x: Array) -> Array:
        parts = (part for _, part in self.windows(x, self.window, value_range(x.dtype)[0]))
        return reduce(np.maximum, parts)

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        return Tolerance()

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        x, attributes = draw_pooling(draw, "any")
        return Sample(cls(**attributes), x)


@operator(number=128, since=1)
class AveragePool(Pool):
    """The sum of each window, divided by how many of its taps are counted.

    Taps on the input are counted, and so are those on the nearest `counted_before` and
    `counted_after` elements of the padding.
    """

    counted_before: Shape = ()
    counted_after: Shape = ()

    def infer(self, x: TensorType) -> TensorType:
        result = super().infer(x)
        for counted, pad in zip(
            self.counted_before + self.counted_after, self.before + self.after, strict=True
        ):
            require_at_most(0, counted, "the counted padding is negative")
            require_at_most(counted, pad, "more padding is counted than there is")
        return result

    def reference(self, x: Array) -> Array:
        counted = _pad(np.ones((1, *x.shape[1:-1], 1)), self.counted_before, self.counted_after, 1)
        uncounted = self.replace(
            before=np.subtract(static(self.before), static(self.counted_before)),
            after=np.subtract(static(self.after), static(self.counted_after)),
        )
        total = sum(part for _, part in self.windows(x, self.window, 0))
        return np.asarray(
            total / sum(part for _, part in uncounted.windows(counted, self.window, 0))
        )

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        return summed(self, inputs, math.prod(static(self.window)))

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        x, attributes = draw_pooling(draw, "summable")
        partly, wholly = draw.rarely(0.2), draw.chance(0.5)
        for side in ("before", "after"):
            counts = [draw.integer(0, n) if partly else n * wholly for n in attributes[side]]
            attributes[f"counted_{side}"] = counts
        return Sample(cls(**attributes), x)
