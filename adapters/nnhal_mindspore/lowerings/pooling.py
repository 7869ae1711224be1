"""Pooling over windows of a given size, and into a given size."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from nnhal import Value
from nnhal.adapter import Dim, ceil_mode_padding, lowerings, minimum, product
from nnhal_mindspore.lowerings.registry import lowers
from nnhal_mindspore.lowerings.site import Site, only
from nnhal_mindspore.lowerings.windows import channels_last, is_last, padding_of, per_axis


def _pool(
    b: Site,
    x: Value,
    count: int,
    kernel: Sequence[int],
    strides: Sequence[int] | None,
    mode: Any,
    pads: Sequence[int],
    *,
    dilations: Sequence[int] = (1,),
    ceil_mode: bool = False,
    last: bool = False,
    average: bool = False,
    count_padding: bool = False,
    divisor: int | None = None,
) -> Value:
    """`pads` are for both sides of each axis, unless there are two for each."""
    window, steps, gaps = (per_axis(v, count) for v in (kernel, strides or kernel, dilations))
    pairs = pads if len(pads) == 2 * count else [p for p in per_axis(pads, count) for _ in range(2)]

    def run(x: Value) -> Value:
        before, asked = padding_of(x, mode, pairs, window, steps, gaps).values()
        sizes = x.shape[1:-1]
        after = ceil_mode_padding(sizes, window, steps, gaps, before, asked) if ceil_mode else asked
        geometry = {"window": window, "strides": steps, "before": before, "after": after}
        if not average:
            return b.max_pool(x, dilations=gaps, **geometry)
        if divisor or count_padding:
            counted = after if divisor else list(map(minimum, asked, after))
            geometry |= {"counted_before": before, "counted_after": counted}
        y = b.average_pool(x, **geometry)
        return b.mul(y, product(window) / divisor) if divisor else y  # type: ignore[operator]

    return run(x) if last else channels_last(b, x, count, run)


def _plain(
    average: bool,
    b: Site,
    x: Value,
    kernel_size: Sequence[int],
    strides: Sequence[int],
    pad_mode: Any,
    format: Any = 0,
) -> Value:
    return _pool(
        b, x, 2, kernel_size, strides, pad_mode, [0], last=is_last(format), average=average
    )


lowers("MaxPool", implied="data_format")(partial(_plain, False))
lowers("AvgPool", implied="data_format")(partial(_plain, True))


def _volume(
    average: bool,
    b: Site,
    x: Value,
    *,
    kernel_size: Sequence[int],
    strides: Sequence[int],
    pad_mode: Any,
    pad_list: Sequence[int],
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int = 0,
    format: Any = 0,
) -> Value:
    only("NDHWC", is_last(format), False)
    counting = {"count_padding": count_include_pad, "divisor": divisor_override}
    options: dict[str, Any] = {"ceil_mode": ceil_mode, "average": average, **counting}
    return _pool(b, x, 3, kernel_size, strides, pad_mode, pad_list, **options)


lowers("MaxPool3D", implied="data_format")(partial(_volume, False))
lowers("AvgPool3D", implied="data_format pad")(partial(_volume, True))


def _average(
    count: int,
    b: Site,
    x: Value,
    kernel_size: Sequence[int],
    stride: Sequence[int] | None,
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> Value:
    counting = {"count_padding": count_include_pad, "divisor": divisor_override}
    options: dict[str, Any] = {"ceil_mode": ceil_mode, "average": True, **counting}
    return _pool(b, x, count, kernel_size, stride, "pad", padding, **options)


def _maximum_and_indices(
    count: int,
    b: Site,
    x: Value,
    kernel_size: Sequence[int],
    strides: Sequence[int] | None,
    pads: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
    argmax_type: Any = None,
) -> tuple[Value]:
    pads = per_axis(pads, count)
    return (
        _pool(
            b, x, count, kernel_size, strides, "pad", pads, dilations=dilation, ceil_mode=ceil_mode
        ),
    )


lowers("MaxPoolWithIndices MaxPoolWithMask MaxPoolWithArgmaxV2")(partial(_maximum_and_indices, 2))


@lowers("MaxPool3DWithArgmax", implied="argmax_type data_format")
def volume_maximum_and_indices(
    b: Site,
    x: Value,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
    format: Any = 0,
) -> tuple[Value]:
    only("NDHWC", is_last(format), False)
    return _maximum_and_indices(3, b, x, ksize, strides, pads, dilation, ceil_mode)


def _sizes(x: Value, count: int, wanted: Sequence[Dim]) -> list[Dim]:
    pairs = zip(x.shape[-count:], per_axis(wanted, count), strict=True)
    return [size if n == -1 else n for size, n in pairs]


def _adaptive_average(count: int, b: Site, x: Value, output_size: Sequence[Dim]) -> Value:
    sizes = _sizes(x, count, output_size)
    return channels_last(b, x, count, lambda x: lowerings.adaptive_average_pool(b, x, sizes))


def _adaptive_maximum(count: int, b: Site, x: Value, output_size: Sequence[Dim]) -> tuple[Value]:
    sizes = _sizes(x, count, output_size)
    return (channels_last(b, x, count, lambda x: lowerings.adaptive_max_pool(b, x, sizes)),)


for _count, _name in enumerate(["AvgPool1D", "AvgPool2D", "AvgPool3DExt"], 1):
    lowers(_name)(partial(_average, _count))
    lowers(f"AdaptiveAvgPool{_count}D AdaptiveAvgPool{_count}DExt")(
        partial(_adaptive_average, _count)
    )
    lowers(f"AdaptiveMaxPool{_count}D")(partial(_adaptive_maximum, _count))
