"""Window geometry that several formats share."""

from collections.abc import Sequence

from nnhal.graph import dims
from nnhal.graph.dims import Dim, Shape


def same_padding(
    spatial: Sequence[Dim], window: Sequence[Dim], strides: Sequence[int], dilations: Sequence[int]
) -> tuple[Shape, Shape]:
    """The padding before and after that gives `ceil(size / stride)` outputs; odd ones go after."""
    totals = [
        dims.maximum((size - 1) // stride * stride + (taps - 1) * gap + 1 - size, 0)
        for size, taps, stride, gap in zip(spatial, window, strides, dilations, strict=True)
    ]
    return tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)


def ceil_mode_padding(
    spatial: Sequence[Dim],
    window: Sequence[Dim],
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
) -> Shape:
    """The padding after that keeps a last, partial window, unless it would start past the input."""
    padding = []
    for size, taps, stride, gap, front, back in zip(
        spatial, window, strides, dilations, before, after, strict=True
    ):
        reach = (taps - 1) * gap + 1
        last = (size + front + back - reach + stride - 1) // stride
        last = dims.if_negative(last * stride - size - front, last, last - 1)
        padding.append(dims.maximum(last * stride + reach - size - front, 0))
    return tuple(padding)


def transposed_padding(
    spatial: Sequence[Dim],
    window: Sequence[Dim],
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    wanted: Sequence[Dim],
) -> Shape:
    """The padding after with which a transposed convolution gives the `wanted` sizes."""
    axes = zip(spatial, window, strides, dilations, before, wanted, strict=True)
    return tuple(
        (size - 1) * stride + (taps - 1) * gap + 1 - front - result
        for size, taps, stride, gap, front, result in axes
    )
