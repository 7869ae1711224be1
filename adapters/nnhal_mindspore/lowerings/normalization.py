"""Normalisation layers. Their further outputs serve training, and are left out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim, lowerings, normalize_axis, product
from nnhal_mindspore.lowerings.registry import lowers
from nnhal_mindspore.lowerings.site import TRAINING, Site, only
from nnhal_mindspore.lowerings.windows import channels_last, is_last


def _parameter(b: Site, given: Value | None, default: int, count: Dim) -> Value:
    if given is None:
        return b.full([count], default, b.dtype)
    return b.as_shape(b.typed(given), [count])


def _rows(b: Site, x: Value, first: int) -> Value:
    return b.as_shape(b.typed(x), (*x.shape[:first], product(x.shape[first:])))


@lowers("BatchNorm", implied="data_format")
def batch_norm(
    b: Site,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    is_training: bool = False,
    epsilon: float = 1e-5,
    momentum: Any = None,
    format: Any = 0,
) -> tuple[Value]:
    if is_training:
        raise UnsupportedError(TRAINING)
    count = product(mean.shape)
    pairs = (scale, 1), (bias, 0), (mean, 0), (variance, 1)
    parameters = [_parameter(b, given, default, count) for given, default in pairs]

    def run(x: Value) -> Value:
        return b.batch_norm(b.typed(x), *parameters, epsilon=epsilon)

    return (run(x) if is_last(format) else channels_last(b, x, x.rank - 2, run),)


@lowers("BatchNormExt")
def batch_norm_with_momentum_first(
    b: Site,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    training: bool,
    momentum: Any,
    epsilon: float,
) -> tuple[Value]:
    if mean is None or variance is None:
        raise UnsupportedError("it has no running statistics")
    return batch_norm(b, x, scale, bias, mean, variance, training, epsilon)


@lowers("LayerNorm LayerNormV3")
def layer_norm(
    b: Site,
    x: Value,
    scale: Value,
    bias: Value,
    begin_norm_axis: int = 1,
    begin_params_axis: int = 1,
    epsilon: float = 1e-7,
) -> tuple[Value]:
    first = normalize_axis(begin_norm_axis, x.rank)
    if normalize_axis(begin_params_axis, x.rank) == first:
        return layer_norm_over(b, x, x.shape[first:], scale, bias, epsilon)
    (y,) = layer_norm_over(b, x, x.shape[first:], None, None, epsilon)
    return (b.add(b.mul(y, b.typed(scale)), b.typed(bias)),)


@lowers("LayerNormExt")
def layer_norm_over(
    b: Site, x: Value, shape: Sequence[Dim], scale: Value | None, bias: Value | None, eps: float
) -> tuple[Value]:
    rows = _rows(b, x, x.rank - len(shape))
    parameters = _parameter(b, scale, 1, rows.shape[-1]), _parameter(b, bias, 0, rows.shape[-1])
    return (b.as_shape(b.layer_norm(rows, *parameters, epsilon=eps), x.shape),)


@lowers("RmsNorm")
def rms_norm(b: Site, x: Value, scale: Value, epsilon: float = 1e-6) -> tuple[Value]:
    rows = _rows(b, x, x.rank - scale.rank)
    y = b.rms_norm(rows, _parameter(b, scale, 1, rows.shape[-1]), epsilon=epsilon)
    return (b.as_shape(y, x.shape),)


@lowers("GroupNorm")
def group_norm(
    b: Site, x: Value, groups: int, scale: Value | None, bias: Value | None, eps: float
) -> tuple[Value]:
    parameters = _parameter(b, scale, 1, x.shape[1]), _parameter(b, bias, 0, x.shape[1])
    y = b.group_norm(b.move_axis(b.typed(x), 1, -1), *parameters, epsilon=eps, groups=groups)
    return (b.move_axis(y, -1, 1),)


@lowers("L2Normalize")
def l2_normalize(b: Site, x: Value, axis: Sequence[int] = (0,), epsilon: float = 1e-4) -> Value:
    squares = b.reduce_sum(b.mul(x, x), axes=axis, keep_dims=True)
    return b.div(x, b.sqrt(b.maximum(squares, epsilon)))


@lowers("LRN")
def local_response_norm(
    b: Site,
    x: Value,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
    norm_region: Any = "ACROSS_CHANNELS",
) -> Value:
    only("norm_region", norm_region, "ACROSS_CHANNELS")
    y = lowerings.local_response_norm(
        b, b.move_axis(x, 1, -1), depth_radius=depth_radius, bias=bias, alpha=alpha, beta=beta
    )
    return b.move_axis(y, -1, 1)
