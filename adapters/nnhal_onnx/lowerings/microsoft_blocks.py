"""The operators in `com.microsoft` whose weights are in blocks of few bits. They stay packed."""

from dataclasses import replace

import numpy as np

from nnhal import UnsupportedError, Value
from nnhal.adapter import Array, PackedMatrix, normalize_axis
from nnhal_onnx.builder import Builder, require
from nnhal_onnx.lowerings.quantization import dequantized, widened
from nnhal_onnx.registry import MICROSOFT, lowers
from nnhal_onnx.tensors import Foreign

# The `accuracy_level` that lets a runtime round the input to 8 bits.
_INT8 = 4


def _stored(b: Builder, value: Value) -> Array:
    if (data := b.numbers(value)) is None:
        raise UnsupportedError("its weights, scales and zero points must be constants")
    return data


def _unpacked(packed: Array, bits: int) -> Array:
    """Along the last axis, the low bits first."""
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"bits={bits} is not supported, only 2, 4 and 8")
    parts = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & np.uint8(2**bits - 1)
    return np.asarray(parts.reshape(*packed.shape[:-1], -1))


def _matrix(
    b: Builder,
    codes: Array,
    scales: Value,
    zeros: Value | None,
    depth: int,
    bits: int,
    block_size: int,
) -> PackedMatrix:
    """Each row of `codes` is filled up to whole blocks, and each of `zeros` to whole bytes."""
    require(codes.dtype == np.uint8 and block_size > 0, "it needs uint8 weights, and a block size")
    require(depth * bits <= 8 * codes.shape[1], f"a row of its weights holds fewer than {depth}")
    factors = _stored(b, scales).reshape(len(codes), -1)
    points = np.array(2 ** (bits - 1))
    if zeros is not None:
        points = _stored(b, zeros).reshape(len(codes), -1)
        if points.dtype == np.uint8:
            points = _unpacked(points, bits)[:, : factors.shape[1]]
    if bits in (4, 8) and depth * bits % 8 == 0:
        return b.packed(codes[:, : depth * bits // 8], factors, points, block_size, bits)
    return b.packed(_unpacked(codes, bits)[:, :depth], factors, points, block_size)


@lowers("MatMulNBits", domain=MICROSOFT)
def mat_mul_n_bits(
    b: Builder,
    x: Value,
    weights: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    if weight_prepacked:
        raise UnsupportedError("its weights are laid out for CUDA; export it for the CPU")
    if groups and b.integers(groups) != [k // block_size for k in range(b.length(groups))]:
        raise UnsupportedError("`g_idx` reorders its blocks; quantize without activation order")
    matrix = _matrix(b, _stored(b, weights).reshape(N, -1), scales, zeros, K, bits, block_size)
    return replace(matrix, round_input=accuracy_level == _INT8).linear(b, x, bias)


@lowers("GatherBlockQuantized", domain=MICROSOFT, any_input=True)
def gather_block_quantized(
    b: Builder,
    data: Value | Foreign,
    indices: Value,
    scales: Value,
    zeros: Value | Foreign | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    codes, points = widened(b, data), widened(b, zeros)
    if codes.dtype.kind not in "iu":
        raise UnsupportedError("weights in floats of 4 or 8 bits are not supported")
    axis = normalize_axis(gather_axis, codes.rank)
    if isinstance(data, Foreign):
        table = dequantized(b, codes, scales, points, quantize_axis, block_size)
    elif (codes.rank, normalize_axis(quantize_axis, codes.rank)) == (2, 1):
        depth = codes.shape[1] * 8 // bits
        table = b.unpacked(_matrix(b, _stored(b, codes), scales, points, depth, bits, block_size))
    else:
        raise UnsupportedError("uint8 weights must be a matrix, with blocks along its rows")
    # Unlike Gather, it gives zeros for an index that is out of range.
    size = table.shape[axis]
    inside = b.within(indices, -size, size - 1)
    rows = b.gather(table, b.select(inside, indices, 0), axis=axis)
    inside = b.shaped(inside, *indices.shape, *[1] * (table.rank - axis - 1))
    return b.to(b.select(inside, rows, 0), scales.dtype)
