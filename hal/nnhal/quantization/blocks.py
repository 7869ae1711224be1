"""Rounds a matrix to blocks, each with the scale that leaves the least weighted error."""

import numpy as np

from _nnhal import round_blocks
from nnhal.graph import pages
from nnhal.graph.nodes import constant
from nnhal.graph.types import FLOAT16, FLOAT32, Array, DType
from nnhal.model.packed import PackedMatrix
from nnhal.ops import pack_codes

# The steps from 0 at which a block's extreme is tried. Plain rounding takes 8 and 127.
_CANDIDATES = {
    4: -np.linspace(6.6, 9.6, 16, dtype=FLOAT32),
    8: -np.linspace(117.25, 128.5, 16, dtype=FLOAT32),
}
# What is converted at a time stays in the processor's cache.
_PIECE = 1 << 17


def packed(matrix: Array, bits: int, size: int) -> PackedMatrix | None:
    """None if a weight is not finite. Rows of an odd length fill no bytes at 4 bits, and get 8."""
    bits = 8 if matrix.shape[1] % 2 else bits
    codes, scales = _rounded(matrix, bits, size, FLOAT16)
    # The bits of positive floats sort as they do, and NaN comes last.
    largest = (scales.view(np.uint16) & 0x7FFF).max().view(FLOAT16)
    if not np.finfo(FLOAT16).tiny <= largest < np.inf:
        codes, scales = _rounded(matrix, bits, size, FLOAT32)
        if not np.isfinite(scales).all():
            return None
    pages.release(matrix)
    middle = constant(np.array(2 ** (bits - 1), np.uint8))
    return PackedMatrix(constant(codes), constant(scales), middle, bits, size, round_input=True)


def _rounded(matrix: Array, bits: int, size: int, scale_type: DType) -> tuple[Array, Array]:
    rows, depth = matrix.shape
    blocks, height = -(-depth // size), max(1, _PIECE // depth)
    codes = np.empty((rows, depth * bits // 8), np.uint8)
    scales = np.empty((rows, blocks), scale_type)
    floats = np.zeros((min(height, rows), blocks * size), FLOAT32)
    steps = np.empty(floats.shape, np.uint8)
    for start in range(0, rows, height):
        part, count = slice(start, start + height), min(height, rows - start)
        with np.errstate(over="ignore"):
            floats[:count, :depth] = matrix[part]
        round_blocks(floats[:count], _CANDIDATES[bits], bits, size, steps[:count], scales[part])
        codes[part] = pack_codes(steps[:count, :depth], bits)
    return codes, scales
