"""Convolution, pooling and patches."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from nnhal import UnsupportedError, Value
from nnhal.adapter import (
    Dim,
    differ,
    float_info,
    is_float,
    product,
    same_padding,
    transposed_padding,
)
from nnhal.adapter import lowerings as shared
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.lowerings.registry import lowers


class _Layout:
    """Where a `data_format` puts the channels of tensors and of per-axis attributes."""

    def __init__(self, data_format: str, rank: int) -> None:
        if "VECT" in data_format:
            raise UnsupportedError(f"data_format={data_format} is not supported")
        self.rank = rank
        self.channels = 1 if data_format.startswith(("NC", "CHANNELS_FIRST")) else rank - 1

    def spatial(self, values: Sequence[Any], role: str, neutral: int | None = 1) -> list[Any]:
        values = list(values or [neutral] * self.rank)
        others = values.pop(self.channels), values.pop(0)
        if neutral is not None and others != (neutral, neutral):
            raise UnsupportedError(f"{role} along the batch or the channels is not supported")
        return values

    def geometry(
        self,
        sizes: Sequence[Dim],
        window: Sequence[Dim],
        strides: Sequence[int],
        dilations: Sequence[int],
        padding: str,
        explicit: Sequence[int] = (),
    ) -> dict[str, Any]:
        """The attributes of nnhal's windowed operators, for an input of these spatial sizes."""
        steps, gaps = self.spatial(strides, "a stride"), self.spatial(dilations, "a dilation")
        before: Sequence[Dim]
        after: Sequence[Dim]
        if padding == "SAME":
            before, after = same_padding(sizes, window, steps, gaps)
        else:
            before, after = (self.spatial(explicit[side::2], "padding", 0) for side in (0, 1))
        return {"strides": steps, "dilations": gaps, "before": before, "after": after}


@lowers("Conv2D", "Conv3D", "Conv", ignores=["use_cudnn_on_gpu", "groups"])
def conv(
    b: GraphBuilder,
    x: Value,
    kernel: Value,
    *,
    strides: list[int],
    padding: str,
    data_format: str,
    dilations: list[int],
    explicit_paddings: Sequence[int] = (),
) -> Value:
    layout = _Layout(data_format, x.rank)
    x = b.move_axis(x, layout.channels, -1)
    groups = x.shape[-1] // kernel.shape[-2]
    geometry = layout.geometry(
        x.shape[1:-1], kernel.shape[:-2], strides, dilations, padding, explicit_paddings
    )
    # With channels that only a run can tell, the convolution itself checks for one group.
    y = b.conv(
        x, b.move_axis(kernel, -1, 0), groups=groups if isinstance(groups, int) else 1, **geometry
    )
    return b.move_axis(y, -1, layout.channels)


@lowers("DepthwiseConv2dNative")
def depthwise_conv(
    b: GraphBuilder,
    x: Value,
    kernel: Value,
    *,
    strides: list[int],
    padding: str,
    data_format: str,
    dilations: list[int],
    explicit_paddings: list[int],
) -> Value:
    *window, channels, multiplier = kernel.shape
    shape = list(x.shape)
    shape[data_format.index("C")] = channels
    return conv(
        b,
        b.as_shape(x, shape),
        b.reshape(kernel, shape=[*window, 1, channels * multiplier]),
        strides=strides,
        padding=padding,
        data_format=data_format,
        dilations=dilations,
        explicit_paddings=explicit_paddings,
    )


@lowers("Conv2DBackpropInput", "Conv3DBackpropInputV2", ignores=["use_cudnn_on_gpu"])
def conv_transpose(
    b: GraphBuilder,
    shape: Value,
    kernel: Value,
    x: Value,
    *,
    strides: list[int],
    padding: str,
    data_format: str,
    dilations: list[int],
    explicit_paddings: Sequence[int] = (),
) -> Value:
    """The gradient of a convolution whose input had `shape`."""
    layout, sizes = _Layout(data_format, x.rank), list(b.dims(shape, min=0))
    if len(sizes) == x.rank:
        if differ(sizes[layout.channels], kernel.shape[-2]):
            raise UnsupportedError("a transposed convolution with groups is not supported")
        sizes = layout.spatial(sizes, "a size", None)
    x, window = b.move_axis(x, layout.channels, -1), kernel.shape[:-2]
    geometry = layout.geometry(sizes, window, strides, dilations, padding, explicit_paddings)
    geometry["after"] = transposed_padding(
        x.shape[1:-1], window, geometry["strides"], geometry["dilations"], geometry["before"], sizes
    )
    y = b.conv_transpose(x, b.move_axis(kernel, -2, 0), **geometry)
    return b.move_axis(y, -1, layout.channels)


def _pooling(pool: Callable[..., Value]) -> Callable[..., Value]:
    def lower(
        b: GraphBuilder,
        x: Value,
        *,
        ksize: list[int],
        strides: list[int],
        padding: str,
        data_format: str,
        explicit_paddings: Sequence[int] = (),
    ) -> Value:
        layout = _Layout(data_format, x.rank)
        x, window = b.move_axis(x, layout.channels, -1), layout.spatial(ksize, "pooling")
        geometry = layout.geometry(x.shape[1:-1], window, strides, (), padding, explicit_paddings)
        return b.move_axis(pool(b, x, window=window, **geometry), -1, layout.channels)

    return lower


max_pool = lowers("MaxPool", "MaxPool3D")(_pooling(GraphBuilder.max_pool))
lowers("AvgPool", "AvgPool3D")(_pooling(GraphBuilder.average_pool))


@lowers("MaxPoolV2")
def max_pool_of_tensors(
    b: GraphBuilder, x: Value, ksize: Value, strides: Value, *, padding: str, data_format: str
) -> Value:
    window, steps = shared.numbers(b, ksize, "window"), shared.numbers(b, strides, "strides")
    return max_pool(b, x, ksize=window, strides=steps, padding=padding, data_format=data_format)


def _patches(
    b: GraphBuilder,
    x: Value,
    window: Sequence[Dim],
    strides: Sequence[int],
    rates: Sequence[int],
    padding: str,
    fill: float = 0,
) -> Value:
    """Every window of a channels-last `x`, as `[N, places..., taps..., C]`."""
    geometry = _Layout("NHWC", x.rank).geometry(x.shape[1:-1], window, strides, rates, padding)
    x = b.pad(x, before=[0, *geometry["before"], 0], after=[0, *geometry["after"], 0], value=fill)
    for i, taps in enumerate(window):
        axis, stride, gap = 1 + 2 * i, geometry["strides"][i], geometry["dilations"][i]
        count = (x.shape[axis] - (taps - 1) * gap - 1) // stride + 1
        starts = b.unsqueeze(b.mul(b.arange(count), stride), 1)
        x = b.gather(x, b.add(starts, b.mul(b.arange(taps), gap)), axis=axis)
    last = x.rank - 1
    return b.transpose(x, perm=[0, *range(1, last, 2), *range(2, last, 2), last])


@lowers("ExtractImagePatches", "ExtractVolumePatches")
def extract_patches(
    b: GraphBuilder,
    x: Value,
    *,
    ksizes: list[int],
    strides: list[int],
    padding: str,
    rates: Sequence[int] = (),
) -> Value:
    patches = _patches(b, x, ksizes[1:-1], strides, rates, padding)
    return b.reshape(patches, shape=[*patches.shape[: x.rank - 1], math.prod(ksizes) * x.shape[-1]])


@lowers("Dilation2D")
def morphological_dilation(
    b: GraphBuilder, x: Value, kernel: Value, *, strides: list[int], rates: list[int], padding: str
) -> Value:
    if not is_float(x.dtype):
        raise UnsupportedError(f"an input of type {x.dtype} is not supported")
    patches = _patches(b, x, kernel.shape[:2], strides, rates, padding, -math.inf)
    # TensorFlow's search starts from the lowest finite number.
    lowest = float(float_info(x.dtype).min)
    return b.clamp(b.reduce_max(b.add(patches, kernel), axes=[3, 4]), low=lowest)


@lowers("MaxPoolWithArgmax")
def max_pool_with_places(
    b: GraphBuilder,
    x: Value,
    *,
    ksize: list[int],
    strides: list[int],
    padding: str,
    include_batch_in_index: bool,
) -> list[Value]:
    if not is_float(x.dtype):
        raise UnsupportedError(f"an input of type {x.dtype} is not supported")
    window = _Layout("NHWC", 4).spatial(ksize, "pooling")
    shape = x.shape if include_batch_in_index else (1, *x.shape[1:])
    places = b.broadcast(b.reshape(b.arange(product(shape)), shape=shape), shape=x.shape)

    def taps(tensor: Value, fill: float) -> Value:
        patches = _patches(b, tensor, window, strides, (), padding, fill)
        return b.reshape(patches, shape=[*patches.shape[:3], math.prod(window), x.shape[3]])

    both = taps(x, -math.inf), taps(places, 0)
    best = b.arg_max(both[0], axis=3, keep_dims=True)
    return [b.squeeze(b.gather_elements(tensor, best, axis=3), 3) for tensor in both]
