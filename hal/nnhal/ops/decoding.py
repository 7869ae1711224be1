"""Key-value caches and rotary embeddings.

A cache has a fixed capacity. How much of it is filled is a value, so decoding changes no size. Such
a value is an int32 or int64 tensor: one number of rank 0, or a vector with one for each batch.
"""

from __future__ import annotations

import math

import numpy as np

from nnhal.errors import InvalidArgumentError
from nnhal.graph import dims
from nnhal.graph.dims import Dim, Sizes
from nnhal.graph.nodes import Node, Value
from nnhal.graph.operator import Composite, operator
from nnhal.graph.tolerance import Tolerance, largest
from nnhal.graph.types import BOOL, FLOAT32, FLOATS, INDICES, INT32, INT64, Array, TensorType
from nnhal.ops import work
from nnhal.ops.builder import GraphBuilder
from nnhal.ops.cases.draw import Draw, Operand, Sample
from nnhal.ops.checks import (
    AlongAxis,
    require,
    require_at_most,
    require_broadcasts_to,
    require_dtype,
    require_rank,
    require_same_dtype,
    require_shape,
)
from nnhal.ops.matrices import Attention, draw_mask, per_head, spell_per_head
from nnhal.ops.normalization import softmax
from nnhal.ops.weights import STORED_FLOATS, draw_stored_float


def _require_positions(positions: TensorType, batch: Dim, role: str) -> None:
    require_dtype(positions, INDICES, role)
    if positions.rank:
        require_shape(positions, (batch,), role)


def _by_batch(b: GraphBuilder, positions: Value, rank: int) -> Value:
    wide = b.to(positions, INT64)
    return b.reshape(wide, shape=(positions.type.size, *[1] * (rank - 1)))


def _draw_positions(draw: Draw, batch: int | None, low: int, high: int) -> Operand:
    data = np.array(draw.pick(draw.integer(low, high), high, low))
    if batch is not None and draw.chance(0.3):
        data = draw.rng.integers(low, high, batch, endpoint=True)
    return Operand(data.astype(draw.pick(INT64, INT32)), None, draw.chance(0.1))


@operator(number=143, since=2)
class CacheWrite(AlongAxis, Composite):
    """`cache`, with `rows` in place of its own from `length` on along `axis`.

    `rows` has the cache's shape but for that axis, and its type or float32, which is rounded. A
    vector of lengths runs along axis 0. Rows that do not fit are an invalid argument, and then none
    is written. Where `cache` is a state, a driver may write in place.
    """

    dtypes = STORED_FLOATS
    moves_data = True
    effort = 2

    def infer(self, cache: TensorType, rows: TensorType, length: TensorType) -> TensorType:
        require_dtype(rows, (cache.dtype, FLOAT32), "rows")
        require_rank(rows, cache.rank, "rows")
        require_shape(rows, self.resized(cache, rows.shape[self.axis]), "rows")
        _require_positions(length, cache.shape[0], "length")
        require(self.axis > 0 or length.rank == 0, "along axis 0, length must have rank 0")
        return cache

    def reference(self, cache: Array, rows: Array, length: Array) -> Array:
        count, capacity = rows.shape[self.axis], cache.shape[self.axis]
        result = cache.copy()
        for batch, start in enumerate(length.ravel().tolist() if rows.size else ()):
            if not 0 <= start <= capacity - count:
                raise InvalidArgumentError(
                    f"{count} rows after {start} do not fit a cache with a capacity of {capacity}"
                )
            part = (slice(batch, batch + 1) if length.ndim else slice(None),)
            place = (*part, *[slice(None)] * self.axis)[: self.axis]
            result[(*place, slice(start, start + count))] = rows[part]
        return result

    def decompose(self, b: GraphBuilder, cache: Value, rows: Value, length: Value) -> Value:
        count = rows.shape[self.axis]
        offsets = b.reshape(b.iota(count=count), shape=(count, *[1] * (rows.rank - self.axis - 1)))
        places = b.broadcast(b.add(_by_batch(b, length, rows.rank), offsets), shape=rows.shape)
        rows = b.to(rows, cache.dtype)
        return b.scatter_elements(cache, places, rows, axis=self.axis, wrap_negative=False)

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        return Tolerance(signed_zeros=True)

    @classmethod
    def case_types(cls) -> tuple[str, ...]:
        return tuple(map(str, cls.dtypes))

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        cache = draw.first(draw.shape(1))
        require(cache.rank >= 1, "not a cache")
        op = cls(axis=draw.pick(max(cache.rank - 2, 0), *range(cache.rank)))
        capacity = cache.shape[op.axis]
        count = min(draw.pick(1, draw.integer(0, capacity)), capacity)
        rows = draw.tensor(dims.static(op.resized(cache.type, count)), constant=0.1)
        if draw.dtype != FLOAT32 and draw.chance(0.5):
            rows = Operand(draw.rng.standard_normal(rows.shape).astype(FLOAT32))
        length = _draw_positions(draw, cache.shape[0] if op.axis else None, 0, capacity - count)
        if draw.theme == "special" and length.data.size and draw.chance(0.5):
            far = 2**32 if length.data.dtype == INT64 else 2**31 - 1
            length.data.flat[-1] = draw.pick(capacity - count + 1, -1, far)
            length.constant = False
        return Sample(op, cache, rows, length)


@operator(number=144, since=2)
class CacheAttention(Composite):
    """`Attention` over the keys from `start` to `length` of a cache.

    The shapes are `query[B, H, S, D]`, `key[B, G, T, D]` and `value[B, G, T, E]`, and the caches
    are floats of 16 or 32 bits. `length` counts the queries' own keys too, and is clamped to
    `[0, T]`. So query `i` is at the position `p = length - S + i`, and sees key `t` if:

    - `start <= t < length`, where `start` skips padding on the left;
    - with `causal`, `t <= p`;
    - with a `window` above 0, `t > p - window`;
    - with `mask[B or 1, H or 1, S or 1, W]`, `t < W`, and a boolean mask is true there.

    A score is `s = scale * query @ key.T`, or `soft_cap * tanh(s / soft_cap)` if `soft_cap` is
    above 0, plus a float32 mask. A query whose scores are all hidden or -inf gives 0. What the
    caches hold outside `start` and `length` never matters. A driver may skip other keys and values
    that are hidden, even if they are not finite.
    """

    dtypes = (FLOAT32,)
    effort = 6

    scale: float
    causal: bool = True
    window: int = 0
    soft_cap: float = 0.0

    def infer(
        self,
        query: TensorType,
        key: TensorType,
        value: TensorType,
        length: TensorType,
        start: TensorType,
        mask: TensorType | None = None,
    ) -> TensorType:
        require(self.window >= 0 and self.soft_cap >= 0, "window and soft_cap must be 0 or more")
        require_dtype(key, STORED_FLOATS, "key")
        require_same_dtype(key, value)
        caches = (TensorType(FLOAT32, cache.shape) for cache in (key, value))
        result = Attention(scale=self.scale).infer(query, *caches)
        _require_positions(length, query.shape[0], "length")
        _require_positions(start, query.shape[0], "start")
        if mask is not None:
            require_dtype(mask, (BOOL, FLOAT32), "mask")
            require_rank(mask, 4, "mask")
            require_broadcasts_to(mask, (*query.shape[:3], mask.shape[3]), "mask")
        return result

    def _parts(
        self,
        query: Array,
        key: Array,
        value: Array,
        length: Array,
        start: Array,
        mask: Array | None = None,
    ) -> tuple[Array, Array, Array, Array]:
        """The weights, and for the keys that are in use, the keys, the values and the bias."""
        end = np.clip(length.astype(np.int64), 0, key.shape[2]).reshape(-1, 1, 1, 1)
        count = int(end.max(initial=0))
        keys = np.arange(count if mask is None else min(count, mask.shape[3]))
        filled = (start.reshape(-1, 1, 1, 1) <= keys) & (keys < end)
        key, value = (
            per_head(np.where(filled.swapaxes(2, 3), x[:, :, : len(keys)], 0), query)
            for x in (key, value)
        )
        behind = end - np.arange(query.shape[2], 0, -1)[:, None] - keys
        seen = filled & ((behind >= 0) | (not self.causal)) & (behind < (self.window or math.inf))
        bias = np.zeros(1)
        if mask is not None and mask.dtype == BOOL:
            seen = seen & mask[..., : len(keys)]
        elif mask is not None:
            bias = mask[..., : len(keys)]
        scores = self.scale * (query @ key.swapaxes(2, 3))
        if self.soft_cap:
            scores = self.soft_cap * np.tanh(scores / self.soft_cap)
        scores = scores + np.where(seen, bias, -np.inf)
        weights = softmax(scores, 3)
        weights[(scores == -np.inf).all(3)] = 0
        return weights, key, value, np.where(seen, bias, 0)

    def reference(self, *inputs: Array) -> Array:
        weights, _, value, _ = self._parts(*inputs)
        return np.asarray(weights @ value)

    def decompose(
        self,
        b: GraphBuilder,
        query: Value,
        key: Value,
        value: Value,
        length: Value,
        start: Value,
        mask: Value | None = None,
    ) -> Value:
        queries, count = query.shape[2], key.shape[2]
        end = b.minimum(b.maximum(_by_batch(b, length, 4), 0), count)
        if mask is not None and mask.shape[3] != count:
            count = dims.minimum(count, mask.shape[3])
            key, value = (b.narrow(x, 2, 0, count) for x in (key, value))
            mask = b.narrow(mask, 3, 0, count)
        keys = b.iota(count=count)
        seen = b.bitwise_and(b.less_equal(_by_batch(b, start, 4), keys), b.less(keys, end))
        filled = b.transpose(seen, perm=(0, 1, 3, 2))
        key, value = (b.select(filled, b.to(x, FLOAT32), 0.0) for x in (key, value))
        position = b.add(end, b.unsqueeze(b.sub(b.iota(count=queries), queries), 1))
        if self.causal:
            seen = b.bitwise_and(seen, b.less_equal(keys, position))
        if self.window:
            seen = b.bitwise_and(seen, b.less(b.sub(position, keys), self.window))
        if mask is not None and mask.dtype == BOOL:
            seen, mask = b.bitwise_and(seen, mask), None
        bias = b.select(seen, b.constant(0.0) if mask is None else mask, -math.inf)
        if not self.soft_cap:
            return b.attention(query, key, value, bias, scale=self.scale)
        columns = b.transpose(spell_per_head(b, key, query), perm=(0, 1, 3, 2))
        scores = b.mat_mul(b.mul(query, self.scale / self.soft_cap), columns)
        scores = b.add(b.mul(b.tanh(scores), self.soft_cap), bias)
        hidden = b.equal(b.reduce_max(scores, axes=[3], keep_dims=True), -math.inf)
        weights = b.select(hidden, 0, b.softmax(scores, axis=3))
        return b.mat_mul(weights, spell_per_head(b, value, query))

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        weights, key, value, bias = self._parts(*inputs)
        sizes = abs(self.scale) * (np.abs(inputs[0]) @ np.abs(key).swapaxes(2, 3))
        # As in Attention. The error of tanh is relative to the cap where it is approximated.
        moved = weights * (1 + sizes + self.soft_cap + np.minimum(np.abs(bias), 1e6))
        terms = moved @ np.abs(value) + moved.sum(3, keepdims=True) * np.abs(y)
        slack = 2.0**-100 * largest(value)
        return Tolerance(terms=terms, length=sum(key.shape[2:]), slack=slack, functions=terms)

    @classmethod
    def case_types(cls) -> tuple[str, ...]:
        return ("float32",)

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        if draw.large:
            layers = (9, 1, 1100, 64), (6, 130, 300, 64), (8, 3, 700, 128), (2, 400, 410, 32)
            heads, queries, capacity, depth = draw.layer(*layers)
        else:
            heads, depth = draw.count(1, 2, 4, 6, 10), draw.size(65)
            depth = depth if draw.steering else draw.pick(64, depth)
            capacity = draw.depth(257) if draw.steering else min(draw.depth(257), 1025)
            queries = 1 if draw.chance(0.4) else draw.size(65 if capacity < 300 else 5, least=0)
        shape = (1 if draw.large else draw.count(1, 2, 3), heads, queries, depth)
        query = draw.given or draw.tensor(shape, "finite" if draw.theme == "special" else "tame")
        require(query.rank == 4 and bool(np.isfinite(query.data).all()), "not a query")
        batch, heads, queries, depth = query.shape
        groups = heads // draw.pick(1, *(n for n in (2, 3, 5, heads) if n and heads % n == 0))
        draw.bounded((batch, heads, max(queries, depth), capacity))
        least = min(queries, capacity) if not draw.rarely(0.1) else 0
        length = _draw_positions(draw, batch, max(least, capacity // 2 * draw.large), capacity)
        start = _draw_positions(draw, batch, 0, draw.pick(0, 0, 3, capacity // 2))
        keys = np.arange(capacity)[:, None]
        filled = (start.data.reshape(-1, 1, 1, 1) <= keys) & (
            keys < length.data.reshape(-1, 1, 1, 1)
        )
        dtype, rest = draw_stored_float(draw), draw.pick(0, math.nan)
        key, value = (
            Operand(np.where(filled, draw.rng.standard_normal(shape), rest).astype(dtype))
            for width in (depth, draw.size(65) if draw.rarely(0.2) else depth)
            for shape in [(batch, groups, capacity, width)]
        )
        op = cls(
            scale=draw.pick(1, 1, 0.5, 4, 30, -1) / math.sqrt(max(depth, 1)),
            causal=draw.chance(0.7),
            window=draw.pick(0, 0, draw.size(129), 1),
            soft_cap=draw.pick(0, 0, 0, 50, 1.5),
        )
        width = draw.pick(capacity, int(length.data.max(initial=0)), capacity + 3, capacity // 2)
        masked = width and draw.chance(0.35)
        mask = draw_mask(draw, (batch, heads, queries, width)) if masked else None
        return Sample(op, query, key, value, length, start, mask)

    def _depth(self, node: Node, sizes: Sizes) -> int:
        return 2 * work.count(node.inputs[1].shape[2:3], sizes)

    def _overhead(self, node: Node, sizes: Sizes) -> int:
        query, key = node.inputs[:2]
        return work.count((*query.shape[:-1], key.shape[2]), sizes)


@operator(number=145, since=2)
class RotaryEmbedding(Composite):
    """`x * cos + turned * sin` for the first `R` elements of the last axis; the others stay.

    `cos` and `sin` have one shape, which ends in an even `R` and otherwise broadcasts to that of
    `x`. For each pair `(a, b)` of `x`, `turned` has `(-b, a)`. Element `i` pairs with `i + R / 2`,
    or with `i + 1` if `interleaved`. In a rotation, both have the same angle.
    """

    dtypes = FLOATS
    effort = 2

    interleaved: bool = False

    def infer(self, x: TensorType, cos: TensorType, sin: TensorType) -> TensorType:
        require_same_dtype(x, cos, sin)
        require(min(x.rank, cos.rank) >= 1, "the inputs must have rank 1 or more")
        require_shape(sin, cos.shape, "sin")
        width = cos.shape[-1]
        require(isinstance(width, int) and width % 2 == 0, f"{cos} must end in a fixed, even size")
        require_at_most(width, x.shape[-1], "cos is wider than the input")
        require_broadcasts_to(cos, (*x.shape[:-1], width), "cos")
        return x

    def _partners(self, x: Array, width: int) -> tuple[Array, Array]:
        """For each element that turns, the other one of its pair, and the sign that that gets."""
        own = np.arange(width)
        other = own ^ 1 if self.interleaved else np.roll(own, width // 2)
        return x[..., other], np.where(own < other, -1, 1)

    def reference(self, x: Array, cos: Array, sin: Array) -> Array:
        width = cos.shape[-1]
        partners, signs = self._partners(x, width)
        return np.concatenate([x[..., :width] * cos + signs * partners * sin, x[..., width:]], -1)

    def decompose(self, b: GraphBuilder, x: Value, cos: Value, sin: Value) -> Value:
        (*rows, depth), width = x.shape, cos.shape[-1]
        part = x if width == depth else b.narrow(x, -1, 0, width)
        axis, pairs = (-1, (width // 2, 2)) if self.interleaved else (-2, (2, width // 2))
        paired = b.reshape(part, shape=(*rows, *pairs))
        first, second = (b.narrow(paired, axis, i, 1) for i in (0, 1))
        turned = b.reshape(b.concat(b.neg(second), first, axis=axis), shape=part.shape)
        y = b.add(b.mul(part, cos), b.mul(turned, sin))
        return y if width == depth else b.concat(y, b.narrow(x, -1, width, depth - width), axis=-1)

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        x, cos, sin = map(np.abs, inputs)
        width, terms = cos.shape[-1], np.zeros(x.shape)
        terms[..., :width] = x[..., :width] * cos + self._partners(x, width)[0] * sin
        # Each product may round to the element type.
        return Tolerance(2 * (terms != 0), floor=terms)

    @classmethod
    def case_types(cls) -> tuple[str, ...]:
        return tuple(map(str, cls.dtypes))

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        heads = (draw.count(1, 2), draw.count(1, 3, 9), draw.size(33), draw.pick(64, 8, 80, 128))
        usual = not draw.large and draw.chance(0.6)
        x = draw.first(heads if usual else draw.shape(1), "summable")
        require(x.rank >= 1, "not a vector")
        pairs = x.shape[-1] // 2
        pairs = draw.pick(pairs, pairs, pairs // 2, draw.integer(0, pairs))
        angles = draw.rng.uniform(-4, 4, (*draw.narrowed(x.shape[:-1]), 2 * pairs))
        constant = draw.chance(0.3)
        cos, sin = (draw.of(function(angles), constant) for function in (np.cos, np.sin))
        return Sample(draw.operator(cls), x, cos, sin)
