"""Layers whose weights have fewer bits than the float32 that they compute in."""

from __future__ import annotations

import numpy as np

from nnhal.errors import InvalidArgumentError
from nnhal.graph.dims import Dim, Sizes
from nnhal.graph.nodes import Node, Value
from nnhal.graph.operator import Composite, family, operator
from nnhal.graph.tolerance import Tolerance
from nnhal.graph.types import FLOAT16, FLOAT32, FLOATS, INDICES, Array, DType, TensorType
from nnhal.ops import work
from nnhal.ops.builder import GraphBuilder
from nnhal.ops.cases.draw import Draw, Operand, Sample
from nnhal.ops.checks import require, require_dtype, require_rank, require_shape
from nnhal.ops.indexing import Gather, Indexing
from nnhal.ops.matrices import Linear
from nnhal.ops.reduction import summed

UINT8 = np.dtype(np.uint8)
# What float32 holds without loss.
STORED_FLOATS = tuple(dtype for dtype in FLOATS if dtype.itemsize <= 4)
_ROUNDED_TOGETHER = 32
# Keeps the scale of a run of zeros above 0.
_LEAST_REACH = 1e-30
# Rows, depth and columns: a decoder's step, a beam search, a prompt, and an output embedding.
_LAYERS = (1, 576, 1536), (70, 960, 320), (4, 1536, 576), (1, 96, 20011), (131, 2560, 200)


def pack_codes(codes: Array, bits: int) -> Array:
    """Whole numbers from 0 to `2**bits - 1` as bytes, along the last axis, the low bits first."""
    if bits not in (4, 8) or codes.ndim == 0 or codes.shape[-1] * bits % 8:
        raise InvalidArgumentError(f"{list(codes.shape)} codes of {bits} bits fill no whole bytes")
    if codes.size and not 0 <= codes.min() <= codes.max() < 2**bits:
        raise InvalidArgumentError(f"codes of {bits} bits must be from 0 to {2**bits - 1}")
    codes = codes.astype(UINT8)
    return codes if bits == 8 else codes[..., 0::2] | codes[..., 1::2] << 4


def unpack_codes(packed: Array, bits: int) -> Array:
    """The inverse of `pack_codes`: one uint8 for each code."""
    if bits == 8:
        return packed
    pairs = np.stack([packed & 15, packed >> 4], -1)
    return pairs.reshape(*packed.shape[:-1], 2 * packed.shape[-1])


def draw_stored_float(draw: Draw) -> DType:
    return draw.pick(FLOAT16, *STORED_FLOATS)


def _draw_input(draw: Draw) -> tuple[Operand, int]:
    """A layer's input, and the number of its outputs."""
    if draw.large:
        rows, depth, columns = draw.layer(*_LAYERS)
        return draw.first((1, rows, depth), "summable"), columns
    rows = 1 if draw.chance(0.3) else draw.size(17 if draw.theme == "long" else 65, least=0)
    depth = 32 * draw.integer(1, 20) if draw.chance(0.5) else (draw.depth(257) + 1) // 2 * 2
    x = draw.first((*draw.pick((rows,), (1, rows), (2, rows), ()), depth), "summable")
    require(x.rank >= 1, "not a vector")
    return x, draw.bounded((draw.size(129, least=0), x.shape[-1]))[0]


def _draw_bias(draw: Draw, weights: Operand) -> Operand | None:
    bias = draw.of(draw.rng.standard_normal(weights.shape[0]), weights.constant)
    return bias if draw.chance(0.5) else None


@operator(number=140, since=2)
class MixedLinear(Composite):
    """`Linear` in float32, with `weights` of any float type that float32 holds.

    It lets 16-bit weights stay 16 bits, where a `Cast` of a constant would be folded.
    """

    dtypes = (FLOAT32,)
    effort = 3

    def infer(
        self, x: TensorType, weights: TensorType, bias: TensorType | None = None
    ) -> TensorType:
        require_dtype(weights, STORED_FLOATS, "weights")
        return Linear().infer(x, TensorType(FLOAT32, weights.shape), bias)

    def reference(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        return Linear().reference(x, weights, bias)

    def decompose(
        self, b: GraphBuilder, x: Value, weights: Value, bias: Value | None = None
    ) -> Value:
        return b.linear(x, b.to(weights, FLOAT32), bias)

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        return summed(self, inputs, inputs[0].shape[-1])

    @classmethod
    def case_types(cls) -> tuple[str, ...]:
        return ("float32",)

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        x, columns = _draw_input(draw)
        real = draw.rng.standard_normal((columns, x.shape[-1])) / max(x.shape[-1], 1) ** 0.5
        weights = Operand(real.astype(draw_stored_float(draw)), None, not draw.rarely(0.2))
        return Sample(cls(), x, weights, _draw_bias(draw, weights))

    def _depth(self, node: Node, sizes: Sizes) -> int:
        return work.count(node.inputs[1].shape[1:], sizes)


@family
class Blocks(Composite):
    """A matrix `[O, I]` in blocks is three tensors, and `scale * (code - zero_point)` a weight.

    `codes` is `uint8[O, I * bits / 8]`, with unsigned codes of 4 or 8 `bits`. Of two in a byte, the
    earlier has the low bits, as `nnhal.ops.pack_codes` writes them. Each `block_size` weights of a
    row, or fewer at its end, share one of `scales[O, ceil(I / block_size)]`, which are floats of 16
    or 32 bits and either sign. `zero_points` are such floats or uint8. They have the shape of
    `scales`, or rank 0 for one that all blocks share.
    """

    bits: int
    block_size: int = 32

    def matrix_shape(
        self, codes: TensorType, scales: TensorType, zero_points: TensorType
    ) -> tuple[Dim, Dim]:
        require(self.bits in (4, 8), f"bits must be 4 or 8, not {self.bits}")
        require(self.block_size > 0, f"block_size must be positive, not {self.block_size}")
        require_dtype(codes, (UINT8,), "codes")
        require_rank(codes, 2, "codes")
        require_dtype(scales, STORED_FLOATS, "scales")
        require_dtype(zero_points, (UINT8, *STORED_FLOATS), "zero_points")
        rows, depth = codes.shape[0], codes.shape[1] * (8 // self.bits)
        blocks = (rows, (depth + (self.block_size - 1)) // self.block_size)
        require_shape(scales, blocks, "scales")
        if zero_points.rank:
            require_shape(zero_points, blocks, "zero_points")
        return rows, depth

    def dequantized(self, codes: Array, scales: Array, zero_points: Array) -> Array:
        """The weights, in float64."""
        steps = unpack_codes(codes, self.bits).astype(np.float64)
        block = np.arange(steps.shape[-1]) // self.block_size
        steps -= (zero_points[..., block] if zero_points.ndim else zero_points).astype(np.float64)
        return np.asarray(steps * scales[..., block].astype(np.float64))

    def spell_dequantized(
        self, b: GraphBuilder, codes: Value, scales: Value, zero_points: Value
    ) -> Value:
        *rows, depth = codes.shape
        steps = b.to(codes, FLOAT32)
        if self.bits == 4:
            steps, depth = b.unsqueeze(steps, -1), 2 * depth
            high = b.floor(b.mul(steps, 1 / 16))
            pairs = b.concat(b.sub(steps, b.mul(high, 16.0)), high, axis=-1)
            steps = b.reshape(pairs, shape=(*rows, depth))
        run = min(max(depth, 1), self.block_size) if isinstance(depth, int) else self.block_size
        steps = _in_runs(b, steps, run)
        steps = b.sub(steps, b.unsqueeze(b.to(zero_points, FLOAT32), -1))
        return _from_runs(b, b.mul(steps, b.unsqueeze(b.to(scales, FLOAT32), -1)), depth)

    @classmethod
    def draw_blocks(
        cls, draw: Draw, rows: int, depth: int
    ) -> tuple[dict[str, int], tuple[Operand, Operand, Operand]]:
        """The attributes and the tensors of a matrix."""
        bits = 8 if depth % 2 else draw.pick(4, 8)
        size = draw.pick(32, 32, 32, 64, 128, 16, max(depth, 1))
        size = draw.pick(1, 3, 24, 4096) if draw.rarely(0.1) else size
        shape, middle = (rows, -(-depth // size)), 2 ** (bits - 1)
        codes = draw.rng.integers(0, 2**bits, (rows, depth), UINT8)
        if draw.chance(0.2):
            # Narrow accumulators overflow at the ends of the range.
            codes[draw.rng.random(codes.shape) < 0.9] = draw.pick(2**bits - 1, 0)
        scales = draw.rng.uniform(0.2, 2, shape) * draw.rng.choice([1, 1, -1], shape)
        scales /= middle * max(depth, 1) ** 0.5
        zeros = np.array(draw.pick(middle, middle, middle - 1, 0), UINT8)
        if draw.chance(0.4):
            zeros = draw.rng.integers(0, 2**bits, shape, UINT8)
        if draw.rarely(0.15):
            zeros = np.array(zeros + draw.rng.uniform(-1, 1, zeros.shape), draw_stored_float(draw))
        constant = not draw.rarely(0.2)
        return {"bits": bits, "block_size": size}, (
            Operand(pack_codes(codes, bits), None, constant),
            Operand(scales.astype(draw_stored_float(draw)), None, constant),
            Operand(zeros, None, constant),
        )


def _in_runs(b: GraphBuilder, x: Value, size: Dim) -> Value:
    """`x[..., I]` as `[..., runs, size]`, filled up with zeros."""
    *rows, depth = x.shape
    runs = (depth + (size - 1)) // size
    if runs * size != depth:
        x = b.pad_axis(x, -1, 0, runs * size - depth)
    return b.reshape(x, shape=(*rows, runs, size))


def _from_runs(b: GraphBuilder, x: Value, depth: Dim) -> Value:
    *rows, runs, size = x.shape
    x = b.reshape(x, shape=(*rows, runs * size))
    return x if runs * size == depth else b.narrow(x, -1, 0, depth)


@operator(number=141, since=2)
class BlockLinear(Blocks):
    """`Linear` with weights in blocks.

    With `round_input`, each 32 elements of a row of `x`, or fewer at its end, are first rounded to
    8 bits, so that a driver can multiply integers. In float32, `reach` is their greatest magnitude
    but at least 1e-30, and an element becomes `round(x * (127 / reach))` steps of `reach / 127`.
    Halves round to even. An element that is not finite then makes its row's results NaN.
    """

    dtypes = (FLOAT32,)
    continuous = False
    effort = 6

    round_input: bool = False

    def infer(
        self,
        x: TensorType,
        codes: TensorType,
        scales: TensorType,
        zero_points: TensorType,
        bias: TensorType | None = None,
    ) -> TensorType:
        weights = TensorType(FLOAT32, self.matrix_shape(codes, scales, zero_points))
        return Linear().infer(x, weights, bias)

    def rounded(self, x: Array) -> Array:
        """`x` as it is multiplied."""
        if not (self.round_input and x.size):
            return x
        x, run = x.astype(np.float32), np.arange(x.shape[-1]) // _ROUNDED_TOGETHER
        starts = np.arange(0, x.shape[-1], _ROUNDED_TOGETHER)
        reach = np.maximum(np.maximum.reduceat(np.abs(x), starts, -1), _LEAST_REACH)[..., run]
        return np.asarray(np.rint(x * (127 / reach)) * (reach / 127).astype(np.float64))

    def reference(
        self, x: Array, codes: Array, scales: Array, zero_points: Array, bias: Array | None = None
    ) -> Array:
        weights = self.dequantized(codes, scales, zero_points)
        return Linear().reference(self.rounded(x), weights, bias)

    def decompose(
        self,
        b: GraphBuilder,
        x: Value,
        codes: Value,
        scales: Value,
        zero_points: Value,
        bias: Value | None = None,
    ) -> Value:
        x = self.spell_rounded(b, x) if self.round_input else x
        return b.linear(x, self.spell_dequantized(b, codes, scales, zero_points), bias)

    @staticmethod
    def spell_rounded(b: GraphBuilder, x: Value) -> Value:
        runs = _in_runs(b, x, _ROUNDED_TOGETHER)
        reach = b.maximum(b.reduce_max(b.abs(runs), axes=[-1], keep_dims=True), _LEAST_REACH)
        runs = b.mul(b.round(b.mul(runs, b.div(127.0, reach))), b.div(reach, 127.0))
        return _from_runs(b, runs, x.shape[-1])

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        x, codes, scales, zero_points, *bias = inputs
        # The products with the codes and with the zero points may be added up apart, and with the
        # codes counted from the middle of their range.
        beyond = -np.abs(zero_points.astype(np.float64)) - 2 ** (self.bits - 1)
        sizes = self.dequantized(codes, np.abs(scales), beyond)
        terms = Linear().reference(np.abs(self.rounded(x)), sizes, *map(np.abs, bias))
        return Tolerance(terms=terms, length=x.shape[-1], independent=True)

    @classmethod
    def case_types(cls) -> tuple[str, ...]:
        return ("float32",)

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        x, columns = _draw_input(draw)
        attributes, matrix = cls.draw_blocks(draw, columns, x.shape[-1])
        op = cls(**attributes, round_input=draw.chance(0.7))
        return Sample(op, x, *matrix, _draw_bias(draw, matrix[0]))

    def _depth(self, node: Node, sizes: Sizes) -> int:
        return work.count(node.inputs[0].shape[-1:], sizes)

    def _overhead(self, node: Node, sizes: Sizes) -> int:
        return work.count(node.inputs[1].shape, sizes) * 8 // self.bits


@operator(number=142, since=2)
class BlockGather(Blocks, Indexing):
    """The rows at `indices` of a matrix in blocks, as `float32[..., I]`."""

    dtypes = (UINT8,)
    effort = 4

    def infer(
        self, codes: TensorType, scales: TensorType, zero_points: TensorType, indices: TensorType
    ) -> TensorType:
        require_dtype(indices, INDICES, "indices")
        _, depth = self.matrix_shape(codes, scales, zero_points)
        return TensorType(FLOAT32, (*indices.shape, depth))

    def reference(self, codes: Array, scales: Array, zero_points: Array, indices: Array) -> Array:
        rows = self.checked(indices, len(codes))
        zeros = zero_points[rows] if zero_points.ndim else zero_points
        return self.dequantized(codes[rows], scales[rows], zeros)

    def decompose(
        self, b: GraphBuilder, codes: Value, scales: Value, zero_points: Value, indices: Value
    ) -> Value:
        gather = Gather(axis=0, wrap_negative=self.wrap_negative)
        parts = (
            b.apply(gather, x, indices)[0] if x.rank else x for x in (codes, scales, zero_points)
        )
        return self.spell_dequantized(b, *parts)

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        # The difference rounds, and then the product.
        return Tolerance(1.5)

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        rows, depth = (1000, 576) if draw.large else (draw.size(65), draw.size(257, least=0))
        attributes, matrix = cls.draw_blocks(draw, *draw.bounded((rows, depth)))
        op, count = draw.operator(cls, **attributes), draw.size(257, least=0)
        indices = draw.indices(draw.pick((count,), (), (2, count)), rows, op.wrap_negative)
        return Sample(op, *matrix, indices)
