"""The operators in `com.microsoft` into which ONNX Runtime's optimiser fuses U-Nets and VAEs.

It runs them only on GPUs.
"""

from functools import partial
from typing import Any

import numpy as np

from nnhal import Value
from nnhal_onnx.builder import Builder, choose
from nnhal_onnx.lowerings.convolution import conv
from nnhal_onnx.lowerings.slicing import cut
from nnhal_onnx.registry import MICROSOFT, lowers

_lowers = partial(lowers, domain=MICROSOFT)


@_lowers("NhwcConv", forwards=conv)
def channels_last_conv(
    b: Builder, x: Value, weights: Value, bias: Value | None = None, **attributes: Any
) -> Value:
    x, weights = b.move_axis(x, -1, 1), b.move_axis(weights, -1, 1)
    return b.move_axis(conv(b, x, weights, bias, **attributes), 1, -1)


@_lowers("GroupNorm")
def group_norm(
    b: Builder,
    x: Value,
    scale: Value,
    shift: Value,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Value:
    """The scale and the shift are often float32 beside a float16 input."""
    axis, wide = -1 if channels_last else 1, np.result_type(x.dtype, scale.dtype)
    operands = (b.to(tensor, wide) for tensor in (b.move_axis(x, axis, -1), scale, shift))
    y = b.group_norm(*operands, groups=groups, epsilon=epsilon)
    y = b.silu(y) if choose("activation", activation, {0: False, 1: True}) else y
    return b.move_axis(b.to(y, x.dtype), -1, axis)


@_lowers("SkipGroupNorm", forwards=group_norm)
def skip_group_norm(
    b: Builder,
    x: Value,
    scale: Value,
    shift: Value,
    skip: Value,
    bias: Value | None = None,
    *,
    channels_last: int = 1,
    **attributes: Any,
) -> tuple[Value, Value]:
    if skip.rank == 2:
        skip = b.unsqueeze(skip, *((1, 2) if channels_last else (2, 3)))
    total = b.add(x, skip)
    if bias is not None:
        total = b.add(total, b.along(bias, -1 if channels_last else 1, x.rank))
    return group_norm(b, total, scale, shift, channels_last=channels_last, **attributes), total


@_lowers("BiasSplitGelu")
def bias_split_gelu(b: Builder, x: Value, bias: Value) -> Value:
    values, gates = cut(b, b.add(x, bias), -1, [x.shape[-1] // 2] * 2)
    return b.mul(values, b.gelu(gates))


@_lowers("BiasAdd")
def bias_add(b: Builder, x: Value, bias: Value, skip: Value) -> Value:
    return b.add(b.add(x, bias), skip)
