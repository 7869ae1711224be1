"""The single operators that PyTorch's attention layers turn into under `torch.no_grad()`."""

import math
from typing import Any

import torch
from torch.nn import functional

from nnhal_torch.internals import aten
from nnhal_torch.lowerings.registry import rewrites

_PADDING_MASK = 1


@rewrites(aten._native_multi_head_attention)
def multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    in_weight: Any,
    in_bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    parts = zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    q, k, v = (functional.linear(*part).unflatten(2, (heads, -1)).transpose(1, 2) for part in parts)
    if mask is not None:
        # These kernels hide a key wherever the mask is not 0, also if it is a float.
        mask = mask[:, None, None] == 0 if mask_type == _PADDING_MASK else mask == 0
    y = functional.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)
    weights = None
    if need_weights:
        scores = q / math.sqrt(width // heads) @ k.transpose(2, 3)
        weights = (scores if mask is None else torch.where(mask, scores, -math.inf)).softmax(-1)
        weights = weights.mean(1) if average_weights else weights
    return functional.linear(y, out_weight, out_bias), weights


@rewrites(aten._transformer_encoder_layer_fwd)
def encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    projections, (use_gelu, norm_first, eps) = rest[:4], rest[4:7]
    first_norm, second_norm, widen, narrow = (rest[i : i + 2] for i in range(7, 15, 2))
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(x: Any) -> Any:
        arguments: tuple[Any, ...] = (*projections, mask, False, False, mask_type)
        return multi_head_attention(x, x, x, width, heads, *arguments)[0]

    def feed(x: Any) -> Any:
        activation = functional.gelu if use_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *widen)), *narrow)

    for block, norm in ((attend, first_norm), (feed, second_norm)):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], *norm, eps))
        else:
            x = functional.layer_norm(x + block(x), [width], *norm, eps)
    return x
