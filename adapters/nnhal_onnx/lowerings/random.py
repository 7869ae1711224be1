"""Random operators. ONNX fixes their distributions, and leaves the numbers to each runtime."""

import struct
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto, helper

from nnhal import Value
from nnhal.adapter import Dim, Sampler
from nnhal_onnx.builder import Builder, require
from nnhal_onnx.registry import lowers
from nnhal_onnx.tensors import dtype_of


def _sampler(b: Builder, seed: float | None) -> Sampler:
    return b.random(None if seed is None else int.from_bytes(struct.pack(">d", seed)))


def _code(x: Value, dtype: int | None) -> int:
    return helper.np_dtype_to_tensor_dtype(x.dtype) if dtype is None else dtype


@lowers("RandomUniform")
def uniform(
    b: Builder,
    *,
    shape: Sequence[Dim],
    dtype: int = TensorProto.FLOAT,
    low: float = 0,
    high: float = 1,
    seed: float | None = None,
) -> Value:
    return b.add(b.mul(_sampler(b, seed).uniform(shape, dtype_of(dtype)), high - low), low)


@lowers("RandomNormal")
def normal(
    b: Builder,
    *,
    shape: Sequence[Dim],
    dtype: int = TensorProto.FLOAT,
    mean: float = 0,
    scale: float = 1,
    seed: float | None = None,
) -> Value:
    return b.add(b.mul(_sampler(b, seed).normal(shape, dtype_of(dtype)), scale), mean)


@lowers("RandomUniformLike", forwards=uniform)
def uniform_like(b: Builder, x: Value, *, dtype: int | None = None, **others: float) -> Value:
    return uniform(b, shape=x.shape, dtype=_code(x, dtype), **others)


@lowers("RandomNormalLike", forwards=normal)
def normal_like(b: Builder, x: Value, *, dtype: int | None = None, **others: float) -> Value:
    return normal(b, shape=x.shape, dtype=_code(x, dtype), **others)


@lowers("Bernoulli")
def bernoulli(
    b: Builder, x: Value, *, dtype: int | None = None, seed: float | None = None
) -> Value:
    return b.to(_sampler(b, seed).bernoulli(x.shape, x), dtype_of(_code(x, dtype)))


@lowers("Multinomial")
def multinomial(
    b: Builder,
    logits: Value,
    *,
    dtype: int = TensorProto.INT32,
    sample_size: int = 1,
    seed: float | None = None,
) -> Value:
    require(logits.rank == 2, "its input must be a matrix")
    return b.to(_sampler(b, seed).from_logits(logits, sample_size), dtype_of(dtype))


@lowers("Dropout")
def dropout(
    b: Builder,
    x: Value,
    ratio: Value | None = None,
    training: Value | None = None,
    *,
    seed: int | None = None,
) -> list[Value]:
    def kept() -> list[Value]:
        return [x, b.full(x.shape, 1, bool if b.site.version >= 10 else x.dtype)]

    if training is None:
        return kept()
    share = b.constant(0.5) if ratio is None else b.to(b.single(ratio), np.float32)

    def dropped() -> list[Value]:
        rest = b.sub(1, share)
        mask = _sampler(b, seed).bernoulli(x.shape, rest)
        return [b.mul(x, b.to(b.div(b.to(mask, np.float32), rest), x.dtype)), mask]

    return [*b.cond(b.bitwise_and(b.single(training), b.not_equal(share, 0)), dropped, kept)]
