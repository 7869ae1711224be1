"""Fourier transforms and the mel filter bank. A signal's last axis has its one or two parts."""

import numpy as np

from nnhal import Value
from nnhal.adapter import Complex, Dim, complex_numbers, normalize_axis, spectra
from nnhal_onnx.builder import Builder, fixed, require
from nnhal_onnx.lowerings.axes import around, marks
from nnhal_onnx.registry import lowers
from nnhal_onnx.tensors import dtype_of


def _signal(b: Builder, x: Value) -> Value | Complex:
    count = fixed(x.shape[-1], "whether its input is complex")
    require(count in (1, 2), f"its input's last axis must have size 1 or 2, not {count}")
    return b.squeeze(x, -1) if count == 1 else complex_numbers.from_pairs(b, x)


def _dft(b: Builder, x: Value | Complex, axis: int, length: Dim, inverse: int, half: int) -> Value:
    if half and not inverse and isinstance(x, Value):
        return complex_numbers.to_pairs(b, spectra.rfft(b, x, {axis: length}))
    z = complex_numbers.as_complex(b, x)
    if half and inverse:
        return b.unsqueeze(spectra.irfft(b, z, {axis: length}), -1)
    y = complex_numbers.to_pairs(b, spectra.fft(b, z, {axis: length}, bool(inverse)))
    return b.narrow(y, axis, 0, length // 2 + 1) if half else y


@lowers("DFT")
def dft(
    b: Builder,
    x: Value,
    length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    axis = axis or b.constant(-2 if b.site.version >= 20 else 1)
    known = b.integers(axis)
    if known is None:
        before, size, after = around(b, x, axis).shape
        y, index = b.shaped(x, before, size, after // x.shape[-1], x.shape[-1]), 1
    else:
        y, index = x, normalize_axis(known[0], x.rank)
        require(index < x.rank - 1, "it cannot transform the last axis")
    default = 2 * (y.shape[index] - 1) if inverse and onesided else y.shape[index]
    count = default if length is None else b.size(length, 1)
    y = _dft(b, _signal(b, y), index, count, inverse, onesided)
    if known is not None:
        return y
    sizes = b.dims(b.select(marks(b, axis, x.rank), y.shape[1], b.shape_tensor(x.shape)), 0)
    return b.shaped(y, *sizes[:-1], y.shape[-1])


@lowers("STFT")
def stft(
    b: Builder,
    x: Value,
    step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    # PyTorch exports a real signal without its last axis.
    x = b.unsqueeze(x, 2) if x.rank == 2 else x
    length = x.shape[1] if frame_length is None else b.size(frame_length, 1)
    length, hop = length if window is None else window.shape[0], b.size(step, 1)

    def framed(part: Value) -> Value:
        frames = spectra.frames(b, part, length, hop)
        return frames if window is None else b.mul(frames, window)

    signal = _signal(b, x)
    frames = framed(signal) if isinstance(signal, Value) else signal.map(framed)
    return _dft(b, frames, 2, length, False, onesided)


@lowers("MelWeightMatrix")
def mel_weights(
    b: Builder,
    bins: Value,
    length: Value,
    rate: Value,
    lowest: Value,
    highest: Value,
    *,
    output_datatype: int = 1,
) -> Value:
    count, size = b.size(bins), b.size(length)
    rate, lowest, highest = (b.to(b.single(x), np.float64) for x in (rate, lowest, highest))
    low, high = (b.log1p(b.div(hertz, 700)) for hertz in (lowest, highest))
    pitches = b.add(b.mul(b.arange(count + 2, np.float64), b.div(b.sub(high, low), count + 2)), low)
    edges = b.floor(b.div(b.mul(b.mul(b.expm1(pitches), 700), size + 1), rate))
    left, peak, right = (b.narrow(edges, 0, i, count) for i in range(3))
    rows = b.unsqueeze(b.arange(size // 2 + 1, np.float64), 1)
    slope = b.select(b.less(rows, peak), b.sub(peak, left), b.sub(right, peak))
    weights = b.sub(1, b.div(b.abs(b.sub(rows, peak)), b.maximum(slope, 1)))
    return b.to(b.maximum(weights, 0), dtype_of(output_datatype))
