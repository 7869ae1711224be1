"""The operators in `com.microsoft` whose weights are in blocks of few bits."""

from dataclasses import replace

import numpy as np

from nnhal import UnsupportedError, Value
from nnhal.adapter import Array, PackedMatrix, normalize_axis
from nnhal_onnx.builder import Builder, choose, require
from nnhal_onnx.lowerings.narrow_types import widened
from nnhal_onnx.lowerings.quantization import dequantized
from nnhal_onnx.registry import MICROSOFT, lowers
from nnhal_onnx.tensors import Foreign

# The `accuracy_level` that lets a runtime round the input to 8 bits.
_INT8 = 4
# What the codes of bitsandbytes stand for, by `quant_type`: its 4-bit float, and its normal float.
_MAGNITUDES = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3], np.float32) / 12
_QUANTILES = (
    *(-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
)
_CODEBOOKS = {0: np.concatenate([_MAGNITUDES, -_MAGNITUDES]), 1: np.array(_QUANTILES, np.float32)}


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


# `training_mode` only makes ONNX Runtime compute it in a way that has a gradient.
@lowers("MatMulBnb4", domain=MICROSOFT)
def mat_mul_bnb4(
    b: Builder,
    x: Value,
    weights: Value,
    scales: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Value:
    """Its steps are uneven, so the weights become floats. A block may span rows."""
    codebook, packed = choose("quant_type", quant_type, _CODEBOOKS), _stored(b, weights)
    require(packed.dtype == np.uint8 and block_size > 0, "it needs uint8 weights, and a block size")
    require(min(K, N) > 0 and packed.size == (K * N + 1) // 2, f"it needs {K} x {N} weights")
    codes = _unpacked(packed.reshape(-1, 1), 4)[:, ::-1].reshape(-1)[: K * N]
    factors = _stored(b, scales).reshape(-1)[np.arange(K * N) // block_size]
    matrix = b.constant((codebook[codes] * factors).reshape(N, K), x.dtype, copy=False)
    return b.linear(x, matrix if transB else b.move_axis(matrix, 0, 1))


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
