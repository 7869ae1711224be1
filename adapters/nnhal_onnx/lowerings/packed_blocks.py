"""`DequantizePacked`. Stored weights stay at 4 or 8 bits for the layers that read them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from nnhal import UnsupportedError, Value
from nnhal.adapter import Array, is_float
from nnhal_onnx.builder import Builder, choose, require
from nnhal_onnx.lowerings.block_formats import FORMATS, Blocks, Decoded
from nnhal_onnx.registry import lowers
from nnhal_onnx.tensors import dtype_of

# Decoding so many bytes at a time bounds the memory of the tensors on the way.
_CHUNK_BYTES = 1 << 20


@lowers("DequantizePacked")
def dequantize_packed(
    b: Builder,
    x: Value,
    *,
    format: str,
    shape: Sequence[int],
    output_dtype: int = TensorProto.FLOAT,
) -> Value:
    layout, dtype = choose("format", format, FORMATS), dtype_of(output_dtype)
    require(is_float(dtype) and x.dtype == np.uint8, "it needs bytes, and gives floats")
    whole = bool(shape) and min(shape) >= 0 and shape[-1] % layout.elements == 0
    require(whole, f"the rows of {list(shape)} are not whole blocks of {layout.elements}")
    count = math.prod(shape) // layout.elements
    data, stored = b.reshape(x, shape=(count, layout.size)), b.numbers(x)
    if not count:
        return b.full(shape, 0, dtype)
    if layout.decode is None:
        real = b.constant(_from_codebooks(stored, format, shape), copy=False)
    elif stored is None:
        real = _real(b, layout.decode(Blocks(b, data)))
    else:
        real = _matrix(b, layout.decode, stored.reshape(count, -1), shape[-1])
    return b.to(b.shaped(real, *shape), dtype)


def _real(b: Builder, parts: Decoded) -> Value:
    (blocks, elements), runs = parts.codes.shape, parts.scales.shape[1]
    codes = b.shaped(b.to(parts.codes, np.float32), blocks, runs, elements // runs)
    real = b.mul(b.sub(codes, parts.zero), b.unsqueeze(parts.scales, 2))
    return real if parts.offsets is None else b.add(real, b.unsqueeze(parts.offsets, 2))


def _matrix(b: Builder, decode: Callable[[Blocks], Decoded], stored: Array, depth: int) -> Value:
    chunks = np.array_split(stored, math.ceil(stored.nbytes / _CHUNK_BYTES))
    parts = zip(*(_evaluated(decode, chunk) for chunk in chunks), strict=True)
    codes, scales, zero_points = map(np.concatenate, parts)
    rows, run = codes.size // depth, codes.size // scales.size
    codes, scales, zero_points = (x.reshape(rows, -1) for x in (codes, scales, zero_points))
    return b.unpacked(b.packed(codes, _narrowest(scales), zero_points, run))


def _evaluated(decode: Callable[[Blocks], Decoded], stored: Array) -> tuple[Array, Array, Array]:
    """The codes, the scales, and zero points in place of the offsets."""
    b = Builder()
    parts = decode(Blocks(b, b.constant(stored, copy=False)))
    codes, scales, offsets = (
        b.known(x) if x else None for x in (parts.codes, parts.scales, parts.offsets)
    )
    assert codes is not None and scales is not None
    if offsets is None:
        return codes, scales, np.full(scales.shape, parts.zero, np.uint8)
    # A run whose scale is 0 has its offset throughout.
    flat = scales == 0
    codes = codes.reshape(*scales.shape, -1) * ~flat[..., None]
    scales = np.where(flat, np.float32(1), scales)
    with np.errstate(invalid="ignore"):
        return codes, scales, -offsets / scales


def _narrowest(scales: Array) -> Array:
    with np.errstate(over="ignore"):
        halves = scales.astype(np.float16)
    return halves if (halves == scales).all() else scales


def _from_codebooks(stored: Array | None, format: str, shape: Sequence[int]) -> Array:
    from onnx.reference import ReferenceEvaluator

    if stored is None:
        raise UnsupportedError(f"in the format '{format}', its input must be a constant")
    node = helper.make_node("DequantizePacked", ["x"], ["y"], format=format, shape=shape)
    results: Any = ReferenceEvaluator(node).run(None, {"x": stored.reshape(-1)})
    return np.asarray(results[0])
