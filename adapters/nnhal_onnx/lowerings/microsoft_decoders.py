"""Attention with a cache in `com.microsoft`, as onnxruntime-genai and Optimum write it."""

import numpy as np

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim, maximum
from nnhal_onnx.builder import Builder, fixed, require
from nnhal_onnx.lowerings.attention import join_heads, split_heads
from nnhal_onnx.lowerings.microsoft_transformers import appended, attend, cache_like, with_padding
from nnhal_onnx.lowerings.rotary import counted_from, rotated
from nnhal_onnx.lowerings.slicing import cut
from nnhal_onnx.registry import MICROSOFT, lowers

_TOO_SMALL = (
    "a sliding-window cache must have room for its whole window, even before the first token"
)


def _refuse(**features: object) -> None:
    for name, used in features.items():
        if used:
            raise UnsupportedError(f"`{name}` is not supported")


@lowers("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    b: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    padding: Value | None = None,
    added: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_length: Value | None = None,
    beams: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Value, Value, Value]:
    _refuse(past_sequence_length=past_length, cache_indirection=beams, qk=b.site.wants(3))
    parts: list[Value] = []
    for x in filter(None, (query, key, value)):
        # Rank 5 packs two or three of them, and rank 4 has its heads split and its bias added.
        if x.rank == 5:
            count = fixed(x.shape[3], "the packing")
            parts += [b.move_axis(b.pick(x, 3, index), 2, 1) for index in range(count)]
        else:
            parts.append(split_heads(b, x, num_heads) if x.rank == 3 else x)
    require(len(parts) == 3, "it needs a query, a key and a value")
    if bias is not None:
        biases = cut(b, bias, 0, [num_heads * part.shape[3] for part in parts])
        for index in range(1 if key and key.rank == 4 else 3):
            own = b.shaped(biases[index], num_heads, 1, parts[index].shape[3])
            parts[index] = b.add(parts[index], own)
    query, key, value = parts
    require((past_key is None) == (past_value is None), "it needs both past keys and past values")
    if past_key and past_value:
        key, value = appended(b, past_key, key), appended(b, past_value, value)
    added = with_padding(b, added, padding, key, mask_filter_value)
    before = past_key.shape[2] if past_key else 0
    return (
        attend(b, query, key, value, added, scale, before if unidirectional else None),
        key,
        value,
    )


@lowers("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    b: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    positions: Value | None = None,
    added: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> tuple[Value, Value, Value]:
    _refuse(head_sink=head_sink, smooth_softmax=smooth_softmax == 1, output_qk=b.site.wants(3))
    _refuse(k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens)
    _refuse(attention_bias=added and sliding_window_cache)
    require(local_window_size != 0, "its window is empty")
    dtype, counts = query.dtype, [num_heads, kv_num_heads, kv_num_heads]
    if key and value:
        pairs = zip((query, key, value), counts, strict=True)
        parts = [split_heads(b, b.to(x, np.float32), count) for x, count in pairs]
    else:
        parts = [*cut(b, split_heads(b, b.to(query, np.float32), sum(counts)), 1, [*counts])]
    for index, weight in enumerate((q_norm_weight, k_norm_weight)):
        if weight:
            parts[index] = b.rms_norm(
                parts[index], b.to(weight, np.float32), epsilon=qk_norm_epsilon
            )
    query, key, value = parts
    length = query.shape[2]
    # A first prompt is padded on the right, so its sequences may end before the new keys do.
    last = b.shaped(b.to(last_positions, np.int64), query.shape[0])
    before = b.maximum(b.sub(last, length - 1), 0)
    if do_rotary:
        require(bool(cos and sin), "do_rotary needs the tables of cosines and sines")
        assert cos and sin
        if positions:
            given = b.narrow(positions, 1, 0, length)
            counted = counted_from(b, b.narrow(b.narrow(given, 0, 0, 1), 1, 0, 1), query)
            positions = b.select(b.equal(b.single(total), length), counted, given)
        else:
            positions = counted_from(b, before, query)
        query, key = (rotated(b, x, cos, sin, positions, rotary_interleaved) for x in (query, key))
    if sliding_window_cache:
        require(bool(past_key and past_value) and local_window_size > 0, "it has no window")
        assert past_key
        capacity = past_key.shape[2]
        b.check(b.less_equal(local_window_size, b.scalar(capacity, np.int64)), message=_TOO_SMALL)
        gone = _evicted(b, before, capacity, local_window_size)
        before, needed = b.sub(before, gone), capacity + length
    else:
        needed = b.size(total)

    def present(past: Value | None, new: Value) -> Value:
        if past is None:
            cache = b.full((*new.shape[:2], needed, new.shape[3]), 0, dtype)
        else:
            cache = b.pad_axis(cache_like(b, past, new), 2, 0, maximum(needed - past.shape[2], 0))
        return b.cache_write(cache, new, before, axis=2)

    key, value = present(past_key, key), present(past_value, value)
    heads = b.cache_attention(
        query,
        key,
        value,
        b.add(before, length) if causal else b.add(last, 1),
        b.constant(0),
        added and b.to(added, np.float32),
        scale=scale or fixed(query.shape[3], "its scale") ** -0.5,
        causal=bool(causal),
        window=max(local_window_size, 0),
        soft_cap=softcap,
    )
    if sliding_window_cache:
        first = b.sub(_evicted(b, b.add(last, 1), capacity, local_window_size), gone)
        rows = b.add(b.along(first, 0, 4), b.along(b.arange(capacity), 2, 4))
        rows = b.broadcast(
            b.minimum(rows, needed - 1), shape=(*key.shape[:2], capacity, key.shape[3])
        )
        key, value = (b.gather_elements(x, rows, axis=2) for x in (key, value))
    return b.to(join_heads(b, heads), dtype), key, value


def _evicted(b: Builder, count: Value, capacity: Dim, window: int) -> Value:
    """How many of `count` tokens a windowed cache has dropped. Once full, it drops all it can."""
    step = capacity - window + 1
    return b.mul(b.div(b.add(b.maximum(b.sub(count, capacity), 0), step - 1), step), step)
