"""Convolution and pooling."""

import struct
from collections.abc import Sequence
from typing import Any

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim, Shape, same_padding, transposed_padding
from nnhal_tflite.file.schema import PADDINGS
from nnhal_tflite.lowering import hybrid
from nnhal_tflite.lowering.operation import Operation, choice, lowers, require


def _steps(op: Operation, pattern: str, count: int) -> list[int]:
    steps = [getattr(op.options, pattern.format(axis), 1) for axis in "dhw"[-count:]]
    require(min(steps) > 0, f"its strides and dilations must be positive, not {steps}")
    return steps


def _geometry(op: Operation, spatial: Sequence[Dim], window: Sequence[Dim]) -> dict[str, Any]:
    count = len(window)
    require(len(spatial) == count, f"its input must have {count} spatial axes")
    strides, dilations = _steps(op, "stride_{}", count), _steps(op, "dilation_{}_factor", count)
    before: Shape = (0,) * count
    after = before
    if choice(PADDINGS, op.options.padding, "padding") == "SAME":
        before, after = same_padding(spatial, window, strides, dilations)
    return {"strides": strides, "dilations": dilations, "before": before, "after": after}


def _convolve(
    op: Operation, x: Value, weights: Value, bias: Value | None, scheme: hybrid.Scheme | None = None
) -> Value:
    channels, per_group = x.shape[-1], weights.shape[-1]
    if not isinstance(per_group, int):
        raise UnsupportedError("the number of its weights' channels must be fixed")
    groups = channels // per_group if isinstance(channels, int) else 1
    geometry = _geometry(op, x.shape[1:-1], weights.shape[1:-1])
    if scheme:
        y = op.b.dynamic_conv(x, weights, bias, groups=groups, scheme=scheme, **geometry)
    else:
        y = op.b.conv(op.real(x), op.real(weights), bias, groups=groups, **geometry)
    return op.activated(y)


@lowers("CONV_2D", options="Conv2D", stored=True)
def conv_2d(op: Operation, x: Value, weights: Value, _: Value | None = None) -> Value:
    if not hybrid.is_hybrid(x, weights):
        weights = op.weights(1, x)
        return _convolve(op, x, weights, op.bias(2, x, weights))
    weights = hybrid.signed(op.b, weights)
    # LiteRT keeps its older, symmetric kernel for one group with one scale.
    scales = set(weights.quantization.scales) if weights.quantization else set()
    scheme = hybrid.scheme_for(asymmetric=len(scales) > 1 or x.shape[-1] != weights.shape[-1])
    return _convolve(op, x, weights, op.bias(2, x, weights), scheme)


@lowers("DEPTHWISE_CONV_2D", options="DepthwiseConv2D", stored=True)
def depthwise_conv_2d(op: Operation, x: Value, weights: Value, _: Value | None = None) -> Value:
    # `depth_multiplier` is wrong in some files. LiteRT also goes by the shapes.
    if not isinstance(x.shape[-1], int):
        raise UnsupportedError("the number of its input's channels must be fixed")
    weights = op.weights(1, x)
    filters = op.permuted_stored(weights, [3, 1, 2, 0])
    scheme = hybrid.scheme_for(asymmetric=True) if hybrid.is_hybrid(x, weights) else None
    return _convolve(op, x, filters, op.bias(2, x, weights), scheme)


@lowers("CONV_3D", options="Conv3D")
def conv_3d(op: Operation, x: Value, weights: Value, bias: Value | None = None) -> Value:
    return _convolve(op, x, op.b.transpose(weights, perm=[4, 0, 1, 2, 3]), bias)


def _scatter(op: Operation, shape: Value, x: Value, weights: Value, bias: Value | None) -> Value:
    """The transpose of the convolution that would take a tensor of `shape` as its input."""
    spatial, window = op.b.dims(shape, min=0)[1:-1], weights.shape[1:-1]
    geometry = _geometry(op, spatial, window)
    steps = geometry["strides"], geometry["dilations"]
    geometry["after"] = transposed_padding(
        x.shape[1:-1], window, *steps, geometry["before"], spatial
    )
    return op.activated(op.b.conv_transpose(x, weights, bias, **geometry))


@lowers("TRANSPOSE_CONV", options="TransposeConv", stored=True)
def transpose_conv(
    op: Operation, shape: Value, weights: Value, x: Value, _: Value | None = None
) -> Value:
    weights = op.weights(1, x)
    image = hybrid.rounded(op.b, x, 1, "int8") if hybrid.is_hybrid(x, weights) else op.real(x)
    return _scatter(op, shape, image, op.real(weights), op.bias(3, x, weights))


@lowers("CONV_3D_TRANSPOSE", options="Conv3D")
def conv_3d_transpose(
    op: Operation, shape: Value, weights: Value, x: Value, bias: Value | None = None
) -> Value:
    return _scatter(op, shape, x, op.b.transpose(weights, perm=[3, 0, 1, 2, 4]), bias)


@lowers("Convolution2DTransposeBias", custom=True)
def mediapipe_transpose_conv(op: Operation, x: Value, weights: Value, bias: Value) -> Value:
    """MediaPipe's segmenters carry this. Its options are a C struct, where SAME is 1."""
    require(len(op.operator.custom_options) >= 12, "its options are too short")
    padding, stride_w, stride_h = struct.unpack_from("<3i", op.operator.custom_options)
    if padding not in (1, 2) or any(op.operator.custom_options[12:]):
        raise UnsupportedError("it has options that are not known")
    strides = [stride_h, stride_w]
    axes = zip(x.shape[1:-1], weights.shape[1:-1], strides, strict=True)
    if padding == 1 and any(taps != step or size % step != 0 for size, taps, step in axes):
        raise UnsupportedError("SAME is supported only where the windows tile the output")
    return op.b.conv_transpose(x, weights, bias, strides=strides)


@lowers("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D", options="Pool2D", copies=True)
def pool(op: Operation, x: Value) -> Value:
    b, window = op.b, [op.options.filter_height, op.options.filter_width]
    geometry = _geometry(op, x.shape[1:-1], window)
    if op.name == "L2_POOL_2D":
        return op.activated(b.sqrt(b.average_pool(b.mul(x, x), window=window, **geometry)))
    method = b.max_pool if op.name == "MAX_POOL_2D" else b.average_pool
    return op.activated(method(x, window=window, **geometry))
