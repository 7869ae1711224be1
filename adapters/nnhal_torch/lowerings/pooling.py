"""Pooling over one to three spatial axes, with or without a batch axis."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nnhal import Value
from nnhal.adapter import Dim, Shape, ceil_mode_padding, minimum, product
from nnhal.adapter import lowerings as shared
from nnhal_torch.internals import aten
from nnhal_torch.lowerings.matrices import per_axis
from nnhal_torch.lowerings.registry import Site, lowers
from nnhal_torch.lowerings.strided import grid


def _channels_last(b: Site, x: Value, count: int, pool: Callable[[Value], Value]) -> Value:
    batched = x.rank == count + 2
    y = b.move_axis(pool(b.move_axis(x if batched else b.unsqueeze(x, 0), 1, -1)), -1, 1)
    return y if batched else b.squeeze(y, 0)


def _geometry(
    sizes: Shape,
    kernel: Sequence[Dim],
    stride: Sequence[int],
    padding: Sequence[Dim],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> dict[str, Any]:
    window, strides, pads, gaps = (
        per_axis(values, len(sizes)) for values in (kernel, stride or kernel, padding, dilation)
    )
    after = ceil_mode_padding(sizes, window, strides, gaps, pads, pads) if ceil_mode else pads
    return {"window": window, "strides": strides, "dilations": gaps, "before": pads, "after": after}


def _max_pool(count: int, b: Site, x: Value, *attributes: Any) -> Value:
    geometry = _geometry(x.shape[-count:], *attributes)
    return _channels_last(b, x, count, partial(b.max_pool, **geometry))


def _average_pool(
    count: int,
    b: Site,
    x: Value,
    kernel: Sequence[Dim],
    stride: Sequence[int],
    padding: Sequence[Dim],
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None = None,
) -> Value:
    geometry = _geometry(x.shape[-count:], kernel, stride, padding, [1], ceil_mode)
    before, after = geometry["before"], geometry["after"]
    if divisor or count_padding:
        # What `ceil_mode` adds to the padding is not counted.
        counted = after if divisor else list(map(minimum, before, after))
        geometry |= {"counted_before": before, "counted_after": counted}
    y = _channels_last(b, x, count, partial(b.average_pool, **geometry))
    return b.div(b.mul(y, product(geometry["window"])), divisor) if divisor else y


def _first_maximum(b: Site, x: Value, taps: Sequence[Value]) -> list[Value]:
    """Each window's maximum, and its place in the input. `taps` holds `[outputs, window]` indices.

    Taking one axis after the other, from the last, finds the first maximum in row-major order.
    """
    spatial = x.shape[-len(taps) :]
    places = b.expanded(b.shaped(b.iota(count=product(spatial)), spatial), x.shape)
    for axis, indices in reversed(list(enumerate(taps, x.rank - len(taps)))):
        x, places = (b.gather(y, indices, axis=axis) for y in (x, places))
        best = b.arg_max(x, axis=axis + 1, keep_dims=True)
        x, places = (
            b.squeeze(b.gather_elements(y, best, axis=axis + 1), axis + 1) for y in (x, places)
        )
    return [x, places]


def _max_pool_with_indices(count: int, b: Site, x: Value, *attributes: Any) -> list[Value]:
    y = _max_pool(count, b, x, *attributes)
    geometry = _geometry(x.shape[-count:], *attributes)
    taps = []
    for size, outputs, window, stride, gap, before, _ in zip(
        x.shape[-count:], y.shape[-count:], *geometry.values(), strict=True
    ):
        places = grid(b, [outputs, window], [stride, gap], -before)
        # A tap on the padding repeats the window's first tap on the input.
        first = b.reduce_min(
            b.select(b.less(places, 0), size - 1, places), axes=[1], keep_dims=True
        )
        outside = b.bitwise_or(b.less(places, 0), b.less_equal(size, places))
        taps.append(b.select(outside, first, places))
    return [y, _first_maximum(b, x, taps)[1]]


def _adaptive_average(count: int, b: Site, x: Value, output_size: Sequence[Dim]) -> Value:
    outputs = per_axis(output_size, count)
    return _channels_last(b, x, count, lambda x: shared.adaptive_average_pool(b, x, outputs))


def _adaptive_max(count: int, b: Site, x: Value, output_size: Sequence[Dim]) -> list[Value]:
    sizes, outputs = x.shape[-count:], per_axis(output_size, count)
    taps = [shared.adaptive_taps(b, size, n)[0] for size, n in zip(sizes, outputs, strict=True)]
    y = _channels_last(b, x, count, lambda x: shared.adaptive_max_pool(b, x, outputs))
    return [y, _first_maximum(b, x, taps)[1]]


for _name, _lowering in {
    "max_pool{}d": _max_pool,
    "max_pool{}d_with_indices": _max_pool_with_indices,
    "avg_pool{}d": _average_pool,
    "adaptive_avg_pool{}d": _adaptive_average,
    "adaptive_max_pool{}d": _adaptive_max,
}.items():
    for _count in (1, 2, 3):
        lowers(getattr(aten, _name.format(_count)))(partial(_lowering, _count))
lowers(aten._adaptive_avg_pool2d)(partial(_adaptive_average, 2))
lowers(aten._adaptive_avg_pool3d)(partial(_adaptive_average, 3))
