"""Fourier transforms along any axes, and the frames of short-time ones.

A transform takes the length for each of its axes, and first cuts its input to that or pads it with
zeros. As in NumPy, only an inverse divides by the lengths.
"""

from collections.abc import Mapping
from functools import partial, reduce

from nnhal.adapter.complex_numbers import Complex
from nnhal.graph.dims import Dim
from nnhal.graph.nodes import Value
from nnhal.ops.builder import GraphBuilder
from nnhal.ops.checks import require_at_most

# Frames that overlap more often than this are indexed, and not sliced.
_MOST_HOPS = 16


def _to_rows(b: GraphBuilder, axis: int, length: Dim, x: Value) -> Value:
    if x.shape[axis] != length:
        x = b.pad_axis(x, axis, 0, length - x.shape[axis])
    return b.move_axis(x, axis, -1)


def _from_rows(b: GraphBuilder, axis: int, x: Value) -> Value:
    return b.move_axis(x, -1, axis)


def fft(b: GraphBuilder, z: Complex, lengths: Mapping[int, Dim], inverse: bool = False) -> Complex:
    for axis, length in lengths.items():
        rows = z.map(partial(_to_rows, b, axis, length))
        rows = Complex(*b.fft(rows.real, rows.imaginary, inverse=inverse))
        z = rows.map(partial(_from_rows, b, axis))
    return z


def rfft(b: GraphBuilder, x: Value, lengths: Mapping[int, Dim]) -> Complex:
    """The last axis of `lengths` keeps only the terms that are not conjugates of others."""
    *others, (axis, length) = lengths.items()
    rows = Complex(*b.real_fft(_to_rows(b, axis, length, x)))
    return fft(b, rows.map(partial(_from_rows, b, axis)), dict(others))


def irfft(b: GraphBuilder, z: Complex, lengths: Mapping[int, Dim]) -> Value:
    *others, (axis, length) = lengths.items()
    rows = fft(b, z, dict(others), inverse=True).map(partial(_to_rows, b, axis, length // 2 + 1))
    return _from_rows(b, axis, b.inverse_real_fft(rows.real, rows.imaginary, length=length))


def _hops(length: Dim, hop: Dim) -> int | None:
    """How many hops a frame spans, if they are few."""
    fixed = isinstance(length, int) and isinstance(hop, int) and 0 < length <= _MOST_HOPS * hop
    return len(range(0, length, hop)) if fixed else None  # type: ignore[arg-type]


def _places(b: GraphBuilder, count: Dim, length: Dim, hop: Dim) -> Value:
    return b.add(b.unsqueeze(b.mul(b.iota(count=count), hop), 1), b.iota(count=length))


def frames(b: GraphBuilder, x: Value, length: Dim, hop: Dim) -> Value:
    """`[..., count, length]`: each whole frame of the last axis, `hop` after the one before."""
    *leading, samples = x.shape
    require_at_most(1, hop, "a frame's step must be positive")
    count = (samples - length) // hop + 1
    if (hops := _hops(length, hop)) is None:
        return b.gather(x, _places(b, count, length, hop), axis=-1)
    whole = count + hops - 1
    blocks = b.reshape(_to_rows(b, -1, whole * hop, x), shape=(*leading, whole, hop))
    parts = [b.narrow(blocks, -2, first, count) for first in range(hops)]
    parts[-1] = b.narrow(parts[-1], -1, 0, length - (hops - 1) * hop)
    return b.concat(*parts, axis=-1)


def overlap_add(b: GraphBuilder, x: Value, hop: Dim) -> Value:
    """The sum of the frames `x[..., count, length]`, each `hop` after the one before."""
    *leading, count, length = x.shape
    samples = (count - 1) * hop + length
    if (hops := _hops(length, hop)) is None:
        flat = (*leading, count * length)
        places = b.broadcast(b.reshape(_places(b, count, length, hop), shape=flat[-1:]), shape=flat)
        zeros = b.full((*leading, samples), 0, x.dtype)
        return b.scatter_elements(zeros, places, b.reshape(x, shape=flat), axis=-1, combine="add")
    x = _to_rows(b, -1, hops * hop, x)
    parts = (b.pad_axis(b.narrow(x, -1, i * hop, hop), -2, i, hops - 1 - i) for i in range(hops))
    joined = b.reshape(reduce(b.add, parts), shape=(*leading, (count + hops - 1) * hop))
    return b.narrow(joined, -1, 0, samples)
