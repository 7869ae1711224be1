"""The integer arithmetic of LiteRT's quantized kernels, to the last bit.

Its LSTM's logistic function and tanh are gemmlowp's 16-bit approximations, which are off by
several steps. They are tabulated here for every int16. `bits` is a format's count of integer bits.
"""

import math
from functools import cache

import numpy as np
import numpy.typing as npt

from nnhal import Builder, Value
from nnhal.adapter import Array

ONE = 2**15 - 1
# In the order of their bit patterns, so that a negative number finds its entry from the end.
EVERY_INT16 = np.arange(2**16).astype(np.int16).astype(np.int64)


def saturated(b: Builder, x: Value, dtype: type[np.integer]) -> Value:
    return b.minimum(b.maximum(x, np.iinfo(dtype).min), np.iinfo(dtype).max)


def shifted(b: Builder, x: Value, places: Array | int) -> Value:
    """int64 `x / 2**places`, with halves rounded away from zero."""
    counts = np.asarray(places, np.int64)
    below_zero = b.shift_right(x, np.full_like(counts, 63))
    if not counts.all():
        below_zero = b.mul(below_zero, np.sign(counts))
    return b.shift_right(b.add(b.add(x, below_zero), (1 << counts) >> 1), counts)


def _multipliers(factors: npt.ArrayLike) -> tuple[Array, Array]:
    """Each factor as a 31-bit mantissa, with any shift to the left in it, and one to the right."""
    fractions, exponents = np.frexp(np.asarray(factors, np.float64))
    mantissas = np.rint(fractions * 2**31).astype(np.int64) << np.maximum(exponents, 0)
    return mantissas, np.clip(-exponents, 0, 62)


def rescaled(b: Builder, x: Value, factors: npt.ArrayLike) -> Value:
    """int64 `x * factors`, rounded twice: after the 31-bit mantissa, and after the exponent."""
    mantissas, places = _multipliers(factors)
    return shifted(b, b.shift_right(b.add(b.mul(x, mantissas), 2**30), 31), places)


def rescaled_numbers(x: Array, factor: float) -> Array:
    """As `rescaled`, for an array."""
    mantissa, places = _multipliers(factor)
    high = (x * mantissa + 2**30) >> 31
    return _halved(high, int(places)) if places else high


@cache
def logistic_table() -> Array:
    """For arguments with 3 integer bits."""
    positive = _limited(_twice_reciprocal(_decay(-np.abs(EVERY_INT16), 3)) * 2)
    table = np.where(EVERY_INT16 > 0, positive, ONE - positive)
    table[0] = 2**14
    return table.astype(np.int16)


@cache
def tanh_table(bits: int) -> Array:
    # One more integer bit doubles the argument.
    magnitude = (_twice_reciprocal(_decay(-np.abs(EVERY_INT16), bits + 1)) - 2**13) * 4
    return np.asarray(_limited(magnitude) * np.sign(EVERY_INT16), np.int16)


def _fixed(number: float, bits: int = 0) -> int:
    return round(math.ldexp(number, 15 - bits))


def _limited(x: Array) -> Array:
    return np.asarray(np.clip(x, -ONE - 1, ONE))


def _times(x: Array, y: Array | int) -> Array:
    return _limited((x * y + 2**14) // 2**15)


def _halved(x: Array, times: int) -> Array:
    return np.asarray(np.sign(x) * ((np.abs(x) + 2 ** (times - 1)) // 2**times))


def _decay(x: Array, bits: int) -> Array:
    """`exp(x)` for `x <= 0`: a Taylor series around -1/8, times a factor for each higher bit."""
    quarter = 2 ** (13 - bits)
    part = x % quarter - quarter
    d = part * 2**bits + _fixed(1 / 8)
    square = _times(d, d)
    higher = _times(_halved(_times(square, square), 2) + _times(square, d), _fixed(1 / 3))
    centre = _fixed(math.exp(-1 / 8))
    result = _limited(centre + _times(d + _halved(higher + square, 1), centre))
    for bit in range(min(bits, 5) + 2):
        factor = _fixed(math.exp(-(2.0 ** (bit - 2))))
        result = np.where((part - x) & (quarter << bit), _times(result, factor), result)
    return np.where(x == 0, ONE, np.where(x < -128 * quarter, 0, result))


def _twice_reciprocal(x: Array) -> Array:
    """`2 / (1 + x)` with 2 integer bits, by three of Newton's steps."""
    half = (x + ONE + 1) // 2
    guess = _fixed(48 / 17, 2) + _times(half, _fixed(-32 / 17, 2))
    for _ in range(3):
        guess = guess + _limited(_times(guess, 2**13 - _times(half, guess)) * 4)
    return guess
