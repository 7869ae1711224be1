"""Weights that torchao or export-based quantization stores as integers. They stay packed."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnhal import Value
from nnhal.adapter import Dim
from nnhal_torch.internals import aten, quantized_decomposed
from nnhal_torch.lowerings.matrices import matmul
from nnhal_torch.lowerings.registry import Site, lowers

# Float32 holds a sum of so many products of bytes exactly. The factor keeps it within the range of
# float16, in case a device narrows it.
_EXACT_DEPTH, _SHRINK = 512, 2.0**-12


def _in_blocks(b: Site, x: Value, scale: Value, zero_point: Value | None, size: Dim) -> Any:
    codes, scales = b.stored_bytes(x), b.known(scale)
    points = np.array(0) if zero_point is None else b.known(zero_point)
    if codes is None or scales is None or points is None or not isinstance(size, int):
        return NotImplemented
    points = points.reshape(len(codes), -1) if points.ndim else points
    return b.unpacked(b.packed(codes, scales.reshape(len(codes), -1), points, size))


@lowers("torchao.dequantize_affine")
def dequantize_affine(
    b: Site, x: Value, block: list[Dim], scale: Value, zero_point: Value | None, *types: Any
) -> Any:
    if x.rank != 2 or block[0] != 1:
        return NotImplemented
    return _in_blocks(b, x, scale, zero_point, block[1])


@lowers(quantized_decomposed.dequantize_per_channel_group)
def dequantize_groups(
    b: Site,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    low: int,
    high: int,
    size: int,
    output_dtype: Any,
) -> Any:
    return _in_blocks(b, x, scale, zero_point, size)


@lowers(aten._int_mm)
def integer_product(b: Site, x: Value, y: Value) -> Value:
    codes = b.stored_bytes(y)
    if codes is None:
        return matmul(b, x, y)
    total, real = None, b.typed(x, np.float32)
    scales = b.by_row(codes.shape[1], _SHRINK)
    for start in range(0, len(codes), _EXACT_DEPTH):
        part = codes[start : start + _EXACT_DEPTH]
        matrix = b.packed(part.T, scales, np.array(0), len(part))
        sums = b.typed(
            matrix.linear(b, b.slice_axis(real, 1, start, start + len(part))), np.float64
        )
        total = b.add(total, sums) if total else sums
    assert total is not None
    return b.mul(total, 1 / _SHRINK)
