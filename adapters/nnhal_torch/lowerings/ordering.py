"""Sorting, and what is read off sorted values."""

from typing import Any

import torch

from nnhal import Value
from nnhal.adapter import Dim, product
from nnhal_torch.internals import aten
from nnhal_torch.lowerings.arithmetic import numeric
from nnhal_torch.lowerings.registry import Site, lowers, rewrites


@lowers(aten.topk.default)
def topk(b: Site, x: Value, k: Dim, dim: int, largest: bool, ordered: bool) -> list[Value]:
    vector = b.vector_if_scalar(b.typed(x, numeric(x.dtype)))
    results = b.top_k(vector, axis=dim, k=k if x.rank else 1, largest=largest)
    return [result if x.rank else b.shaped(result, ()) for result in results]


@lowers(aten.sort.default, aten.sort.stable)
def sort(b: Site, x: Value, dim: int, descending: bool, stable: bool | None = True) -> list[Value]:
    return topk(b, x, x.shape[dim] if x.rank else 1, dim, descending, True)


def _ranked(x: Any, dim: int, keepdim: bool, rank: Any) -> tuple[Any, Any]:
    """The element of each row that comes `rank`-th in order, and its index."""
    if not x.ndim:
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    values, indices = (part.gather(dim, rank) for part in x.sort(dim=dim, stable=True))
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


def _count(x: Any, dim: int) -> Any:
    """How many elements of each row are not NaN. NaNs are sorted after those."""
    return (x == x).sum(dim, keepdim=True)


@rewrites(aten.kthvalue.default)
def kthvalue(x: Any, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    return _ranked(x, dim, keepdim, torch.full_like(_count(x, dim), k - 1))


@rewrites(aten.median.dim)
def median(x: Any, dim: int, keepdim: bool = False) -> Any:
    count, size = _count(x, dim), x.shape[dim] if x.ndim else 1
    return _ranked(x, dim, keepdim, torch.where(count < size, count, (size - 1) // 2))


@rewrites(aten.nanmedian.dim)
def nanmedian(x: Any, dim: int, keepdim: bool = False) -> Any:
    return _ranked(x, dim, keepdim, (_count(x, dim) - 1).clamp(min=0) // 2)


@rewrites(aten.median.default)
def median_of_all(x: Any) -> Any:
    return median(x.reshape(-1), 0)[0] if x.numel() else x.new_full((), torch.nan)


@rewrites(aten.nanmedian.default)
def nanmedian_of_all(x: Any) -> Any:
    return nanmedian(x.reshape(-1), 0)[0] if x.numel() else x.new_full((), torch.nan)


@rewrites(aten.searchsorted)
def searchsorted(
    edges: Any,
    x: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Any = None,
) -> Any:
    """A binary search of all rows at once."""
    right = right or side == "right"
    x = x if isinstance(x, torch.Tensor) else torch.full((), x)
    edges = edges if sorter is None else edges.gather(-1, sorter)
    rows = x.reshape(-1) if edges.ndim == 1 else x
    size, found = edges.shape[-1], torch.zeros_like(rows, dtype=torch.int64)
    rounds = size.bit_length() if isinstance(size, int) else 31
    for step in (2**power for power in reversed(range(rounds))):
        edge = edges.gather(-1, (found + step - 1).clamp(max=size - 1))
        stops = (edge > rows if right else edge >= rows) | (found + step > size)
        found = torch.where(stops, found, found + step)
    return found.reshape(x.shape).to(torch.int32 if out_int32 else torch.int64)


@rewrites(aten.bucketize)
def bucketize(x: Any, edges: Any, *, out_int32: bool = False, right: bool = False) -> Any:
    return searchsorted(edges, x, out_int32=out_int32, right=right)


@lowers(aten._unique2)
def unique(b: Site, x: Value, ordered: bool, with_inverse: bool, with_counts: bool) -> list[Value]:
    flat = b.shaped(x, [product(x.shape)])
    values, _, inverse, counts = b.unique(flat, count=b.new_symbol(), sorted=True)
    unwanted = b.filled([0], 0, "int64")
    inverse = b.shaped(inverse, x.shape) if with_inverse else unwanted
    return [values, inverse, counts if with_counts else unwanted]


@lowers(aten.unique_dim)
def unique_dim(
    b: Site, x: Value, dim: int, ordered: bool, with_inverse: bool, with_counts: bool
) -> list[Value]:
    values, _, inverse, counts = b.unique(b.move_axis(x, dim, 0), count=b.new_symbol(), sorted=True)
    return [b.move_axis(values, 0, dim), inverse, counts]


@rewrites(aten.unique_consecutive.default)
def unique_consecutive(
    x: Any, with_inverse: bool = False, with_counts: bool = False, dim: int | None = None
) -> Any:
    rows = x.reshape(-1) if dim is None else x.movedim(dim, 0)
    differs = (rows != rows.roll(1, 0)).any(list(range(1, rows.ndim)))
    begins = differs | (torch.arange(rows.shape[0]) == 0)
    starts, runs = begins.nonzero()[:, 0], begins.cumsum(0) - 1
    counts = torch.zeros_like(starts).scatter_add(0, runs, torch.ones_like(runs))
    if dim is not None:
        return rows[starts].movedim(0, dim), runs, counts
    unwanted = runs.new_zeros(0)
    inverse = runs.reshape(x.shape) if with_inverse else unwanted
    return rows[starts], inverse, counts if with_counts else unwanted


@lowers(aten.bincount)
def bincount(b: Site, x: Value, weights: Value | None, least: Dim) -> Value:
    x = b.typed(x, "int64")
    (count,) = b.dims(b.maximum(b.add(b.reduce_max(x, axes=[0]), 1), least), min=0)
    amounts = b.filled(x.shape, weights or 1)
    zeros = b.filled([count], 0)
    return b.scatter_elements(zeros, x, amounts, axis=0, combine="add", wrap_negative=False)
