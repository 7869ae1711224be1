"""Packed sequences. Their rows are ordered by time, and then by falling length."""

from typing import Any

import torch

from nnhal_torch import internals
from nnhal_torch.internals import aten
from nnhal_torch.lowerings.registry import rewrites

# The attribute of `batch_sizes` that has its first element, where that is a size already.
_BATCH = "nnhal_batch"


def batch_of(batch_sizes: Any) -> Any:
    known = getattr(batch_sizes, _BATCH, None)
    return _size(batch_sizes[0]) if known is None else known


def _size(number: Any) -> Any:
    size = number.item()
    internals.check(size >= 1)
    return size


def places(batch_sizes: Any, batch: Any, rows: Any) -> tuple[Any, Any]:
    """The time and the sequence of each row."""
    found = (torch.arange(batch) < batch_sizes[:, None]).nonzero_static(size=rows)
    return found.select(1, 0), found.select(1, 1)


@rewrites(aten._pack_padded_sequence.default)
def pack(x: Any, lengths: Any, batch_first: bool) -> tuple[Any, Any]:
    x = x.transpose(0, 1) if batch_first else x
    steps, batch = x.shape[:2]
    internals.check(lengths.shape[0] == batch)
    within = ((lengths > 0) & (lengths <= steps)).all()
    aten._assert_async.msg(within, "each length must be from 1 to the padded length")
    ordered = (lengths == lengths.cummin(0).values).all()
    aten._assert_async.msg(ordered, "the lengths must fall; or pass enforce_sorted=False")
    longest = _size(lengths.max())
    internals.check(longest <= steps)
    batch_sizes = (torch.arange(longest)[:, None] < lengths).sum(1)
    setattr(batch_sizes, _BATCH, batch)
    return x[places(batch_sizes, batch, _size(lengths.sum()))], batch_sizes


@rewrites(aten._pad_packed_sequence.default)
def pad(
    data: Any, batch_sizes: Any, batch_first: bool, value: Any, length: Any, batch: Any = None
) -> tuple[Any, Any]:
    batch = batch_of(batch_sizes) if batch is None else batch
    padded = data.new_full((length, batch, *data.shape[1:]), value)
    padded = padded.index_put(places(batch_sizes, batch, data.shape[0]), data)
    lengths = (torch.arange(batch)[:, None] < batch_sizes).sum(1)
    return padded.transpose(0, 1) if batch_first else padded, lengths
