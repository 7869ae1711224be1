"""Hashing integers. TensorFlow hashes their decimal text, so that is spelled out byte by byte."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from nnhal import UnsupportedError, Value
from nnhal.adapter import product
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.graph.operands import Decimals
from nnhal_tensorflow.lowerings.registry import lowers

# The text of an integer has at most 20 bytes. These are three whole words.
_BYTES = 24
_POWERS = np.array([10**n for n in range(20)], np.uint64)
# FarmHash's three primes, and the one with which TensorFlow joins two fingerprints.
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_JOINING = 0xC6A4A7935BD1E995


@dataclass(frozen=True)
class _Word:
    """A uint64 tensor with the operators that hashes are written in. They wrap around."""

    b: GraphBuilder
    value: Value

    def _with(self, method: Callable[..., Value], other: _Word | int) -> _Word:
        operand = other.value if isinstance(other, _Word) else np.uint64(other % 2**64)
        return _Word(self.b, method(self.value, operand))

    def __add__(self, other: _Word | int) -> _Word:
        return self._with(self.b.add, other)

    def __mul__(self, other: _Word | int) -> _Word:
        return self._with(self.b.mul, other)

    def __mod__(self, other: int) -> _Word:
        return self._with(self.b.rem, other)

    def __xor__(self, other: _Word | int) -> _Word:
        return self._with(self.b.bitwise_xor, other)

    def __lshift__(self, bits: int) -> _Word:
        return self._with(self.b.shift_left, bits)

    def __rshift__(self, bits: int) -> _Word:
        return self._with(self.b.shift_right, bits)

    def turned_right(self, bits: int) -> _Word:
        return (self >> bits) ^ (self << (64 - bits))

    def mixed(self) -> _Word:
        return self ^ (self >> 47)


class _Text:
    """The decimal text of each integer of `x`, followed by zeros."""

    def __init__(self, b: GraphBuilder, x: Value) -> None:
        self.b = b
        negative, bits = b.less(x, 0), b.to(x, "uint64")
        magnitude = b.unsqueeze(b.select(negative, b.sub(0, bits), bits), -1)
        digits = b.add(
            b.reduce_sum(b.to(b.less_equal(_POWERS[1:], magnitude), "int32"), axes=[-1]), 1
        )
        self.length = b.add(digits, b.to(negative, "int32"))
        self.size = _Word(b, b.to(self.length, "uint64"))
        exponents = b.sub(b.unsqueeze(self.length, -1), np.arange(1, _BYTES + 1, dtype=np.int32))
        powers = b.gather(_POWERS, b.maximum(exponents, 0), axis=0)
        text = b.add(b.rem(b.div(magnitude, powers), 10), ord("0"))
        text = b.select(b.equal(exponents, b.unsqueeze(digits, -1)), ord("-"), text)
        self.bytes = b.select(b.less(exponents, 0), 0, text)

    def word(self, start: Value | int, count: int = 8) -> _Word:
        """So many bytes from `start`, the lowest first. A negative number counts from the end."""
        b = self.b
        if isinstance(start, int):
            start = (
                b.add(self.length, start)
                if start < 0
                else b.full(self.length.shape, start, "int32")
            )
        places = b.add(b.unsqueeze(b.maximum(start, 0), -1), np.arange(count, dtype=np.int32))
        chosen = b.gather_elements(self.bytes, places, axis=-1)
        weighed = b.shift_left(chosen, np.arange(0, 8 * count, 8, dtype=np.uint64))
        return _Word(b, b.reduce_sum(weighed, axes=[-1]))

    def if_shorter(self, limit: int, then: _Word, otherwise: _Word) -> _Word:
        return _Word(
            self.b, self.b.select(self.b.less(self.length, limit), then.value, otherwise.value)
        )


def _fingerprint(text: _Text) -> _Word:
    """FarmHash's `Fingerprint64`, which has a formula for each range of lengths."""
    size, word = text.size, text.word
    factor = size * 2 + _K2

    def pair(u: _Word, v: _Word) -> _Word:
        return ((v ^ ((u ^ v) * factor).mixed()) * factor).mixed() * factor

    low = word(0, 1) + (word(text.b.div(text.length, 2), 1) << 8)
    to_3 = ((low * _K2) ^ ((size + (word(-1, 1) << 2)) * _K0)).mixed() * _K2
    to_7 = pair(size + (word(0, 4) << 3), word(-4, 4))
    first, second, last = word(0), word(8), word(-8)
    head = first + _K2
    to_16 = pair(last.turned_right(37) * factor + head, (head.turned_right(25) + last) * factor)
    head, tail = first * _K1, last * factor
    to_32 = pair(
        (head + second).turned_right(43) + tail.turned_right(30) + word(-16) * _K2,
        head + (second + _K2).turned_right(18) + tail,
    )
    return text.if_shorter(4, to_3, text.if_shorter(8, to_7, text.if_shorter(17, to_16, to_32)))


def _sip_rounds(state: Sequence[_Word], count: int) -> list[_Word]:
    v0, v1, v2, v3 = state
    for _ in range(count):
        v0, v2 = v0 + v1, v2 + v3
        v1, v3 = v1.turned_right(64 - 13) ^ v0, v3.turned_right(64 - 16) ^ v2
        v0, v2 = v0.turned_right(32) + v3, v2 + v1
        v1, v3 = v1.turned_right(64 - 17) ^ v2, v3.turned_right(64 - 21) ^ v0
        v2 = v2.turned_right(32)
    return [v0, v1, v2, v3]


def _sip_hash(text: _Text, key: Sequence[int]) -> _Word:
    """SipHash-2-4. The last word that a text reaches has its length for a top byte."""
    starts = np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8").tolist()
    state = [
        _Word(text.b, text.b.constant(start ^ key[i % 2] % 2**64, "uint64"))
        for i, start in enumerate(starts)
    ]
    for start in range(0, _BYTES, 8):
        word = text.word(start)
        word = text.if_shorter(start + 8, word ^ (text.size << 56), word)
        v0, *others = _sip_rounds([*state[:3], state[3] ^ word], 2)
        pairs = zip(state, [v0 ^ word, *others], strict=True)
        state = [text.if_shorter(start, old, new) for old, new in pairs]
    v0, v1, v2, v3 = _sip_rounds([*state[:2], state[2] ^ 0xFF, state[3]], 4)
    return v0 ^ v1 ^ v2 ^ v3


@lowers("AsString")
def as_string(b: GraphBuilder, x: Value) -> Decimals:
    if x.dtype.kind not in "iu":
        raise UnsupportedError(f"only integers can become text, not {x.dtype}")
    return Decimals(x)


@lowers("StringToHashBucketFast", takes=(Decimals,))
def fast_bucket(b: GraphBuilder, x: Decimals, *, num_buckets: int) -> Value:
    return (_fingerprint(_Text(b, x.integers)) % num_buckets).value


@lowers("StringToHashBucketStrong", takes=(Decimals,))
def strong_bucket(b: GraphBuilder, x: Decimals, *, num_buckets: int, key: list[int]) -> Value:
    return (_sip_hash(_Text(b, x.integers), key) % num_buckets).value


@lowers("SparseCross", takes=(Decimals,))
def cross(
    b: GraphBuilder,
    indices: list[Value],
    values: list[Value | Decimals],
    shapes: list[Value],
    columns: list[Value | Decimals],
    *,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
) -> list[Value]:
    """For each row, the hash of every choice of one feature from each input, as a sparse matrix."""
    if indices or not hashed_output:
        raise UnsupportedError("only hashed crosses of dense inputs are supported")

    def joined(hashes: _Word, features: Value) -> _Word:
        spread = (_Word(b, b.unsqueeze(features, 1)) * _JOINING).mixed() * _JOINING
        both = ((_Word(b, b.unsqueeze(hashes.value, 2)) ^ _JOINING) ^ spread) * _JOINING
        x = (both.mixed() * _JOINING).mixed().value
        return _Word(b, b.reshape(x, shape=[x.shape[0], product(x.shape[1:])]))

    features = [
        b.to(x, "uint64") if isinstance(x, Value) else _fingerprint(_Text(b, x.integers)).value
        for x in columns
    ]
    start = _Word(b, b.full([1, 1], hash_key % 2**64, "uint64"))
    buckets = (reduce(joined, features, start) % (num_buckets or 2**63 - 1)).value
    (rows, width), places = buckets.shape, b.arange(product(buckets.shape))
    coordinates = b.stack([b.div(places, width), b.rem(places, width)], 1)
    return [coordinates, b.reshape(buckets, shape=[rows * width]), b.shape_tensor([rows, width])]
