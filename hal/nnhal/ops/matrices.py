"""Matrix products and attention."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from nnhal.graph import dims
from nnhal.graph.nodes import Value
from nnhal.graph.operator import Composite, Operator, operator
from nnhal.graph.types import (
    BOOL,
    FLOATS,
    NUMBERS,
    Array,
    TensorType,
)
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

if TYPE_CHECKING:
    from nnhal.building.builder import Builder


@operator(number=110, since=1)
class MatMul(Operator):
    """`x[..., M, K]` times `y[..., K, N]`; the leading axes broadcast."""

    dtypes = NUMBERS

    def infer(self, x: TensorType, y: TensorType) -> TensorType:
        require_same_dtype(x, y)
        require(min(x.rank, y.rank) >= 2, f"{x} and {y} must both have rank 2 or more")
        same_dim(x.shape[-1], y.shape[-2], "the inner sizes")
        batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
        return x.with_shape((*batch, x.shape[-2], y.shape[-1]))

    def reference(self, x: Array, y: Array) -> Array:
        return np.asarray(x @ y)


@operator(number=111, since=1)
class Linear(Composite):
    """`x[..., I]` times the transpose of `weights[O, I]`, plus `bias[O]`."""

    dtypes = FLOATS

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

    def decompose(self, b: Builder, x: Value, weights: Value, bias: Value | None = None) -> Value:
        rows = x if x.rank > 1 else b.unsqueeze(x, 0)
        y = b.mat_mul(rows, b.transpose(weights, perm=(1, 0)))
        y = y if x.rank > 1 else b.squeeze(y, 0)
        return y if bias is None else b.add(y, bias)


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
        uneven = dims.differ(dims.floor_divide(heads, groups) * groups, heads)
        require(not uneven, f"{groups} groups do not divide {heads} heads")
        if mask is not None:
            require_dtype(mask, (BOOL, query.dtype), "mask")
            require_broadcasts_to(mask, (batch, heads, length, keys), "mask")
        return query.with_shape((batch, heads, length, value.shape[3]))

    def reference(self, query: Array, key: Array, value: Array, mask: Array | None = None) -> Array:
        share = query.shape[1] // max(key.shape[1], 1)
        scores = self.scale * (query @ key.repeat(share, 1).swapaxes(2, 3))
        if mask is not None:
            scores += np.where(mask, 0, -np.inf) if mask.dtype == BOOL else mask
        if self.causal:
            scores += np.where(np.tri(*scores.shape[2:], dtype=np.bool_), 0, -np.inf)
        weights = softmax(scores, 3)
        if self.zero_masked_rows:
            weights[(scores == -np.inf).all(3)] = 0
        return np.asarray(weights @ value.repeat(share, 1))

    def decompose(
        self, b: Builder, query: Value, key: Value, value: Value, mask: Value | None = None
    ) -> Value:
        def per_head(x: Value) -> Value:
            (batch, groups, *rest), heads = x.shape, query.shape[1]
            if groups == heads:
                return x
            shape = (batch, groups, dims.floor_divide(heads, groups), *rest)
            repeated = b.broadcast(b.unsqueeze(x, 2), shape=shape)
            return b.reshape(repeated, shape=(batch, heads, *rest))

        def additive(allowed: Value) -> Value:
            return b.select(allowed, b.constant(0, query.dtype), -math.inf)

        keys = b.transpose(per_head(key), perm=(0, 1, 3, 2))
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
        return b.mat_mul(weights, per_head(value))
