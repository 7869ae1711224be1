"""Softmax and the normalisation layers.

`stash_type` asks for statistics in float32 or better, which nnhal's composites always use.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from nnhal import UnsupportedError, Value
from nnhal.adapter import limits, normalize_axis, product
from nnhal_onnx.builder import Builder, fixed, require
from nnhal_onnx.registry import lowers
from nnhal_onnx.tensors import dtype_of


def _hardmax(b: Builder, x: Value, *, axis: int) -> Value:
    places = b.along(b.arange(x.shape[axis]), axis, x.rank)
    return b.to(b.equal(places, b.arg_max(x, axis=axis, keep_dims=True)), x.dtype)


def _along_axis(apply: Callable[..., Value], b: Builder, x: Value, *, axis: int = -1) -> Value:
    return apply(b, x, axis=axis)


def from_axis(apply: Callable[..., Value], b: Builder, x: Value, *, axis: int = 1) -> Value:
    """Before opset 13, the axes from `axis` on count as one."""
    return b.shaped(apply(b, _merged(b, x, axis), axis=-1), *x.shape)


def _merged(b: Builder, x: Value, axis: int) -> Value:
    axis = normalize_axis(axis, x.rank)
    return b.shaped(x, *x.shape[:axis], product(x.shape[axis:]))


_SOFTMAXES: dict[str, Callable[..., Value]] = {
    "Hardmax": _hardmax,
    "LogSoftmax": Builder.log_softmax,
    "Softmax": Builder.softmax,
}
for _name, _apply in _SOFTMAXES.items():
    lowers(_name)(partial(from_axis, _apply))
    lowers(_name, since=13)(partial(_along_axis, _apply))


def moments(b: Builder, x: Value, axes: Sequence[int], keep_dims: bool) -> tuple[Value, Value]:
    centred = b.sub(x, b.reduce_mean(x, axes=axes, keep_dims=True))
    mean, variance = (
        b.reduce_mean(y, axes=axes, keep_dims=keep_dims) for y in (x, b.mul(centred, centred))
    )
    return mean, variance


@lowers("BatchNormalization")
def batch_norm(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Value]:
    if not training_mode and any(b.site.outputs[1:]):
        raise UnsupportedError("it gives training statistics; export the model in evaluation mode")
    wide = np.result_type(*(value.dtype for value in (x, scale, mean)))
    y = b.to(x if spatial and x.rank > 1 else b.shaped(x, x.shape[0], product(x.shape[1:])), wide)
    y = b.move_axis(y, 1, -1)
    parameters = [b.shaped(b.to(p, wide), product(p.shape)) for p in (scale, bias, mean, variance)]
    running = []
    if training_mode:
        batch = moments(b, y, range(y.rank - 1), False)
        for old, new in zip(parameters[2:], batch, strict=True):
            running.append(b.to(b.add(b.mul(old, momentum), b.mul(new, 1 - momentum)), mean.dtype))
        parameters[2:] = batch
    y = b.move_axis(b.batch_norm(y, *parameters, epsilon=epsilon), -1, 1)
    return [b.shaped(b.to(y, x.dtype), *x.shape), *running]


@lowers("GroupNormalization")
def group_norm(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    channels = x.shape[1]
    if b.site.version < 21 and scale.shape == (num_groups,):
        # The parameters were first defined for each group, not for each channel.
        shape = (num_groups, channels // num_groups)
        scale, bias = (
            b.shaped(b.broadcast(b.unsqueeze(p, 1), shape=shape), channels) for p in (scale, bias)
        )
    y = b.group_norm(b.move_axis(x, 1, -1), scale, bias, groups=num_groups, epsilon=epsilon)
    return b.move_axis(y, -1, 1)


@lowers("InstanceNormalization")
def instance_norm(
    b: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5
) -> Value:
    groups = fixed(scale.shape[0], "its count of channels")
    return group_norm(b, x, scale, bias, num_groups=groups, epsilon=epsilon)


def _trailing_norm(
    b: Builder, normalize: Callable[..., Value], x: Value, axis: int, *parameters: Value
) -> Value:
    """`normalize` over the axes from `axis` on, with a scale and perhaps a bias."""
    rows, inner = _merged(b, x, axis), x.shape[axis:]
    if all(p.dtype == x.dtype and product(p.shape[: -len(inner)]) == 1 for p in parameters):
        kept = (b.shaped(p, *p.shape[-len(inner) :]) for p in parameters)
        whole = (p if p.shape == inner else b.broadcast(p, shape=inner) for p in kept)
        return b.shaped(normalize(rows, *(b.shaped(p, rows.shape[-1]) for p in whole)), *x.shape)
    neutral = (b.full(rows.shape[-1:], number, x.dtype) for number in (1, 0)[: len(parameters)])
    y = b.to(b.shaped(normalize(rows, *neutral), *x.shape), parameters[0].dtype)
    return reduce(b.add, parameters[1:], b.mul(y, parameters[0]))


@lowers("LayerNormalization", early=True)
def layer_norm(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    bias = bias or b.constant(0, scale.dtype)
    y = _trailing_norm(b, partial(b.layer_norm, epsilon=epsilon), x, axis, scale, bias)
    if not any(b.site.outputs[1:]):
        return [y]
    stashed = b.to(x, dtype_of(stash_type))
    mean, variance = moments(b, stashed, range(axis % x.rank, x.rank), True)
    return [y, mean, b.rsqrt(b.add(variance, epsilon))]


# ONNX Runtime's optimiser writes the second name, in the default domain.
@lowers("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    b: Builder,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    y = _trailing_norm(b, partial(b.rms_norm, epsilon=epsilon), x, axis, scale)
    if not b.site.wants(1):
        return [y]
    stashed, axes = b.to(x, dtype_of(stash_type)), range(axis % x.rank, x.rank)
    power = b.reduce_mean(b.mul(stashed, stashed), axes=axes, keep_dims=True)
    return [y, b.rsqrt(b.add(power, epsilon))]


@lowers("MeanVarianceNormalization", since=9)
def standardize(
    b: Builder, x: Value, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Value:
    wide = b.to(x, np.result_type(x.dtype, np.float32))
    mean, variance = moments(b, wide, axes or range(x.rank), True)
    return b.to(b.div(b.sub(wide, mean), b.add(b.sqrt(variance), epsilon)), x.dtype)


def norm(b: Builder, x: Value, axes: Sequence[int], p: int) -> tuple[Value, Value]:
    """The p-norm over `axes` as two factors, of float32 at least, neither of which overflows."""
    require(p > 0, f"p={p} is not positive")
    sizes = b.abs(b.to(x, np.result_type(x.dtype, np.float32)))
    peak = b.reduce_max(sizes, axes=axes, keep_dims=True)
    unit = b.select(b.bitwise_and(b.less(0, peak), b.less(peak, math.inf)), peak, 1)
    total = b.reduce_sum(b.pow(b.div(sizes, unit), p), axes=axes, keep_dims=True)
    return unit, b.pow(total, 1 / p)


@lowers("LpNormalization")
def lp_normalize(b: Builder, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    unit, length = norm(b, x, [axis], p)
    scaled = b.div(b.to(x, unit.dtype), unit)
    return b.to(b.div(scaled, b.select(b.equal(length, 0), 1, length)), x.dtype)


@lowers("LRN")
def local_response_norm(
    b: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    limits.ENTRIES.check(size, "its window")
    y = b.to(b.move_axis(x, 1, -1), np.result_type(x.dtype, np.float32))
    squares = b.pad_axis(b.mul(y, y), -1, (size - 1) // 2, size // 2)
    total = reduce(b.add, (b.narrow(squares, -1, i, x.shape[1]) for i in range(size)))
    y = b.div(y, b.pow(b.add(b.mul(total, alpha / size), bias), beta))
    return b.move_axis(b.to(y, x.dtype), -1, 1)
