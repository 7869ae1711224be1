"""The grouped products of a mixture of experts."""

from itertools import pairwise
from typing import Any

from nnhal import UnsupportedError, Value
from nnhal_torch.internals import aten
from nnhal_torch.lowerings.registry import Site, lowers


@lowers(aten._grouped_mm, "transformers.grouped_mm_fallback")
def grouped_mm(
    b: Site,
    x: Value,
    weights: Value,
    ends: Value | None,
    bias: Value | None = None,
    out_dtype: Any = None,
) -> Value:
    """The ends of the groups become sizes, so each expert multiplies only its own rows."""
    if bias is not None or weights.rank != 3 or not isinstance(count := weights.shape[0], int):
        raise UnsupportedError("only a fixed number of matrices, with no bias, is supported")
    if ends is None:
        return b.mat_mul(x, weights)
    bounds = (0, *b.dims(b.to(ends, "int64"), min=0))
    matrices = b.move_axis(weights, 1, 2)
    parts = [
        b.linear(b.narrow(x, 0, start, end - start), b.pick(matrices, 0, expert))
        for expert, (start, end) in enumerate(pairwise(bounds))
    ]
    unassigned = b.filled((x.shape[0] - bounds[count], weights.shape[2]), 0, x.dtype)
    return b.concat(*parts, unassigned, axis=0)
