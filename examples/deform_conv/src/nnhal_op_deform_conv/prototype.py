"""The operator's one definition."""

from __future__ import annotations

import itertools
from importlib.resources import files
from typing import Any

import numpy as np

import nnhal
from nnhal import Builder, Value, ops
from nnhal.adapter import Dim
from nnhal.ops import Array, TensorType

# Larger offsets, and NaN, sample nothing. The kernels have the same limit.
FAR = 2**24


def from_torchvision(b: Builder, inputs: list[Value], given: dict[str, Any]) -> Value:
    """Its tensors are channels-first, and it always passes a mask and a bias."""
    if (given["groups"], given["offset_groups"]) != (1, 1):
        raise nnhal.UnsupportedError("example.DeformConv has no groups")
    *images, bias = inputs
    op = DeformConv(
        strides=(given["stride_h"], given["stride_w"]),
        pads=(given["pad_h"], given["pad_w"]),
        dilations=(given["dilation_h"], given["dilation_w"]),
    )
    used = images if given["use_mask"] else images[:3]
    (y,) = b.apply(op, *(b.transpose(x, perm=(0, 2, 3, 1)) for x in used))
    return b.transpose(b.add(y, bias), perm=(0, 3, 1, 2))


@ops.custom("example", version=1)
class DeformConv(ops.Composite):
    """A convolution whose taps are moved by `offsets` and scaled by `mask`, at each position.

    The shapes are `x[N, H, W, C]`, `weights[O, KH, KW, C]`, `offsets[N, OH, OW, KH * KW * 2]` with
    the row's offset first, and `mask[N, OH, OW, KH * KW]`. A tap interpolates between the four
    pixels around it, which are 0 outside the image. `pads` apply to both sides of an axis.
    """

    strides: tuple[int, ...] = (1, 1)
    pads: tuple[int, ...] = (0, 0)
    dilations: tuple[int, ...] = (1, 1)

    dtypes = (np.dtype("float32"),)
    kernels = (
        ops.Kernel(
            "cpu", str(files(__package__) / "libcpu.so"), dtypes=dtypes, layouts={"x": "rows"}
        ),
        ops.Kernel("opencl", str(files(__package__) / "opencl.cl"), dtypes=dtypes),
    )
    mappings = (
        ops.Mapping("torch", "example::deform_conv"),
        ops.Mapping("torch", "torchvision::deform_conv2d", from_torchvision),
        ops.Mapping("tensorflow", "DeformConv"),
        ops.Mapping("onnx", "example::DeformConv"),
        ops.Mapping("tflite", "DeformConv"),
        ops.Mapping("mindspore", "DeformConv"),
    )

    def output_size(self, axis: int, size: Any, window: Any) -> Any:
        span = self.dilations[axis] * (window - 1) + 1
        return (size + 2 * self.pads[axis] - span) // self.strides[axis] + 1

    def infer(
        self,
        x: TensorType,
        weights: TensorType,
        offsets: TensorType,
        mask: TensorType | None = None,
    ) -> TensorType:
        for pair, least in ((self.strides, 1), (self.pads, 0), (self.dilations, 1)):
            fits = len(pair) == 2 and all(least <= number < 256 for number in pair)
            ops.require(fits, f"{pair} must be two numbers from {least} to 255")
        for tensor in filter(None, (x, weights, offsets, mask)):
            ops.require((tensor.dtype, tensor.rank) == (x.dtype, 4), f"{tensor} does not suit {x}")
        (batch, *image, channels), (filters, *window, depth) = x.shape, weights.shape
        ops.require(all(isinstance(n, int) and n for n in window), "the window must be fixed")
        ops.same_dim(channels, depth, "the channels of x and weights")
        shape: list[Dim] = [batch, *map(self.output_size, (0, 1), image, window)]
        taps = window[0] * window[1]
        for given, last in ((offsets, 2 * taps), (mask, taps)):
            for found, size in zip(given.shape if given else (), [*shape, last], strict=False):
                ops.same_dim(found, size, f"the sizes of {given} and of what it must be")
        return TensorType(x.dtype, (*shape, filters))

    def origins(self, axis: int, window: tuple[Any, ...]) -> Array:
        """Where each tap lies along an axis, relative to its window's strided position."""
        taps: Array = np.indices(window)[axis].ravel() * self.dilations[axis] - self.pads[axis]
        return taps

    def reference(
        self, x: Array, weights: Array, offsets: Array, mask: Array | None = None
    ) -> Array:
        (_, *image, _), (filters, *window, channels) = x.shape, weights.shape
        taps = window[0] * window[1]
        moves = np.where(np.abs(offsets) < FAR, offsets, FAR).reshape(*offsets.shape[:3], taps, 2)
        batch, *positions = np.indices((*offsets.shape[:3], 1), sparse=True)[:3]
        # One more row and column hold the zeros that lie outside.
        padded = np.pad(x, ((0, 0), (0, 1), (0, 1), (0, 0)))
        columns = np.zeros((*moves.shape[:4], channels))
        for corner in itertools.product((0, 1), repeat=2):
            share, places = 1.0 if mask is None else mask, []
            for axis, step in enumerate(corner):
                whole, part = np.divmod(moves[..., axis], 1)
                start = positions[axis] * self.strides[axis] + self.origins(axis, tuple(window))
                place = start + whole.astype(np.int64) + step
                places.append(np.where((place >= 0) & (place < image[axis]), place, -1))
                share = share * (part if step else 1 - part)
            columns += padded[batch, places[0], places[1]] * np.asarray(share)[..., None]
        return np.tensordot(columns, weights.reshape(filters, taps, channels), ((3, 4), (1, 2)))

    def decompose(
        self,
        b: ops.GraphBuilder,
        x: Value,
        weights: Value,
        offsets: Value,
        mask: Value | None = None,
    ) -> Value:
        (batch, height, width, channels), (filters, *window, _) = x.shape, weights.shape
        grid, taps = offsets.shape[:3], window[0] * window[1]
        moves = b.select(b.less(b.abs(offsets), FAR), offsets, FAR)

        def counting(axis: int) -> Value:
            shape = [grid[axis] if i == axis else 1 for i in range(4)]
            return b.reshape(b.iota(count=grid[axis]), shape=shape)

        def neighbours(axis: int, size: Dim) -> list[tuple[Value, Value]]:
            """The two pixels along an axis, as indices into the padded image, with their shares."""
            move = b.slice_axis(moves, 3, axis, step=2)
            whole = b.floor(move)
            part = b.sub(move, whole)
            start = b.mul(counting(axis + 1), self.strides[axis])
            start = b.add(start, self.origins(axis, tuple(window)) + 1)
            first = b.add(start, b.cast(whole, dtype="int64"))
            places = [b.minimum(b.maximum(b.add(first, step), 0), size + 1) for step in (0, 1)]
            return [(places[0], b.sub(1, part)), (places[1], part)]

        padded = b.pad_axis(b.pad_axis(x, 1, 1, 1), 2, 1, 1)
        pixels = b.reshape(padded, shape=[batch * (height + 2) * (width + 2), channels])
        first_row, columns = b.mul(counting(0), height + 2), None
        corners = itertools.product(neighbours(0, height), neighbours(1, width))
        for (row, down), (column, across) in corners:
            share = b.mul(down, across) if mask is None else b.mul(b.mul(down, across), mask)
            index = b.add(b.mul(b.add(first_row, row), width + 2), column)
            term = b.mul(b.gather(pixels, index, axis=0), b.reshape(share, shape=[*grid, taps, 1]))
            columns = term if columns is None else b.add(columns, term)
        assert columns is not None
        return b.linear(
            b.reshape(columns, shape=[*grid, taps * channels]),
            b.reshape(weights, shape=[filters, taps * channels]),
        )

    def tolerance(self, y: Array, *inputs: Array) -> ops.Tolerance:
        """A sum errs in proportion to its terms, and no tap exceeds the largest pixel."""
        x, weights, _, *mask = inputs
        largest = np.prod([np.abs(tensor).max(initial=0) for tensor in (x, *mask)])
        terms = largest * np.abs(weights).sum(axis=(1, 2, 3))
        return ops.Tolerance(terms=terms, length=4 + int(np.prod(weights.shape[1:])))

    @classmethod
    def cases(cls, draw: ops.Draw) -> ops.Sample:
        def pair(low: int, high: int) -> tuple[int, int]:
            return draw.integer(low, high), draw.integer(low, high)

        op = cls(strides=pair(1, 2), pads=pair(0, 2), dilations=pair(1, 2))
        image, window = pair(24, 40) if draw.large else pair(1, 9), pair(1, 3)
        x = draw.first((draw.pick(1, 2), *image, draw.size(33, least=0)), "tame")
        grid = (x.shape[0], *map(op.output_size, (0, 1), image, window))
        ops.require(min(grid) > 0, "the window is larger than the image")
        taps = window[0] * window[1]
        weights = draw.parameter((draw.size(17), *window, x.shape[3]))
        moves = draw.rng.uniform(-3, 3, (*grid, 2 * taps))
        if draw.theme == "special":
            odd = draw.rng.choice([0, 1, -1, -1e-9, 1e9, -np.inf, np.nan], moves.shape)
            moves = np.where(draw.rng.random(moves.shape) < 0.3, odd, moves)
        mask = draw.of(draw.rng.random((*grid, taps))) if draw.chance(0.5) else None
        return ops.Sample(op, x, weights, draw.of(moves), mask)
