"""Fourier transforms, short-time ones, and their windows. `torch.fft` decomposes into these."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from nnhal import UnsupportedError, Value
from nnhal.adapter import Complex, Dim, Expr, complex_numbers, product, spectra
from nnhal_torch.internals import aten
from nnhal_torch.lowerings.registry import Site, lowers_complex, rewrites

# ATen's `normalization` counts the square roots of the length that a result is divided by.
_BY_ROOT, _BY_LENGTH = 1, 2


def _scaled(b: Site, length: Dim, roots: int, x: Value) -> Value:
    """`x` times so many square roots of `length`."""
    if not roots:
        return x
    if isinstance(length, Expr):
        return b.mul(x, b.pow(b.typed(length), roots / 2))
    return b.mul(x, float(length) ** (roots / 2))


def _lengths(x: Value, axes: Sequence[int]) -> dict[int, Dim]:
    return {axis: x.shape[axis] for axis in axes}


@lowers_complex(aten._fft_c2c)
def fft(b: Site, z: Complex, axes: Sequence[int], normalization: int, forward: bool) -> Complex:
    lengths = _lengths(z.real, axes)
    roots = (0 if forward else _BY_LENGTH) - normalization
    y = spectra.fft(b, z, lengths, inverse=not forward)
    return y.map(partial(_scaled, b, product(lengths.values()), roots))


@lowers_complex(aten._fft_r2c)
def rfft(b: Site, x: Value, axes: Sequence[int], normalization: int, onesided: bool) -> Complex:
    if not onesided:
        return fft(b, complex_numbers.as_complex(b, x), axes, normalization, True)
    lengths = _lengths(x, axes)
    return spectra.rfft(b, _scaled(b, product(lengths.values()), -normalization, x), lengths)


@lowers_complex(aten._fft_c2r)
def irfft(b: Site, z: Complex, axes: Sequence[int], normalization: int, length: Dim) -> Value:
    lengths = _lengths(z.real, axes) | {axes[-1]: length}
    y = spectra.irfft(b, z, lengths)
    return _scaled(b, product(lengths.values()), _BY_LENGTH - normalization, y)


def _window(b: Site, window: Value | Complex | None, length: Dim | None, n_fft: Dim) -> Value:
    """In the middle of a frame."""
    if isinstance(window, Complex):
        raise UnsupportedError("a complex window is not supported")
    window = b.filled([length or n_fft], 1) if window is None else b.typed(window)
    spare = n_fft - window.shape[0]
    return window if spare == 0 else b.pad_axis(window, 0, spare // 2, spare - spare // 2)


def _each(function: Callable[[Value], Value], x: Value | Complex) -> Value | Complex:
    return x.map(function) if isinstance(x, Complex) else function(x)


@lowers_complex(aten.stft.default)
def stft(
    b: Site,
    x: Value | Complex,
    n_fft: Dim,
    hop: Dim | None,
    win_length: Dim | None,
    window: Value | Complex | None,
    normalized: bool,
    onesided: bool | None,
    return_complex: bool | None,
    align_to_window: bool | None,
) -> Value | Complex:
    """`torch.stft` has padded the signal already, if it centres the frames."""
    weights = _scaled(b, n_fft, -_BY_ROOT * normalized, _window(b, window, win_length, n_fft))

    def framed(part: Value) -> Value:
        if align_to_window:
            margin = (n_fft - (win_length or n_fft)) // 2
            part = b.pad_axis(part, -1, margin, n_fft - (win_length or n_fft) - margin)
        return b.mul(spectra.frames(b, part, n_fft, n_fft // 4 if hop is None else hop), weights)

    frames = _each(framed, x)
    if isinstance(frames, Value) and onesided is not False:
        z = spectra.rfft(b, frames, {-1: n_fft})
    else:
        z = spectra.fft(b, complex_numbers.as_complex(b, frames), {-1: n_fft})
    z = z.map(lambda part: b.move_axis(part, -1, -2))
    whole = isinstance(x, Complex) if return_complex is None else return_complex
    return z if whole else complex_numbers.to_pairs(b, z)


@lowers_complex(aten.istft)
def istft(
    b: Site,
    z: Complex,
    n_fft: Dim,
    hop: Dim | None,
    win_length: Dim | None,
    window: Value | Complex | None,
    center: bool,
    normalized: bool,
    onesided: bool | None,
    length: Dim | None,
    return_complex: bool,
) -> Value | Complex:
    weights, step = _window(b, window, win_length, n_fft), n_fft // 4 if hop is None else hop
    z = z.map(lambda part: b.move_axis(part, -1, -2))
    frames = (
        spectra.fft(b, z, {-1: n_fft}, True) if return_complex else spectra.irfft(b, z, {-1: n_fft})
    )
    start = n_fft // 2 * center

    def joined(part: Value) -> Value:
        signal = spectra.overlap_add(b, part, step)
        stop = signal.shape[-1] - start if length is None else start + length
        return b.slice_axis(signal, -1, start, stop)

    envelope = joined(b.broadcast(b.mul(weights, weights), shape=(z.real.shape[-2], n_fft)))
    b.check(b.less_equal(1e-11, envelope), message="istft's windows leave a gap")
    scaled = _scaled(b, n_fft, _BY_ROOT * normalized, weights)

    def signal(part: Value) -> Value:
        y = b.div(joined(b.mul(part, scaled)), envelope)
        return y if length is None else b.pad_axis(y, -1, 0, length - y.shape[-1])

    return _each(signal, frames)


def _bins(count: Any, dtype: Any) -> Any:
    return torch.arange(count, dtype=dtype or torch.get_default_dtype())


@rewrites(aten.fft_rfftfreq.default)
def rfftfreq(n: Any, d: float = 1.0, *, dtype: Any = None, **placement: Any) -> Any:
    return _bins(n // 2 + 1, dtype) / (n * d)


@rewrites(aten.fft_fftfreq.default)
def fftfreq(n: Any, d: float = 1.0, *, dtype: Any = None, **placement: Any) -> Any:
    return ((_bins(n, dtype) + n // 2) % n - n // 2) / (n * d)


def _cosines(turns: Any, *factors: float) -> Any:
    return sum((-1) ** k * a * torch.cos(math.tau * k * turns) for k, a in enumerate(factors))


def _hamming(turns: Any, alpha: float = 0.54, beta: float = 0.46) -> Any:
    return _cosines(turns, alpha, beta)


def _kaiser(turns: Any, beta: float = 12.0) -> Any:
    return torch.i0(beta * (1 - (2 * turns - 1) ** 2).sqrt()) / torch.i0(turns.new_full((), beta))


# Of the place in the window, from 0 to 1.
_WINDOWS: dict[Any, Callable[..., Any]] = {
    aten.hann_window: lambda turns: _cosines(turns, 0.5, 0.5),
    aten.hamming_window: _hamming,
    aten.blackman_window: lambda turns: _cosines(turns, 0.42, 0.5, 0.08),
    aten.bartlett_window: lambda turns: 1 - (2 * turns - 1).abs(),
    aten.kaiser_window: _kaiser,
}


def _sampled(
    shape: Callable[..., Any],
    length: int,
    periodic: bool = True,
    *parameters: float,
    dtype: Any = None,
    **placement: Any,
) -> Any:
    turns = _bins(length, torch.float64) / max(length - (not periodic), 1)
    window = shape(turns, *parameters) if length != 1 else torch.ones(1)
    return window.to(dtype or torch.get_default_dtype())


for _op, _shape in _WINDOWS.items():
    rewrites(_op)(partial(_sampled, _shape))
