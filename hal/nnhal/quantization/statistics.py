"""What calibration learns of a tensor, in memory that does not grow with the samples."""

import copy
from typing import Self

import numpy as np

from _nnhal import count_magnitudes
from nnhal.graph.nodes import Value
from nnhal.graph.types import FLOAT32, Array

# With three bits of the mantissa, an octave has 8 bins. They span 14 octaves below the greatest.
_SHIFT, _BINS = 20, 113
# A longer last axis is rather one of time than of channels.
_MOST_CHANNELS = 1 << 14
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
        self._low, self._high = np.full(channels, np.inf), np.full(channels, -np.inf)
        # Of the values, their squares, and the products of neighbouring rows.
        self._sums = np.zeros((3, channels))
        self._counts = np.zeros((_BINS, 2, channels), np.uint32)
        self._first = -_BINS
        self._shift, self._scale = np.zeros(channels), np.ones(channels)

    def add(self, tensor: Array) -> None:
        x = np.ascontiguousarray(tensor, FLOAT32).reshape(-1, self.channels)
        if not x.size:
            return
        low, high = x.min(0), x.max(0)
        greatest = np.maximum(-low.min(), high.max())
        if not greatest < _HUGE:
            self.finite = False
            return
        self._low, self._high = np.minimum(self._low, low), np.maximum(self._high, high)
        if self.rows + len(x) > _MOST_ROWS:
            return
        self.rows += len(x)
        self._sums += x.sum(0), np.einsum("rc,rc->c", x, x), np.einsum("rc,rc->c", x[1:], x[:-1])
        rise = (int(np.abs(greatest).view(np.uint32)) >> _SHIFT) - (_BINS - 1) - self._first
        if rise > 0:
            self._first += rise
            if self.rows > len(x):
                kept = self._counts[rise + 1 :].copy()
                self._counts[1:] = 0
                self._counts[1 : 1 + len(kept)] = kept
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
        counts = self._counts[1:].reshape(-1, self.channels)
        used = counts.any(1)
        return self._seen(np.clip(values[used], self._low, self._high)), counts[used]
