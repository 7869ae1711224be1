"""Histograms, the most frequent value, and reductions over segments."""

import math
from typing import Any

import torch

from nnhal import UnsupportedError
from nnhal_torch.internals import aten
from nnhal_torch.lowerings.registry import rewrites

_REDUCTIONS = {
    "sum": ("sum", 0.0),
    "mean": ("sum", 0.0),
    "prod": ("prod", 1.0),
    "max": ("amax", -math.inf),
    "min": ("amin", math.inf),
}


def _limits(x: Any, given: Any, margin: float) -> tuple[Any, Any]:
    """The outer edges: `given`, or else the data's. Equal ones move apart by `margin`."""
    low, high = x.aminmax() if given is None else (x.new_full((), limit) for limit in given)
    aten._assert_async.msg(low.isfinite() & high.isfinite(), "a histogram's range is not finite")
    return torch.where(low == high, low - margin, low), torch.where(
        low == high, high + margin, high
    )


def _tally(x: Any, places: Any, low: Any, high: Any, bins: Any, weights: Any = None) -> Any:
    """The last bin includes its upper edge. What lies outside goes to one more, which is cut."""
    places = torch.where((low <= x) & (x <= high), places.clamp(0, bins - 1), bins).long()
    amounts = torch.ones_like(x) if weights is None else weights.reshape(-1)
    return x.new_zeros(bins + 1).scatter_add(0, places, amounts)[:bins]


@rewrites(aten.histc.default)
def histc(x: Any, bins: int = 100, low: float = 0, high: float = 0) -> Any:
    x = x.reshape(-1)
    first, last = _limits(x, None if low == high and x.numel() else (low, high), 1)
    return _tally(x, (x - first) * bins / (last - first), first, last, bins)


@rewrites(aten.histogram.bins_tensor)
def histogram(x: Any, edges: Any, *, weight: Any = None, density: bool = False) -> Any:
    x, bins = x.reshape(-1), edges.shape[0] - 1
    places = torch.searchsorted(edges, x, right=True) - 1
    counts = _tally(x, places, edges[0], edges[-1], bins, weight)
    return counts / counts.sum() / edges.diff() if density else counts, edges.clone()


@rewrites(aten.histogram.bin_ct)
def even_histogram(x: Any, bins: int = 100, *, range: Any = None, **options: Any) -> Any:
    low, high = _limits(x, range or (None if x.numel() else (0, 1)), 0.5)
    # As `linspace`, which counts each half from its own end.
    step, count = (high - low) / bins, torch.arange(bins + 1)
    edges = torch.where(count < (bins + 1) // 2, low + step * count, high - step * (bins - count))
    return histogram(x, edges, **options)


@rewrites(aten.mode.default)
def mode(x: Any, dim: int = -1, keepdim: bool = False) -> Any:
    """The least of the most frequent values, and the last place that has it."""
    if not x.ndim:
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    values, indices = x.movedim(dim, -1).sort(dim=-1, stable=True)
    places = torch.arange(values.shape[-1])
    starts = torch.where(values != values.roll(1, -1), places, 0).cummax(-1).values
    end = (places - starts).argmax(-1, keepdim=True)
    results = (part.gather(-1, end).movedim(-1, dim) for part in (values, indices))
    return tuple(part if keepdim else part.squeeze(dim) for part in results)


@rewrites(aten.segment_reduce.default)
def segment_reduce(
    x: Any,
    reduce: str,
    *,
    lengths: Any = None,
    indices: Any = None,
    offsets: Any = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: Any = None,
) -> Any:
    if indices is not None:
        raise UnsupportedError("segments must be given by lengths or by offsets")
    if offsets is None:
        offsets = torch.nn.functional.pad(lengths.cumsum(-1), (1, 0))
    axis, count, (combine, neutral) = axis % x.ndim, offsets.shape[-1] - 1, _REDUCTIONS[reduce]
    positions = torch.arange(x.shape[axis]).expand(x.shape[: axis + 1])
    # What lies before the first segment or after the last gets one of its own, which is cut.
    segments = torch.searchsorted(offsets.long(), positions, right=True)
    trailing = (..., *[None] * (x.ndim - axis - 1))
    shape = (*x.shape[:axis], count + 2, *x.shape[axis + 1 :])
    start = x.new_full(shape, neutral if initial is None else initial)
    y = start.scatter_reduce(axis, segments[trailing].expand_as(x), x, combine)
    y, sizes = y.narrow(axis, 1, count), offsets.diff()[trailing]
    return y / sizes.clamp(min=initial is not None) if reduce == "mean" else y
