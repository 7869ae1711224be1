"""The layouts of GGUF's quantized blocks, as operators on their bytes.

Each gives `scale * (code - zero) + offset`, with a scale and an offset for each run of codes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nnhal import Value
from nnhal_onnx.builder import Builder

_NON_LINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
# Twice the 4-bit floats.
_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


@dataclass(frozen=True)
class Decoded:
    """Each tensor has a row for each block. The codes are uint8, and the others float32."""

    codes: Value
    zero: int
    scales: Value
    offsets: Value | None = None


@dataclass(frozen=True)
class Blocks:
    """`data` has the bytes of one block in each row."""

    b: Builder
    data: Value

    def bytes(self, start: int, count: int) -> Value:
        return self.b.narrow(self.data, 1, start, count)

    def floats(self, start: int, dtype: str = "float16") -> Value:
        stored = self.b.bit_cast(self.bytes(start, np.dtype(dtype).itemsize), dtype=dtype)
        return self.b.to(stored, np.float32)

    def fields(self, start: int, count: int, bits: int, run: int) -> Value:
        """Of each `run` bytes, first the lowest `bits` of every one, then the next, and so on."""
        b, blocks = self.b, self.data.shape[0]
        runs = b.shaped(self.bytes(start, count), blocks, count // run, 1, run)
        planes = b.shift_right(runs, np.arange(0, 8, bits, dtype=np.uint8)[:, None])
        return b.shaped(b.bitwise_and(planes, 2**bits - 1), blocks, count * 8 // bits)

    def joined(self, low: Value, bits: int, high: Value) -> Value:
        return self.b.bitwise_or(low, self.b.shift_left(high, bits))

    def scaled(self, start: int, factors: Value, zero: int = 0) -> Value:
        """The float16 at `start`, times each of `factors - zero`."""
        return self.b.mul(self.floats(start), self.b.sub(self.b.to(factors, np.float32), zero))

    def looked_up(self, table: np.typing.ArrayLike, indices: Value) -> Value:
        return self.b.gather(self.b.constant(table), self.b.to(indices, np.int32), axis=0)

    def uneven(self, levels: Sequence[int], codes: Value, scales: Value) -> Decoded:
        return Decoded(self.looked_up(np.add(levels, 128).astype(np.uint8), codes), 128, scales)


def _plain(bits: int, with_offset: bool, x: Blocks) -> Decoded:
    start = 4 if with_offset else 2
    codes = x.fields(start + 4 * (bits == 5), 16, 4, 16)
    if bits == 5:
        codes = x.joined(codes, 4, x.fields(start, 4, 1, 1))
    if with_offset:
        return Decoded(codes, 0, x.floats(0), x.floats(2))
    return Decoded(codes, 2 ** (bits - 1), x.floats(0))


def _signed(start: int, count: int, scale: str, x: Blocks) -> Decoded:
    return Decoded(x.b.bitwise_xor(x.bytes(start, count), 128), 128, x.floats(0, scale))


def _q2_k(x: Blocks) -> Decoded:
    both = x.fields(0, 16, 4, 16)
    scales, minima = (x.b.narrow(both, 1, start, 16) for start in (0, 16))
    return Decoded(x.fields(16, 64, 2, 32), 0, x.scaled(80, scales), x.b.neg(x.scaled(82, minima)))


def _q3_k(x: Blocks) -> Decoded:
    scales = x.joined(x.fields(96, 8, 4, 8), 4, x.fields(104, 4, 2, 4))
    codes = x.joined(x.fields(32, 64, 2, 32), 2, x.fields(0, 32, 1, 32))
    return Decoded(codes, 4, x.scaled(108, scales, 32))


def _q45_k(bits: int, x: Blocks) -> Decoded:
    b, nibbles = x.b, x.fields(12, 4, 4, 4)

    def six_bits(start: int) -> Value:
        """Four have a byte's low bits. The next four have a nibble, and those bytes' high bits."""
        own = x.bytes(4 + start, 4)
        split = x.joined(b.narrow(nibbles, 1, start, 4), 4, b.shift_right(own, 6))
        return b.concat(b.bitwise_and(own, 63), split, axis=1)

    codes = x.fields(16 if bits == 4 else 48, 128, 4, 32)
    if bits == 5:
        codes = x.joined(codes, 4, x.fields(16, 32, 1, 32))
    return Decoded(codes, 0, x.scaled(0, six_bits(0)), b.neg(x.scaled(2, six_bits(4))))


def _q6_k(x: Blocks) -> Decoded:
    codes = x.joined(x.fields(0, 128, 4, 64), 4, x.fields(128, 64, 2, 32))
    return Decoded(codes, 32, x.scaled(208, x.b.to(x.bytes(192, 16), np.int8)))


def _iq4_xs(x: Blocks) -> Decoded:
    scales = x.joined(x.fields(4, 4, 4, 1), 4, x.fields(2, 2, 2, 1))
    return x.uneven(_NON_LINEAR, x.fields(8, 128, 4, 16), x.scaled(0, scales, 32))


def _tq1_0(x: Blocks) -> Decoded:
    """A byte is a fraction of 256, whose first digits in base 3 are the codes."""
    digits = (np.arange(256) * 3 ** np.arange(5)[:, None] % 256 * 3 // 256).astype(np.uint8)
    planes = [
        x.looked_up(digits[place], x.bytes(start, count))
        for start, count, places in ((0, 32, 5), (32, 16, 5), (48, 4, 4))
        for place in range(places)
    ]
    return Decoded(x.b.concat(*planes, axis=1), 1, x.floats(52))


def _mxfp4(x: Blocks) -> Decoded:
    halves = np.ldexp(np.float32(0.5), np.arange(256) - 127)
    return x.uneven(_FLOAT4, x.fields(1, 16, 4, 16), x.looked_up(halves, x.bytes(0, 1)))


def _nvfp4(x: Blocks) -> Decoded:
    """A scale has four bits of exponent and three of fraction, and no sign."""
    exponents, fractions = np.arange(256) >> 3 & 15, np.arange(256) & 7
    halves = np.ldexp(fractions + 8.0 * (exponents > 0), np.maximum(exponents, 1) - 11)
    halves[127] = 0
    scales = x.looked_up(halves.astype(np.float32), x.bytes(0, 4))
    return x.uneven(_FLOAT4, x.fields(4, 32, 4, 8), scales)


@dataclass(frozen=True)
class Format:
    """Those without `decode` index codebooks, which the package `onnx` has."""

    elements: int
    size: int
    decode: Callable[[Blocks], Decoded] | None = None


FORMATS = {
    "gguf:q4_0": Format(32, 18, partial(_plain, 4, False)),
    "gguf:q4_1": Format(32, 20, partial(_plain, 4, True)),
    "gguf:q5_0": Format(32, 22, partial(_plain, 5, False)),
    "gguf:q5_1": Format(32, 24, partial(_plain, 5, True)),
    "gguf:q8_0": Format(32, 34, partial(_signed, 2, 32, "float16")),
    "gguf:q8_1": Format(32, 36, partial(_signed, 4, 32, "float16")),
    "gguf:q2_k": Format(256, 84, _q2_k),
    "gguf:q3_k": Format(256, 110, _q3_k),
    "gguf:q4_k": Format(256, 144, partial(_q45_k, 4)),
    "gguf:q5_k": Format(256, 176, partial(_q45_k, 5)),
    "gguf:q6_k": Format(256, 210, _q6_k),
    "gguf:q8_k": Format(256, 292, partial(_signed, 4, 256, "float32")),
    "gguf:iq4_nl": Format(
        32, 18, lambda x: x.uneven(_NON_LINEAR, x.fields(2, 16, 4, 16), x.floats(0))
    ),
    "gguf:iq4_xs": Format(256, 136, _iq4_xs),
    "gguf:tq1_0": Format(256, 54, _tq1_0),
    "gguf:tq2_0": Format(256, 66, lambda x: Decoded(x.fields(0, 64, 2, 32), 1, x.floats(64))),
    "gguf:mxfp4": Format(32, 17, _mxfp4),
    "gguf:nvfp4": Format(64, 36, _nvfp4),
    "gguf:q1_0": Format(128, 18, lambda x: x.uneven((-1, 1), x.fields(2, 16, 1, 1), x.floats(0))),
    "gguf:q2_0": Format(64, 18, lambda x: Decoded(x.fields(2, 16, 2, 1), 1, x.floats(0))),
    "gguf:iq1_s": Format(256, 50),
    "gguf:iq1_m": Format(256, 56),
    "gguf:iq2_xxs": Format(256, 66),
    "gguf:iq2_xs": Format(256, 74),
    "gguf:iq2_s": Format(256, 82),
    "gguf:iq3_xxs": Format(256, 98),
    "gguf:iq3_s": Format(256, 110),
}
