"""Discrete Fourier transforms along the last axis, of any length from 1, as NumPy defines them.

A complex tensor is a pair of real ones of one shape. An error is relative to the largest magnitude
in its row of the result. A row that has an infinity or a NaN may give either anywhere in that row.
"""

from __future__ import annotations

import math
from typing import TypeAlias

import numpy as np

from nnhal.graph import dims
from nnhal.graph.dims import Dim, Expr, Sizes
from nnhal.graph.nodes import Node, Value
from nnhal.graph.operator import Composite, operator
from nnhal.graph.tolerance import Tolerance
from nnhal.graph.types import FLOAT64, FLOATS, Array, DType, TensorType, float_info
from nnhal.ops import work
from nnhal.ops.builder import GraphBuilder
from nnhal.ops.cases.draw import Draw, Operand, Sample
from nnhal.ops.checks import require, require_at_most, require_same_dtype, require_shape, same_dim

_Pair: TypeAlias = tuple[Value, Value]
# The imaginary part is None where it is 0.
_Signal: TypeAlias = tuple[Value, Value | None]

# A decomposition multiplies by the transform's matrix up to this length, and splits a longer one.
_LONGEST_DIRECT = 64


def _roots(b: GraphBuilder, powers: Value, order: Dim, dtype: DType) -> _Pair:
    """`exp(-2 pi i * powers / order)`."""
    turns = b.div(b.cast(b.rem(powers, order), dtype=FLOAT64), order)
    angles = b.mul(turns, -math.tau)
    return b.cast(b.cos(angles), dtype=dtype), b.cast(b.sin(angles), dtype=dtype)


def _products(b: GraphBuilder, rows: Dim, columns: Dim) -> Value:
    return b.mul(b.unsqueeze(b.iota(count=rows), 1), b.iota(count=columns))


def _times(b: GraphBuilder, x: _Signal, y: _Pair, *, matrix: bool = False) -> _Pair:
    (real, imaginary), times = x, b.mat_mul if matrix else b.mul
    if imaginary is None:
        return times(real, y[0]), times(real, y[1])
    return (
        b.sub(times(real, y[0]), times(imaginary, y[1])),
        b.add(times(real, y[1]), times(imaginary, y[0])),
    )


def _by_matrix(b: GraphBuilder, x: _Signal) -> _Pair:
    length = x[0].shape[-1]
    return _times(b, x, _roots(b, _products(b, length, length), length, x[0].dtype), matrix=True)


def _by_factors(b: GraphBuilder, x: _Signal, long: Dim, short: Dim) -> _Pair:
    """Cooley and Tukey's method, on rows that are read as `[long, short]`."""
    rows, length = x[0].shape
    inner = _by_matrix if isinstance(long, Expr) else _transform

    def turned(part: Value, first: Dim, second: Dim) -> Value:
        swapped = b.transpose(b.reshape(part, shape=(rows, first, second)), perm=(0, 2, 1))
        return b.reshape(swapped, shape=(rows * second, first))

    y = inner(b, (turned(x[0], long, short), x[1] and turned(x[1], long, short)))
    real, imaginary = (b.reshape(part, shape=(rows, short, long)) for part in y)
    y = _times(b, (real, imaginary), _roots(b, _products(b, short, long), length, real.dtype))
    y = inner(b, (turned(y[0], short, long), turned(y[1], short, long)))
    real, imaginary = (b.reshape(turned(part, long, short), shape=x[0].shape) for part in y)
    return real, imaginary


def _by_convolution(b: GraphBuilder, x: _Signal) -> _Pair:
    """Bluestein's method: a circular convolution with a chirp, over a length that is a square."""
    length, dtype = x[0].shape[-1], x[0].dtype
    side: Dim
    if isinstance(length, Expr):
        # One step of Newton's method never falls short of the root.
        low, middle, high = ((2 * length // guess + guess) // 2 + 1 for guess in (16, 128, 1024))
        side = dims.minimum(dims.minimum(low, middle), high)
    else:
        side = -(-(math.isqrt(2 * length) + 1) // 4) * 4
    total = side * side

    def chirp(places: Value, dtype: DType) -> _Pair:
        return _roots(b, b.mul(places, places), 2 * length, dtype)

    places = b.unsqueeze(b.iota(count=total), 0)
    cos, sin = chirp(b.minimum(places, b.sub(total, places)), FLOAT64)
    spectrum = _by_factors(b, (cos, b.neg(sin)), side, side)
    real, imaginary = (b.cast(b.div(part, total), dtype=dtype) for part in spectrum)
    ends = chirp(b.iota(count=length), dtype)
    first, second = (b.pad_axis(part, 1, 0, total - length) for part in _times(b, x, ends))
    y = _times(b, _by_factors(b, (first, second), side, side), (real, imaginary))
    second, first = (b.narrow(part, 1, 0, length) for part in _by_factors(b, y[::-1], side, side))
    return _times(b, (first, second), ends)


def _transform(b: GraphBuilder, x: _Signal) -> _Pair:
    """Of the rows of a matrix."""
    length = x[0].shape[-1]
    if dims.bounds(length)[1] <= _LONGEST_DIRECT:
        return _by_matrix(b, x)
    if isinstance(length, int):
        short = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
        if short > 1:
            return _by_factors(b, x, length // short, short)
    return _by_convolution(b, x)


def _forward(b: GraphBuilder, real: Value, imaginary: Value | None) -> _Pair:
    matrix = (dims.product(real.shape[:-1]), real.shape[-1])
    rows = b.reshape(real, shape=matrix), imaginary and b.reshape(imaginary, shape=matrix)
    first, second = (b.reshape(part, shape=real.shape) for part in _transform(b, rows))
    return first, second


def _joined(real: Array, imaginary: Array) -> Array:
    """Multiplying by `1j` would turn an infinity into a NaN."""
    return np.stack([real, imaginary], -1).view(np.complex128)[..., 0]


def _split(z: Array) -> tuple[Array, Array]:
    return np.ascontiguousarray(z.real), np.ascontiguousarray(z.imag)


class _Transform(Composite):
    dtypes = FLOATS
    effort = 2

    def _require_rows(self, x: TensorType, imaginary: TensorType | None = None) -> None:
        require(x.rank >= 1, "the input must have rank 1 or more")
        require_at_most(1, x.shape[-1], "a transform needs at least one point")
        if imaginary is not None:
            require_same_dtype(x, imaginary)
            require_shape(imaginary, x.shape, "imaginary")

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        results = self.reference(*inputs)
        sizes = np.hypot(*results) if isinstance(results, tuple) else np.abs(results)
        # A peak beyond the range of the type leaves its row open.
        beyond = float(float_info(FLOAT64).max)
        peak = np.nan_to_num(sizes.max(-1, keepdims=True), nan=beyond, posinf=beyond)
        return Tolerance(terms=peak, length=min(4 * y.shape[-1], 256))

    @classmethod
    def case_types(cls) -> tuple[str, ...]:
        return tuple(map(str, cls.dtypes))

    @classmethod
    def _draw_rows(cls, draw: Draw) -> Operand:
        if draw.large:
            shape = draw.layer((300, 400), (129, 1024), (2, 48000), (3, 20011), (260, 257))
        elif draw.theme in ("edge", "medium") and draw.chance(0.4):
            lengths = (400, 512, 320, 480, 201, 882, 1001, 1331, 2 * 67, 29 * 31, 3**6, 5**4)
            shape = [draw.size(33), draw.count(*lengths)]
        else:
            shape = list(draw.rows())
        x = draw.first(shape, "finite")
        require(x.rank >= 1 and bool(np.isfinite(x.data).all()), "not a signal")
        return x

    def _overhead(self, node: Node, sizes: Sizes) -> int:
        return 8 * work.count(node.inputs[0].shape, sizes)


@operator(number=150, since=2)
class Fft(_Transform):
    """The real and imaginary parts of `y[k] = sum(x[j] * exp(-2 pi i j k / N))`.

    With `inverse`, the exponent has the other sign, and the sum is divided by `N`.
    """

    inverse: bool = False

    def infer(self, real: TensorType, imaginary: TensorType) -> tuple[TensorType, ...]:
        self._require_rows(real, imaginary)
        return real, real

    def reference(self, real: Array, imaginary: Array) -> tuple[Array, ...]:
        return _split((np.fft.ifft if self.inverse else np.fft.fft)(_joined(real, imaginary)))

    def decompose(self, b: GraphBuilder, real: Value, imaginary: Value) -> tuple[Value, ...]:
        if not self.inverse:
            return _forward(b, real, imaginary)
        # Swapping the parts, before and after, changes the exponent's sign.
        return _forward(b, *(b.div(part, real.shape[-1]) for part in (imaginary, real)))[::-1]

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        real = cls._draw_rows(draw)
        return Sample(draw.operator(cls), real, draw.tensor(real.shape, "finite", constant=0.1))


@operator(number=151, since=2)
class RealFft(_Transform):
    """The two parts of the first `N // 2 + 1` terms of the `Fft` of `N` real numbers.

    The imaginary part of the first term is 0, and so is that of the last for an even `N`.
    """

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        self._require_rows(x)
        return (x.with_shape((*x.shape[:-1], x.shape[-1] // 2 + 1)),) * 2

    def reference(self, x: Array) -> tuple[Array, ...]:
        return _split(np.fft.rfft(x))

    def decompose(self, b: GraphBuilder, x: Value) -> tuple[Value, ...]:
        length = x.shape[-1]
        real, imaginary = (b.narrow(part, -1, 0, length // 2 + 1) for part in _forward(b, x, None))
        # Rounding would decide whether the phase of a negative term is pi or -pi.
        return real, b.select(_has_twin(b, length), imaginary, 0.0)

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        return Sample(cls(), cls._draw_rows(draw))


def _has_twin(b: GraphBuilder, length: Dim) -> Value:
    """Which terms of a real transform also stand for their conjugates."""
    return b.less(0, b.rem(b.mul(b.iota(count=length // 2 + 1), 2), length))


@operator(number=152, since=2)
class InverseRealFft(_Transform):
    """The `length` real numbers whose `RealFft` is given, in `length // 2 + 1` terms.

    The imaginary parts that `RealFft` always gives as 0 are ignored.
    """

    length: Dim

    def infer(self, real: TensorType, imaginary: TensorType) -> TensorType:
        self._require_rows(real, imaginary)
        require_at_most(1, self.length, "a transform needs at least one point")
        same_dim(real.shape[-1], self.length // 2 + 1, "the given and the needed counts of terms")
        return real.with_shape((*real.shape[:-1], self.length))

    def reference(self, real: Array, imaginary: Array) -> Array:
        return np.fft.irfft(_joined(real, imaginary), dims.static([self.length])[0])

    def decompose(self, b: GraphBuilder, real: Value, imaginary: Value) -> Value:
        twins = _has_twin(b, self.length)
        weights = b.div(b.add(b.cast(twins, dtype=real.dtype), 1), self.length)
        parts = b.mul(real, weights), b.select(twins, b.mul(imaginary, b.neg(weights)), 0.0)
        rest = self.length - real.shape[-1]
        return _forward(b, *(b.pad_axis(part, -1, 0, rest) for part in parts))[0]

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        real = cls._draw_rows(draw)
        op = cls(length=max(2 * real.shape[-1] - 2 + draw.chance(0.3), 1))
        return Sample(op, real, draw.tensor(real.shape, "finite", constant=0.1))
