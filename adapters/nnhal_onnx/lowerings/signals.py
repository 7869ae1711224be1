"""Fourier transforms, as matrix products in float64, and the mel filter bank."""

import math
from typing import TypeAlias

import numpy as np

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim, Expr, normalize_axis, product
from nnhal_onnx.builder import Builder, fixed, require
from nnhal_onnx.lowerings.axes import around, marks
from nnhal_onnx.registry import lowers
from nnhal_onnx.tensors import dtype_of

# The real part, and the imaginary one unless that is 0.
_Complex: TypeAlias = tuple[Value, Value | None]

# A longer transform is split into two shorter ones, so that its matrices stay small.
_LONGEST_DIRECT = 1024
_LONGEST_UNSPLIT = 8192


def _roots(b: Builder, rows: Dim, columns: Dim, length: Dim, sign: int) -> tuple[Value, Value]:
    """`exp(sign * 2 pi i * row * column / length)`."""
    turns = b.rem(b.mul(b.unsqueeze(b.arange(rows), 1), b.arange(columns)), length)
    angles = b.div(b.mul(b.to(turns, np.float64), sign * math.tau), length)
    return b.cos(angles), b.sin(angles)


def _times(b: Builder, x: _Complex, y: tuple[Value, Value], matrix: bool) -> tuple[Value, Value]:
    (real, imaginary), (cos, sin), times = x, y, b.mat_mul if matrix else b.mul
    if imaginary is None:
        return times(real, cos), times(real, sin)
    return (
        b.sub(times(real, cos), times(imaginary, sin)),
        b.add(times(real, sin), times(imaginary, cos)),
    )


def _transform(b: Builder, x: _Complex, kept: Dim, sign: int) -> tuple[Value, Value]:
    """The first `kept` terms of the transform along the last axis."""
    *leading, length = x[0].shape
    short = 1
    if not isinstance(length, Expr) and length > _LONGEST_DIRECT:
        short = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
        if short == 1 and length > _LONGEST_UNSPLIT:
            raise UnsupportedError(f"its length has the prime factor {length}, which is too large")
    if short == 1:
        return _times(b, x, _roots(b, length, kept, length, sign), True)
    # Cooley and Tukey's four steps, on the signal as `[long, short]`.
    long = length // short
    real, imaginary = (
        part and b.move_axis(b.shaped(part, product(leading), long, short), 1, 2) for part in x
    )
    assert real is not None
    turned = _times(
        b, _transform(b, (real, imaginary), long, sign), _roots(b, short, long, length, sign), False
    )
    real, imaginary = (b.move_axis(part, 1, 2) for part in turned)
    real, imaginary = (
        b.narrow(b.shaped(b.move_axis(part, 1, 2), *leading, length), -1, 0, kept)
        for part in _transform(b, (real, imaginary), short, sign)
    )
    return real, imaginary


def _dft(b: Builder, x: Value, length: Dim, inverse: bool, onesided: bool) -> Value:
    """Along the axis before the last, which holds a real part and perhaps an imaginary one."""
    count = fixed(x.shape[-1], "whether its input is complex")
    require(count in (1, 2), f"its input's last axis must have size 1 or 2, not {count}")
    wide, half = b.to(x, np.float64), length // 2 + 1
    if inverse and onesided:
        # Each term but the first and the middle one also stands for its conjugate.
        terms = b.unsqueeze(b.arange(x.shape[-2]), 1)
        copies = b.add(
            b.to(b.less_equal(b.mul(terms, 2), length), np.float64),
            b.to(b.within(terms, 1, length - half), np.float64),
        )
        wide = b.mul(wide, copies)
    if length != x.shape[-2]:
        wide = b.pad_axis(wide, -2, 0, length - x.shape[-2])
    signal = b.pick(wide, -1, 0), b.pick(wide, -1, 1) if count == 2 else None
    parts = _transform(
        b, signal, half if onesided and not inverse else length, 1 if inverse else -1
    )
    result = b.stack(parts[:1] if inverse and onesided else parts, -1)
    return b.to(b.div(result, length) if inverse else result, x.dtype)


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
    y = b.move_axis(
        _dft(b, b.move_axis(y, index, -2), count, bool(inverse), bool(onesided)), -2, index
    )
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
    starts = b.mul(b.arange((x.shape[1] - length) // hop + 1), hop)
    frames = b.gather(x, b.add(b.unsqueeze(starts, 1), b.arange(length)), axis=1)
    frames = frames if window is None else b.mul(frames, b.unsqueeze(window, 1))
    return _dft(b, frames, length, False, bool(onesided))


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
