"""The operators in `com.microsoft` into which ONNX Runtime's optimiser fuses BERT-like models."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim
from nnhal_onnx.builder import Builder, fixed
from nnhal_onnx.lowerings.attention import join_heads, split_heads
from nnhal_onnx.lowerings.slicing import cut
from nnhal_onnx.lowerings.sources import diagonals
from nnhal_onnx.registry import MICROSOFT, lowers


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


@lowers("Attention", domain=MICROSOFT)
def attention(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    added: Value | None = None,
    past_length: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    if past_length:
        raise UnsupportedError("`past_sequence_length` is not supported")
    sizes = qkv_hidden_sizes or [fixed(weights.shape[1], "its scale") // 3] * 3
    projected = b.linear(x, b.move_axis(weights, 0, 1), bias)
    query, key, value = (split_heads(b, part, num_heads) for part in cut(b, projected, 2, [*sizes]))
    if past:
        key, value = (appended(b, b.pick(past, 0, i), new) for i, new in enumerate((key, value)))
    added = with_padding(b, added, mask, key, mask_filter_value)
    before = past.shape[3] if past else 0
    result = attend(b, query, key, value, added, scale, before if unidirectional else None)
    return [result, b.stack([key, value], 0)] if b.site.wants(1) else [result]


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
    def look_up(table: Value, indices: Value) -> Value:
        return b.gather(table, indices, axis=0, wrap_negative=False)

    positions = positions or b.arange(tokens.shape[1])
    total = b.add(look_up(token_table, tokens), look_up(position_table, positions))
    if segments is not None and segment_table is not None:
        total = b.add(total, look_up(segment_table, segments))
    flags = b.full(tokens.shape, False, bool) if mask is None else b.equal(mask, 1)
    lengths = b.reduce_sum(b.to(flags, np.int32), axes=[1])
    return b.layer_norm(total, scale, shift, epsilon=epsilon), lengths, total
