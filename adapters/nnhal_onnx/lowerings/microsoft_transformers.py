"""The operators in `com.microsoft` into which ONNX Runtime's optimiser fuses BERT-like models."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim, limits
from nnhal_onnx.builder import Builder, fixed, require
from nnhal_onnx.lowerings.attention import join_heads, split_heads
from nnhal_onnx.lowerings.microsoft_quantized import dynamic_mat_mul, mat_mul_to_float
from nnhal_onnx.lowerings.quantization import dequantized
from nnhal_onnx.lowerings.slicing import cut
from nnhal_onnx.lowerings.sources import diagonals
from nnhal_onnx.registry import INTERNAL, MICROSOFT, lowers


def _visible(b: Builder, key: Value, mask: Value) -> Value:
    """Which keys may be seen, with rank 4. The mask holds flags, or each sequence's length."""
    if mask.rank == 1:
        # A longer vector holds starts as well, and then does not fit this shape.
        return b.less(b.arange(key.shape[2], mask.dtype), b.shaped(mask, key.shape[0], 1, 1, 1))
    if mask.rank > 3:
        raise UnsupportedError(f"a mask of rank {mask.rank} is not supported")
    return b.unsqueeze(b.less(0, mask), *range(1, 5 - mask.rank))


def with_padding(
    b: Builder, added: Value | None, mask: Value | None, key: Value, penalty: float
) -> Value | None:
    """What is added to the scores, with `penalty` for the keys that `mask` hides."""
    if mask is None:
        return added
    penalties = b.select(_visible(b, key, mask), b.constant(0, key.dtype), penalty)
    return penalties if added is None else b.add(added, penalties)


def cache_like(b: Builder, past: Value, new: Value) -> Value:
    """Exporters name sizes of a cache that the new keys fix."""
    return b.shaped(past, *new.shape[:2], past.shape[2], new.shape[3])


def appended(b: Builder, past: Value, new: Value) -> Value:
    return b.concat(cache_like(b, past, new), new, axis=2)


def attend(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    added: Value | None,
    scale: float,
    causal_from: Dim | None,
) -> Value:
    """With its heads joined. `causal_from` is the position of the first query among the keys."""
    if causal_from is not None and causal_from != 0:
        seen = b.less_equal(diagonals(b, query.shape[2], key.shape[2]), causal_from)
        seen = b.unsqueeze(seen, 0, 1)
        added = seen if added is None else b.select(seen, added, -math.inf)
    scale = scale or fixed(query.shape[3], "its scale") ** -0.5
    return join_heads(
        b, b.attention(query, key, value, added, scale=scale, causal=causal_from == 0)
    )


def attend_projected(
    b: Builder,
    projected: Value,
    mask: Value | None,
    past: Value | None,
    added: Value | None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    """`projected` has the query, the key and the value side by side."""
    sizes = qkv_hidden_sizes or [fixed(projected.shape[2], "its scale") // 3] * 3
    query, key, value = (split_heads(b, part, num_heads) for part in cut(b, projected, 2, [*sizes]))
    if past:
        key, value = (appended(b, b.pick(past, 0, i), new) for i, new in enumerate((key, value)))
    added = with_padding(b, added, mask, key, mask_filter_value)
    before = past.shape[3] if past else 0
    result = attend(b, query, key, value, added, scale, before if unidirectional else None)
    return [result, b.stack([key, value], 0)] if b.site.wants(1) else [result]


@lowers("Attention", domain=MICROSOFT, forwards=attend_projected)
def attention(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    added: Value | None = None,
    past_length: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    if past_length:
        raise UnsupportedError("`past_sequence_length` is not supported")
    projected = b.linear(x, b.move_axis(weights, 0, 1), bias)
    return attend_projected(b, projected, mask, past, added, **attributes)


@lowers("QAttention", domain=MICROSOFT, forwards=attend_projected)
def quantized_attention(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    w_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    past: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    projected = mat_mul_to_float(b, x, weights, x_scale, w_scale, x_zero, w_zero, bias)
    return attend_projected(b, projected, mask, past, None, **attributes)


@lowers("DynamicQuantizeAttention", domain=INTERNAL, forwards=attend_projected)
def dynamic_attention(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value,
    w_scale: Value,
    mask: Value | None = None,
    w_zero: Value | None = None,
    past: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    projected = dynamic_mat_mul(b, x, weights, w_scale, w_zero, bias)
    return attend_projected(b, projected, mask, past, None, **attributes)


def _embedded(
    b: Builder,
    tables: Sequence[Value | None],
    tokens: Value,
    positions: Value | None,
    segments: Value | None,
) -> list[Value]:
    """The rows of the tables of tokens, of positions and perhaps of segments."""
    pairs = zip(tables, (tokens, positions or b.arange(tokens.shape[1]), segments), strict=True)
    return [b.gather(table, at, axis=0, wrap_negative=False) for table, at in pairs if table and at]


def _lengths(b: Builder, tokens: Value, mask: Value | None) -> Value:
    flags = b.full(tokens.shape, False, bool) if mask is None else b.equal(mask, 1)
    return b.reduce_sum(b.to(flags, np.int32), axes=[1])


# `mask_index_type` only says whether the second output is used.
@lowers("EmbedLayerNormalization", domain=MICROSOFT)
def embed(
    b: Builder,
    tokens: Value,
    segments: Value | None,
    token_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 0,
) -> tuple[Value, Value, Value]:
    tables = token_table, position_table, segment_table
    total = reduce(b.add, _embedded(b, tables, tokens, positions, segments))
    return b.layer_norm(total, scale, shift, epsilon=epsilon), _lengths(b, tokens, mask), total


@lowers("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed(
    b: Builder,
    tokens: Value,
    segments: Value | None,
    *inputs: Any,
    epsilon: float = 1e-12,
    mask_index_type: int = 0,
) -> tuple[Value, Value]:
    """`inputs` are the three tables, the scale and the shift; the mask; and for those five their
    scales, then their zero points."""
    require(len(inputs) == 16, f"it takes 18 inputs, but has {len(inputs) + 2}")

    def real(index: int, stored: Value) -> Value:
        return dequantized(b, stored, inputs[6 + index], inputs[11 + index])

    # Only the rows that are read become floats.
    rows = _embedded(b, inputs[:3], tokens, None, segments)
    total = reduce(b.add, (real(index, part) for index, part in enumerate(rows)))
    result = b.layer_norm(total, real(3, inputs[3]), real(4, inputs[4]), epsilon=epsilon)
    return result, _lengths(b, tokens, inputs[5])


@lowers("RelativePositionBias", domain=MICROSOFT)
def relative_position_bias(
    b: Builder,
    table: Value,
    queries: Value,
    keys: Value,
    *,
    max_distance: int,
    is_bidirectional: int = 0,
) -> Value:
    """T5's. The table is declared as `[buckets, heads]`, but holds its transpose."""
    buckets, heads = (fixed(size, "its buckets") for size in table.shape)
    count = buckets // 2 if is_bidirectional else buckets
    exact = count // 2
    require(0 < exact < max_distance, f"max_distance={max_distance} does not fit its buckets")
    limits.ENTRIES.check(max_distance, "its greatest distance")
    # A distance on the border of two buckets belongs to the further one.
    spread = np.log(np.arange(exact, max_distance + 1) / exact) / math.log(max_distance / exact)
    far = exact + (spread * (count - exact) + 1e-9).astype(np.int64)
    by_distance = b.constant(np.minimum([*range(exact), *far], count - 1))
    ahead = diagonals(b, b.size(queries), b.size(keys))
    distances = b.abs(ahead) if is_bidirectional else b.maximum(b.neg(ahead), 0)
    chosen = b.gather(by_distance, b.minimum(distances, max_distance), axis=0)
    if is_bidirectional:
        chosen = b.select(b.less(0, ahead), b.add(chosen, count), chosen)
    return b.gather(b.shaped(table, 1, heads, buckets), chosen, axis=2)
