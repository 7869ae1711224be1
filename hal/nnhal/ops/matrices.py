"""Matrix products and attention."""

from __future__ import annotations

import math

import numpy as np

from nnhal.graph import dims
from nnhal.graph.constraints import require_any
from nnhal.graph.dims import Sizes
from nnhal.graph.nodes import Node, Operator, Value
from nnhal.graph.operator import Composite, operator
from nnhal.graph.tolerance import Tolerance, largest
from nnhal.graph.types import (
    BOOL,
    FLOAT16,
    FLOATS,
    NUMBERS,
    Array,
    TensorType,
    float_info,
)
from nnhal.ops import work
from nnhal.ops.builder import GraphBuilder
from nnhal.ops.cases.draw import Draw, Operand, Sample
from nnhal.ops.checks import (
    broadcast_shapes,
    require,
    require_broadcasts_to,
    require_dtype,
    require_rank,
    require_same_dtype,
    require_shape,
    same_dim,
)
from nnhal.ops.normalization import softmax
from nnhal.ops.reduction import summed

# Rows, depth and columns in BERT, ViT, a classifier, a decoder's step, and an output embedding.
_LAYERS = (
    (128, 384, 384),
    (1, 2048, 1000),
    (50, 3072, 192),
    (197, 192, 768),
    (4, 768, 2304),
    (1500, 64, 150),
    (3, 96, 20011),
)


def _draw_product(draw: Draw) -> tuple[Operand, int]:
    """The left operand of a matrix product, and the number of columns of the result."""
    if draw.large:
        rows, depth, columns = draw.layer(*_LAYERS)
        return draw.first((1, rows, depth), "summable", scales="any"), columns
    most = 17 if draw.theme == "long" else 129
    batch = [draw.count(2, 1, 3) for _ in range(draw.pick(0, 0, 1, 2))]
    if draw.theme == "small" and draw.chance(0.5):
        batch = [draw.count(5, 12, 33), *batch]
    shape = (*batch, draw.size(most // (1 + len(batch)), least=0), draw.depth(257))
    return draw.first(shape, "summable", scales="any"), draw.size(2 * most, least=0)


@operator(number=110, since=1)
class MatMul(Operator):
    """`x[..., M, K]` times `y[..., K, N]`; the leading axes broadcast."""

    dtypes = NUMBERS
    effort = 6

    def infer(self, x: TensorType, y: TensorType) -> TensorType:
        require_same_dtype(x, y)
        require(min(x.rank, y.rank) >= 2, f"{x} and {y} must both have rank 2 or more")
        same_dim(x.shape[-1], y.shape[-2], "the inner sizes")
        batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
        return x.with_shape((*batch, x.shape[-2], y.shape[-1]))

    def reference(self, x: Array, y: Array) -> Array:
        return np.asarray(x @ y)

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        return summed(self, inputs, inputs[0].shape[-1])

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        x, columns = _draw_product(draw)
        require(x.rank >= 2, "not a matrix")
        depth = x.shape[-1]
        if draw.dtype in FLOATS and draw.chance(0.35):
            return Sample(cls(), x, draw.weights((depth, columns), depth, axis=1, constant=True))
        grows = not (draw.large or draw.form)
        batch = [3 if size == 1 and grows else size for size in x.shape[:-2] or (1,)]
        shape = (*draw.narrowed(batch[: None if x.rank > 2 or draw.chance(0.2) else 0]), depth)
        return Sample(cls(), x, draw.tensor((*shape, columns), "summable", scales="any"))

    def _depth(self, node: Node, sizes: Sizes) -> int:
        return work.count(node.inputs[0].shape[-1:], sizes)


@operator(number=111, since=1)
class Linear(Composite):
    """`x[..., I]` times the transpose of `weights[O, I]`, plus `bias[O]`."""

    dtypes = FLOATS
    effort = 8

    def infer(
        self, x: TensorType, weights: TensorType, bias: TensorType | None = None
    ) -> TensorType:
        require_same_dtype(x, weights, bias)
        require(x.rank >= 1, "the input must have rank 1 or more")
        require_rank(weights, 2, "weights")
        same_dim(x.shape[-1], weights.shape[1], "the input sizes")
        if bias is not None:
            require_shape(bias, weights.shape[:1], "bias")
        return x.with_shape((*x.shape[:-1], weights.shape[0]))

    def reference(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        return np.asarray(x @ weights.T + (0 if bias is None else bias))

    def decompose(
        self, b: GraphBuilder, x: Value, weights: Value, bias: Value | None = None
    ) -> Value:
        rows = x if x.rank > 1 else b.unsqueeze(x, 0)
        y = b.mat_mul(rows, b.transpose(weights, perm=(1, 0)))
        y = y if x.rank > 1 else b.squeeze(y, 0)
        return y if bias is None else b.add(y, bias)

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        return summed(self, inputs, inputs[0].shape[-1])

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        x, columns = _draw_product(draw)
        require(x.rank >= 1, "not a vector")
        if not draw.given and draw.chance(0.1):
            x = draw.first(x.shape[-1:], "summable", scales="any")
        weights = draw.weights((columns, x.shape[-1]), x.shape[-1])
        return Sample(cls(), x, weights, draw.bias(x, weights))

    def _depth(self, node: Node, sizes: Sizes) -> int:
        return work.count(node.inputs[1].shape[1:], sizes)


def per_head(x: Array, query: Array) -> Array:
    return x.repeat(query.shape[1] // max(x.shape[1], 1), 1)


def spell_per_head(b: GraphBuilder, x: Value, query: Value) -> Value:
    (batch, groups, *rest), heads = x.shape, query.shape[1]
    if groups == heads:
        return x
    shape = (batch, groups, dims.floor_divide(heads, groups), *rest)
    repeated = b.broadcast(b.unsqueeze(x, 2), shape=shape)
    return b.reshape(repeated, shape=(batch, heads, *rest))


@operator(number=112, since=1)
class Attention(Composite):
    """`softmax(scale * query @ key.T + mask) @ value`, for each batch and head.

    The shapes are `query[B, H, S, D]`, `key[B, G, T, D]` and `value[B, G, T, E]`; head `h` uses
    group `h // (H / G)`. `mask` has rank 4 and broadcasts to `[B, H, S, T]`. A boolean one adds
    -inf where it is false, and `causal` adds -inf for keys past the query's own index. A row whose
    scores are all -inf gives 0 with `zero_masked_rows`, else NaN. A driver may skip keys and values
    that are masked out, even if they are not finite.
    """

    dtypes = FLOATS
    effort = 5

    scale: float
    causal: bool = False
    zero_masked_rows: bool = True

    def infer(
        self, query: TensorType, key: TensorType, value: TensorType, mask: TensorType | None = None
    ) -> TensorType:
        require_same_dtype(query, key, value)
        for tensor in (query, key, value, *([mask] if mask else [])):
            require_rank(tensor, 4, "each input")
        batch, heads, length, depth = query.shape
        _, groups, keys, _ = key.shape
        require_shape(key, (batch, groups, keys, depth), "key")
        require_shape(value, (batch, groups, keys, value.shape[3]), "value")
        rest = heads - dims.floor_divide(heads, groups) * groups
        require_any("{} groups do not divide {} heads", groups, heads, zero=[rest])
        if mask is not None:
            require_dtype(mask, (BOOL, query.dtype), "mask")
            require_broadcasts_to(mask, (batch, heads, length, keys), "mask")
        return query.with_shape((batch, heads, length, value.shape[3]))

    def _weights(self, query: Array, key: Array, mask: Array | None) -> Array:
        scores = self.scale * (query @ per_head(key, query).swapaxes(2, 3))
        if mask is not None:
            scores += np.where(mask, 0, -np.inf) if mask.dtype == BOOL else mask
        if self.causal:
            scores += np.where(np.tri(*scores.shape[2:], dtype=np.bool_), 0, -np.inf)
        weights = softmax(scores, 3)
        if self.zero_masked_rows:
            weights[(scores == -np.inf).all(3)] = 0
        return weights

    def reference(self, query: Array, key: Array, value: Array, mask: Array | None = None) -> Array:
        return np.asarray(self._weights(query, key, mask) @ per_head(value, query))

    def decompose(
        self, b: GraphBuilder, query: Value, key: Value, value: Value, mask: Value | None = None
    ) -> Value:
        def additive(allowed: Value) -> Value:
            return b.select(allowed, b.constant(0, query.dtype), -math.inf)

        keys = b.transpose(spell_per_head(b, key, query), perm=(0, 1, 3, 2))
        scores = b.mat_mul(b.mul(query, self.scale), keys)
        if mask is not None:
            scores = b.add(scores, additive(mask) if mask.dtype == BOOL else mask)
        if self.causal:
            rows = b.unsqueeze(b.iota(count=query.shape[2]), 1)
            scores = b.add(scores, additive(b.less_equal(b.iota(count=key.shape[2]), rows)))
        weights = b.softmax(scores, axis=3)
        if self.zero_masked_rows:
            masked = b.equal(b.reduce_max(scores, axes=[3], keep_dims=True), -math.inf)
            weights = b.select(masked, 0, weights)
        return b.mat_mul(weights, spell_per_head(b, value, query))

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        query, key, value, *rest = inputs
        mask = rest[0] if rest else None
        weights = self._weights(query, key, mask)
        sizes = abs(self.scale) * (np.abs(query) @ per_head(np.abs(key), query).swapaxes(2, 3))
        if mask is not None and mask.dtype != BOOL:
            sizes += np.minimum(np.abs(mask), 1e6)
        # An error in a score moves its weight by as much, relatively, and the sum of the weights.
        moved = weights * (1 + sizes)
        terms = moved @ per_head(np.abs(value), query) + moved.sum(3, keepdims=True) * np.abs(y)
        # As in Softmax, a weight may underflow early.
        slack = 2.0**-100 * largest(value)
        return Tolerance(terms=terms, length=sum(key.shape[2:]), slack=slack, functions=terms)

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        if draw.large:
            layers = (12, 128, 128, 32), (3, 197, 197, 64), (8, 1, 1100, 128), (1, 600, 600, 64)
            heads, length, keys, depth = draw.layer(*layers)
        else:
            heads, length, depth = draw.count(1, 2, 4, 6), draw.size(65, least=0), draw.size(65)
            keys = length if draw.theme != "long" and draw.chance(0.4) else draw.depth(129)
            if draw.steering and draw.theme != "lean" and draw.chance(0.3):
                # Decoding has kernels of its own.
                length = 1
            if not draw.steering:
                keys, length = min(keys, 1025), length if keys < 200 else min(length, 5)
        batch = 1 if draw.large else draw.count(1, 2, 9 if draw.theme == "small" else 1)
        query = draw.first((batch, heads, length, depth), "tame")
        require(query.rank == 4, "not a query")
        batch, heads, length, depth = query.shape
        draw.bounded((batch, heads, length, keys))
        groups = heads // draw.pick(1, 1, *(n for n in (2, 3, heads) if n and heads % n == 0))
        key = draw.of(draw.rng.standard_normal(draw.bounded((batch, groups, keys, depth))))
        width = draw.size(65) if draw.rarely(0.2) else depth
        value = draw.tensor((batch, groups, keys, width), "finite", constant=0.1)
        scale = draw.pick(1, 1, 0.5, 4, 30, -1) / math.sqrt(max(depth, 1))
        op = draw.operator(cls, scale=scale)
        # Masked scores may be skipped, and with them a NaN.
        masked = keys and np.isfinite(query.data).all() and draw.chance(0.6)
        mask = draw_mask(draw, (batch, heads, length, keys)) if masked else None
        return Sample(op, query, key, value, mask)

    def _depth(self, node: Node, sizes: Sizes) -> int:
        return 2 * work.count(node.inputs[1].shape[2:3], sizes)

    def _overhead(self, node: Node, sizes: Sizes) -> int:
        query, key = node.inputs[:2]
        return work.count((*query.shape[:-1], key.shape[2]), sizes)


def draw_mask(draw: Draw, scores: tuple[int, ...]) -> Operand:
    shape = [size if draw.chance(0.5) else 1 for size in scores[:3]]
    mask = draw.flags((*shape, 1 if draw.rarely(0.05) else scores[3]), draw.pick(0.7, 0.95, 0.2))
    # Padding on the left masks whole blocks of keys, and here and there a whole row.
    mask.data[..., : draw.pick(0, 0, scores[3] // 2)] = False
    mask.data[:, :, : draw.pick(0, 0, 1)] = False
    if draw.stored is not None or draw.chance(0.4):
        return mask
    least = draw.pick(-math.inf, -1e4, float(float_info(draw.dtype).min) / draw.pick(1, 2))
    if draw.dtype == FLOAT16:
        # Where a finite mask overflows the scores, the row's result is open.
        least = least if least == -math.inf else -1e4
    bias = draw.rng.standard_normal(mask.shape) * draw.pick(0, 1)
    return draw.of(np.where(mask.data, bias, least), mask.constant)
