"""Matrix products, attention and convolution."""

from collections.abc import Sequence
from typing import Any

import torch

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim, Operand, broadcast_shapes, is_float, product
from nnhal_torch.internals import aten
from nnhal_torch.lowerings.activations import TRAINING
from nnhal_torch.lowerings.arithmetic import add, scaled
from nnhal_torch.lowerings.registry import Site, fixed, lowers, rewrites


@lowers(aten.matmul, aten.mm, aten.bmm, aten.mv, aten.dot, aten.vdot)
def matmul(b: Site, x: Value, y: Value) -> Value:
    left = b.unsqueeze(x, 0) if x.rank == 1 else x
    right = b.unsqueeze(y, 1) if y.rank == 1 else y
    result = b.mat_mul(b.typed(left), b.typed(right))
    vectors = [axis for axis, operand in ((-2, x), (-1, y)) if operand.rank == 1]
    return b.squeeze(result, *vectors) if vectors else result


@lowers(aten.linear)
def linear(b: Site, x: Value, weight: Value, bias: Value | None) -> Value:
    if weight.rank == 2 and is_float(x.dtype) and (not bias or bias.shape == weight.shape[:1]):
        return b.linear(x, weight, bias)
    y = matmul(b, x, b.move_axis(weight, 0, -1))
    return b.add(y, bias) if bias else y


@lowers(aten.addmm, aten.baddbmm, aten.addmv)
def addmm(b: Site, bias: Value, x: Value, y: Value, beta: Operand, alpha: Operand) -> Value:
    if beta == alpha == 1 and y.rank == 2:
        bias = b.expanded(bias, y.shape[1:]) if bias.rank == 1 else bias
        return linear(b, x, b.move_axis(y, 0, 1), bias)
    result = b.typed(scaled(b, matmul(b, x, y), alpha))
    # A factor of 0 hides the NaNs of what it scales.
    return result if beta == 0 else add(b, result, bias, beta)


@rewrites(aten.addbmm)
def addbmm(bias: Any, x: Any, y: Any, **factors: Any) -> Any:
    return torch.addmm(bias, x.transpose(0, 1).flatten(1), y.flatten(0, 1), **factors)


@rewrites(aten.bilinear)
def bilinear(x: Any, y: Any, weight: Any, bias: Any = None) -> Any:
    result = torch.einsum("...i,oij,...j->...o", x, weight, y)
    return result if bias is None else result + bias


@rewrites(aten._cdist_forward)
def cdist(x: Any, y: Any, p: float, mode: int | None) -> Any:
    gaps = x.unsqueeze(-2) - y.unsqueeze(-3)
    return gaps.sum(-1) if 0 in gaps.shape else torch.linalg.vector_norm(gaps, p, dim=-1)


@rewrites(aten._pdist_forward)
def pdist(x: Any, p: float = 2) -> Any:
    first, second = torch.triu_indices(x.shape[0], x.shape[0], 1)
    return torch.linalg.vector_norm(x[first] - x[second], p, dim=-1)


@lowers(aten.scaled_dot_product_attention)
def attention(
    b: Site,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout: float,
    causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Value:
    if dropout:
        raise UnsupportedError(TRAINING)
    rank = max(query.rank, key.rank, value.rank, 4)
    q, k, v = (b.shaped(x, (*[1] * (rank - x.rank), *x.shape)) for x in (query, key, value))
    batch = broadcast_shapes(*(x.shape[:-3] for x in (q, k, v)))
    groups = broadcast_shapes(k.shape[-3:-2], v.shape[-3:-2])
    heads = q.shape[-3:-2] if enable_gqa else broadcast_shapes(q.shape[-3:-2], groups)

    def four_axes(x: Value, heads: Sequence[Dim]) -> Value:
        rest = (*heads, *x.shape[-2:])
        return b.shaped(b.expanded(x, (*batch, *rest)), (product(batch), *rest))

    if mask:
        mask = b.shaped(mask, (*[1] * (rank - mask.rank), *mask.shape))
        mask = four_axes(mask, mask.shape[-3:-2]) if rank > 4 else mask
        mask = mask if mask.dtype == bool else b.typed(mask)
    if scale is None and isinstance(q.shape[-1], int):
        scale = max(q.shape[-1], 1) ** -0.5
    if not isinstance(scale, int | float):
        q, scale = b.mul(q, b.typed(scale or b.rsqrt(b.typed(q.shape[-1])))), 1
    operands = four_axes(q, heads), four_axes(k, groups), four_axes(v, groups)
    y = b.attention(*operands, mask, scale=scale, causal=fixed(causal, "is_causal"))
    shape = (*batch, *y.shape[1:])
    return b.shaped(y, shape[rank - max(query.rank, key.rank, value.rank) :])


def per_axis(values: Sequence[Any], count: int) -> list[Any]:
    """One number stands for all spatial axes."""
    return list(values) * count if len(values) == 1 else list(values)


@lowers(aten.convolution)
def convolution(
    b: Site,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[Dim],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[Dim],
    groups: int,
) -> Value:
    count = weight.rank - 2
    before = after = per_axis(padding, count)
    if transposed:
        inputs, outputs, *window = weight.shape
        grouped = b.shaped(weight, (groups, inputs // groups, outputs, *window))
        weight = b.shaped(
            b.move_axis(grouped, 1, -1), (groups * outputs, *window, inputs // groups)
        )
        after = [a - more for a, more in zip(after, per_axis(output_padding, count), strict=True)]
    else:
        weight = b.move_axis(weight, 1, -1)
    y = (b.conv_transpose if transposed else b.conv)(
        b.move_axis(x, 1, -1),
        weight,
        bias,
        strides=per_axis(stride, count),
        dilations=per_axis(dilation, count),
        before=before,
        after=after,
        groups=fixed(groups, "groups"),
    )
    return b.move_axis(y, -1, 1)
