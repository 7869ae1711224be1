"""Normalisation layers. PyTorch allows a negative `eps`, which is left to its decompositions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim, product
from nnhal_torch.internals import aten
from nnhal_torch.lowerings.activations import TRAINING
from nnhal_torch.lowerings.registry import Site, fixed, lowers, rewrites


def _parameter(b: Site, given: Value | None, default: int, count: Dim) -> Value:
    return b.shaped(b.typed(given), [count]) if given else b.filled([count], default)


def _rows(b: Site, x: Value, normalized: Sequence[Dim]) -> Value:
    kept = x.rank - len(normalized)
    return b.shaped(x, (*x.shape[:kept], product(x.shape[kept:])))


@lowers(aten.layer_norm)
def layer_norm(
    b: Site,
    x: Value,
    normalized: Sequence[Dim],
    weight: Value | None,
    bias: Value | None,
    eps: float,
    cudnn: bool,
) -> Any:
    if fixed(eps, "eps") < 0:
        return NotImplemented
    rows = _rows(b, x, normalized)
    parameters = _parameter(b, weight, 1, rows.shape[-1]), _parameter(b, bias, 0, rows.shape[-1])
    return b.shaped(b.layer_norm(rows, *parameters, epsilon=eps), x.shape)


@lowers(aten.rms_norm)
def rms_norm(
    b: Site, x: Value, normalized: Sequence[Dim], weight: Value | None, eps: float | None
) -> Any:
    if fixed(eps or 0, "eps") < 0:
        return NotImplemented
    rows = _rows(b, x, normalized)
    eps = float(np.finfo(np.result_type(x.dtype, np.float32)).eps) if eps is None else eps
    scale = _parameter(b, weight, 1, rows.shape[-1])
    return b.shaped(b.rms_norm(rows, scale, epsilon=eps), x.shape)


@lowers(aten.group_norm)
def group_norm(
    b: Site,
    x: Value,
    groups: int,
    weight: Value | None,
    bias: Value | None,
    eps: float,
    cudnn: bool,
) -> Any:
    if fixed(eps, "eps") < 0:
        return NotImplemented
    parameters = _parameter(b, weight, 1, x.shape[1]), _parameter(b, bias, 0, x.shape[1])
    last = b.unsqueeze(x, 1) if x.rank == 2 else b.move_axis(x, 1, -1)
    y = b.group_norm(last, *parameters, epsilon=eps, groups=fixed(groups, "groups"))
    return b.shaped(b.move_axis(y, -1, 1), x.shape)


@lowers(aten.batch_norm)
def batch_norm(
    b: Site,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn: bool,
) -> Value:
    last = b.move_axis(x, 1, -1)
    if training and (mean or variance):
        raise UnsupportedError(TRAINING)
    if mean is None or variance is None:
        axes = range(x.rank - 1)
        mean = b.reduce_mean(last, axes=axes)
        centred = b.sub(last, mean)
        variance = b.reduce_mean(b.mul(centred, centred), axes=axes)
    parameters = _parameter(b, weight, 1, x.shape[1]), _parameter(b, bias, 0, x.shape[1])
    y = b.batch_norm(last, *parameters, b.typed(mean), b.typed(variance), epsilon=fixed(eps, "eps"))
    return b.move_axis(y, -1, 1)


@rewrites(aten.instance_norm)
def instance_norm(
    x: Any,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    own_statistics: bool,
    momentum: float,
    eps: float,
    cudnn: bool,
) -> Any:
    if own_statistics and mean is None and variance is None:
        return aten.group_norm(x, int(x.shape[1]), weight, bias, eps)
    return aten.batch_norm(x, weight, bias, mean, variance, own_statistics, momentum, eps, cudnn)


# The forms below are those of a program that has been decomposed. They also return the statistics,
# which cost nothing unless they are used.


@rewrites(aten.native_layer_norm)
def native_layer_norm(x: Any, normalized: Sequence[Any], weight: Any, bias: Any, eps: float) -> Any:
    if eps < 0:
        return NotImplemented
    variance, mean = torch.var_mean(x, list(range(-len(normalized), 0)), correction=0, keepdim=True)
    mean = torch.zeros_like(mean) if 0 in normalized else mean
    return aten.layer_norm(x, normalized, weight, bias, eps), mean, (variance + eps).rsqrt()


@rewrites(aten.native_group_norm)
def native_group_norm(
    x: Any, weight: Any, bias: Any, batch: Any, channels: Any, area: Any, groups: int, eps: float
) -> Any:
    if eps < 0:
        return NotImplemented
    rows = x.reshape(batch, groups, channels // groups * area)
    variance, mean = torch.var_mean(rows, -1, correction=0)
    return aten.group_norm(x, groups, weight, bias, eps), mean, (variance + eps).rsqrt()


@rewrites(aten._native_batch_norm_legit_no_training)
def batch_norm_for_inference(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, momentum: float, eps: float
) -> Any:
    return native_batch_norm(x, weight, bias, mean, variance, False, momentum, eps)


@rewrites(aten.native_batch_norm, aten._native_batch_norm_legit.default)
@rewrites(aten._native_batch_norm_legit_functional)
def native_batch_norm(
    x: Any,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    y = aten.batch_norm(x, weight, bias, mean, variance, training, momentum, eps, False)
    if not training:
        return y, x.new_zeros(0), x.new_zeros(0)
    variance, mean = torch.var_mean(x, [0, *range(2, x.ndim)], correction=0)
    return y, mean, (variance + eps).rsqrt()
