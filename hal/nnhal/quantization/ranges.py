"""Chooses the range of an activation: the one with the least error in the layers that read it."""

import numpy as np

from nnhal.graph.types import Array, DType, Quantization
from nnhal.quantization.statistics import Statistics

# The errors of clipping have one sign and come in patches, so they do not cancel as rounding's do.
_CLIPPING_WEIGHT = 4
_BINS = 1024
_TAIL_RANKS = (3, 24)
# Of an extreme.
_FRACTIONS = np.geomspace(1 / 32, 1, 81)
_HEADROOM_AT_16_BITS = 2
_LEAST_SCALE = 1e-20


def quantization_of(
    statistics: Statistics, gains: Array, dtype: DType, symmetric: bool
) -> Quantization:
    """`gains` weighs each channel's squared error."""
    info = np.iinfo(dtype)
    steps = info.max - info.min
    low, high = min(statistics.low.min(), 0), max(statistics.high.max(), 0)
    if dtype.itemsize > 1:
        low, high = low * _HEADROOM_AT_16_BITS, high * _HEADROOM_AT_16_BITS
    elif high > low:
        low, high = _best_range(statistics, gains, low, high, symmetric)
    if symmetric:
        return Quantization((max(-low, high, _LEAST_SCALE) / info.max,), (0,))
    scale = max((high - low) / steps, _LEAST_SCALE)
    return Quantization((scale,), (info.min + round(-low / scale),))


def _best_range(
    statistics: Statistics, gains: Array, low: float, high: float, symmetric: bool
) -> tuple[float, float]:
    values, counts = statistics.histogram()
    bins = np.rint((values - low) * (_BINS / (high - low))).astype(np.intp).ravel()
    tally, mass = (np.bincount(bins, w.ravel(), _BINS + 1) for w in (counts, counts * gains))
    if not mass.any():
        return low, high
    centres, gain = np.linspace(low, high, _BINS + 1), mass.sum() / tally.sum()
    lows, below = _clipping(-centres[::-1], tally[::-1], mass[::-1], gain)
    highs, above = _clipping(centres, tally, mass, gain)
    widths = 2 * np.maximum.outer(lows, highs) if symmetric else np.add.outer(lows, highs)
    errors = mass.sum() * (widths / 255) ** 2 / 12 + _CLIPPING_WEIGHT * np.add.outer(below, above)
    i, j = np.unravel_index(errors.argmin(), errors.shape)
    return -float(lows[i]), float(highs[j])


def _clipping(centres: Array, tally: Array, mass: Array, gain: float) -> tuple[Array, Array]:
    """Upper ends, and the squared error of clipping at each.

    As many new samples would have one value beyond the greatest. Its distance is taken to be
    exponential, with the mean that the gaps between the greatest values suggest.
    """
    ranks = np.searchsorted(np.cumsum(tally[::-1]), _TAIL_RANKS).clip(max=_BINS)
    near, far = np.maximum(centres[::-1][ranks], 0)
    decay = (near - far) / np.log(_TAIL_RANKS[1] / _TAIL_RANKS[0])
    ends = np.concatenate([centres[-1] * _FRACTIONS, centres[-1] + decay * np.linspace(0, 8, 33)])
    errors = np.maximum(centres - ends[:, None], 0) ** 2 @ mass
    if decay:
        errors += gain * 2 * decay**2 * np.exp(-np.maximum(ends - centres[-1], 0) / decay)
    return ends, errors
