"""Attention. What the composite cannot express uses the schema's body."""

import math
from collections.abc import Sequence
from functools import reduce

from nnhal import Value
from nnhal.adapter import Operand, maximum
from nnhal_onnx.builder import Builder, require
from nnhal_onnx.lowerings.sources import diagonals
from nnhal_onnx.registry import lowers
from nnhal_onnx.tensors import DTYPES


def split_heads(b: Builder, x: Value, heads: int) -> Value:
    """From `[batch, length, heads * depth]` to `[batch, heads, length, depth]`."""
    require(heads > 0, "inputs of rank 3 need the numbers of heads")
    return b.move_axis(b.shaped(x, *x.shape[:2], heads, x.shape[2] // heads), 2, 1)


def join_heads(b: Builder, x: Value) -> Value:
    batch, heads, length, depth = x.shape
    return b.shaped(b.move_axis(x, 1, 2), batch, length, heads * depth)


@lowers("Attention")
def attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> Sequence[Value]:
    precision = query.dtype if softmax_precision is None else DTYPES.get(softmax_precision)
    plain = not (softcap or b.site.wants(3)) and precision is not None
    additive = mask is None or mask.dtype in (bool, query.dtype)
    if not (plain and additive and value.dtype == query.dtype):
        return b.site.expand()
    flat = query.rank == 3
    if flat:
        query = split_heads(b, query, q_num_heads)
        key, value = (split_heads(b, x, kv_num_heads) for x in (key, value))
    require((past_key is None) == (past_value is None), "it needs both past keys and past values")
    # The position of the first query among the keys.
    offset: Operand = 0
    if past_key is not None and past_value is not None:
        offset = past_key.shape[2]
        key, value = b.concat(past_key, key, axis=2), b.concat(past_value, value, axis=2)
    queries, keys, depth = query.shape[2], key.shape[2], query.shape[3]
    allowed = []
    if lengths is not None:
        allowed.append(b.less(b.arange(keys), b.along(lengths, 0, 4)))
        offset = b.sub(b.along(lengths, 0, 4), queries)
    causal = bool(is_causal) and offset == 0
    ahead = b.sub(diagonals(b, queries, keys), offset)
    if (is_causal and not causal) or right_window_size >= 0:
        allowed.append(b.less_equal(ahead, 0 if is_causal else right_window_size))
    if left_window_size >= 0:
        allowed.append(b.less_equal(-left_window_size, ahead))
    if mask is not None and mask.shape[-1] != keys:
        missing = maximum(keys - mask.shape[-1], 0)
        mask = b.pad_axis(mask, -1, 0, missing, 0 if mask.dtype == bool else -math.inf)
    if allowed:
        window = reduce(b.bitwise_and, allowed)
        if mask is None or mask.dtype == bool:
            mask = window if mask is None else b.bitwise_and(mask, window)
        else:
            mask = b.select(window, mask, -math.inf)
    if scale is None and isinstance(depth, int):
        scale = depth**-0.5
    elif scale is None:
        query, scale = b.mul(query, b.rsqrt(b.scalar(depth, query.dtype))), 1.0
    result = b.attention(
        query,
        key,
        value,
        mask and b.shaped(mask, *[1] * (4 - mask.rank), *mask.shape),
        scale=scale,
        causal=causal,
    )
    return join_heads(b, result) if flat else result, key, value
