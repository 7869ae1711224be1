"""What calibration learns of a tensor, in memory that does not grow with the samples."""

import copy
from typing import Self

import numpy as np

from _nnhal import add_moments, count_magnitudes
from nnhal.graph.nodes import Value
from nnhal.graph.types import FLOAT32, Array

# With three bits of the mantissa, an octave has 8 bins. They span 14 octaves below the greatest.
_SHIFT, _BINS = 20, 113
# A longer last axis is rather one of time than of channels.
_MOST_CHANNELS = 1 << 14
# A large tensor's histogram takes its first values, and then one in so many.
_LARGE, _FIRST_CALLS, _LATER_CALLS = 1 << 14, 32, 5
_MOST_ROWS = 2**32 - 1
# Such as a mask's stand-in for infinity, which would leave no step for anything else.
_HUGE = 1e15


def channels_of(value: Value) -> int:
    size = value.shape[-1] if value.rank else 1
    return size if isinstance(size, int) and 0 < size <= _MOST_CHANNELS else 1


class Statistics:
    """By channel: extremes, moments and a histogram of logarithms.

    So one pass over the samples serves any scale and shift that a channel gets later.
    """

    def __init__(self, channels: int) -> None:
        self.channels, self.rows, self.finite = channels, 0, True
        self._moments = np.zeros((5, channels))
        self._moments[:2] = [[np.inf], [-np.inf]]
        self._low, self._high, *self._sums = self._moments
        self._counts = np.zeros((channels, 2 * _BINS), np.uint32)
        self._first, self._calls = -_BINS, 0
        self._shift, self._scale = np.zeros(channels), np.ones(channels)

    def add(self, tensor: Array) -> None:
        x = np.require(tensor, FLOAT32, ("C", "A")).reshape(-1, self.channels)
        if not (x.size and self.finite):
            return
        add_moments(x, self._moments)
        greatest = max(-self._low.min(), self._high.max())
        self.finite = bool(greatest < _HUGE and np.isfinite(self._sums[0]).all())
        self.rows += len(x)
        if not self.finite or self.rows > _MOST_ROWS:
            return
        top = int(np.float32(abs(greatest)).view(np.uint32)) >> _SHIFT
        rise = top - (_BINS - 1) - self._first
        if rise > 0:
            self._first += rise
            if self.rows > len(x):
                kept = self._counts[:, 2 * (rise + 1) :].copy()
                self._counts[:] = 0
                self._counts[:, 2 : 2 + kept.shape[1]] = kept
        self._calls += 1
        if x.size < _LARGE or self._calls <= _FIRST_CALLS or self._calls % _LATER_CALLS == 0:
            count_magnitudes(x, _SHIFT, self._first, self._counts)

    @property
    def usable(self) -> bool:
        return self.finite and self.rows > 0

    def rescaled(self, shift: Array | float, scale: Array | float) -> Self:
        """Those of `(x - shift) / scale`."""
        other = copy.copy(self)
        other._shift, other._scale = self._shift + shift * self._scale, self._scale * scale
        return other

    def _seen(self, original: Array) -> Array:
        return np.asarray((original - self._shift) / self._scale)

    @property
    def low(self) -> Array:
        return self._seen(self._low)

    @property
    def high(self) -> Array:
        return self._seen(self._high)

    @property
    def mean(self) -> Array:
        return self._seen(self._sums[0] / self.rows)

    def _centred(self, moment: int) -> Array:
        mean = self._sums[0] / self.rows
        return np.asarray(np.maximum(self._sums[moment] / self.rows - mean**2, 0))

    @property
    def variance(self) -> Array:
        return np.asarray(self._centred(1) / self._scale**2)

    @property
    def correlation(self) -> Array:
        """Of neighbouring pixels, from 0 to 1."""
        return np.asarray(np.minimum(self._centred(2) / (self._centred(1) + 1e-38), 1))

    def histogram(self) -> tuple[Array, Array]:
        """Values and their counts, as `[bins, channels]`, without those that are next to 0."""
        keys = np.maximum(np.arange(1, _BINS) + self._first, 0).astype(np.uint32)
        centres = (keys << _SHIFT | 1 << _SHIFT - 1).view(FLOAT32)
        values = np.stack([centres, -centres], 1).reshape(-1, 1)
        used = self._counts[:, 2:].any(0)
        values, counts = (
            np.clip(values[used], self._low, self._high),
            self._counts[:, 2:][:, used].T,
        )
        # An extreme that the counts have missed, by more than a bin, stands for itself.
        counted = np.where(counts, values, 0)
        ends = np.stack([self._low, self._high])
        seen = np.stack([counted.min(0, initial=0), counted.max(0, initial=0)])
        missed = np.abs(ends) > 1.125 * np.abs(seen)
        missed &= [self._low < 0, self._high > 0]
        return self._seen(np.concatenate([values, ends])), np.concatenate([counts, missed])
