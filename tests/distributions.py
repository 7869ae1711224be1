"""Whether two large samples come from one distribution."""

import numpy as np


def assert_alike(ours, theirs):
    """Kolmogorov and Smirnov's test, which such samples fail less than once in a billion."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert ours.size >= 10_000 and len(np.unique(ours)) > 1
    ours, theirs = (np.sort(x.astype(np.float64), axis=None) for x in (ours, theirs))
    # Equal steps of a discrete distribution may differ in their rounding.
    points = np.concatenate([ours, theirs]) + 1e-4
    gap = np.searchsorted(ours, points, "right") - np.searchsorted(theirs, points, "right")
    assert np.abs(gap).max() < 4.7 * np.sqrt(ours.size)
