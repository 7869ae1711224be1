"""The Fourier transforms of audio front ends, with complex tensors as pairs of real ones."""

import numpy as np

from nnhal import UnsupportedError, Value
from nnhal.adapter import Array, broadcast_shapes
from nnhal.adapter import lowerings as shared
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.graph.operands import Complex
from nnhal_tensorflow.lowerings.registry import lowers

# A transform is a product with a matrix, whose size grows with the square of the length.
_LONGEST = 4096


def _waves(b: GraphBuilder, length: Value) -> Array:
    """`[samples, bins]` of the transform of real samples."""
    size = shared.number(b, length, "transform's length")
    if not 0 < size <= _LONGEST:
        raise UnsupportedError(f"a transform has 1 to {_LONGEST} samples, not {size}")
    return np.fft.rfft(np.eye(size))


def _times(b: GraphBuilder, x: Value, matrix: Array) -> Value:
    """`x`, cut or padded with zeros to fit, times `matrix`."""
    if isinstance(x.shape[-1], int):
        matrix = matrix[: x.shape[-1]]
    if x.shape[-1] != len(matrix):
        x = b.as_shape(
            b.pad_axis(x, -1, 0, len(matrix) - x.shape[-1]), [*x.shape[:-1], len(matrix)]
        )
    return b.linear(x, b.constant(matrix.T, x.dtype))


@lowers("RFFT")
def real_transform(b: GraphBuilder, x: Value, length: Value) -> Complex:
    waves = _waves(b, length)
    return Complex(_times(b, x, waves.real), _times(b, x, waves.imag))


@lowers("IRFFT", takes=(Complex,))
def inverse_real_transform(b: GraphBuilder, x: Complex, length: Value) -> Value:
    size, bins = _waves(b, length).shape
    real, imaginary = (np.fft.irfft(np.eye(bins) * unit, size) for unit in (1, 1j))
    return b.add(_times(b, x.real, real), _times(b, x.imaginary, imaginary))


@lowers("Complex")
def join(b: GraphBuilder, real: Value, imaginary: Value) -> Complex:
    shape = broadcast_shapes(real.shape, imaginary.shape)
    return Complex(b.broadcast(real, shape=shape), b.broadcast(imaginary, shape=shape))


@lowers("Real", takes=(Complex,))
def real_part(b: GraphBuilder, x: Complex) -> Value:
    return x.real


@lowers("Imag", takes=(Complex,))
def imaginary_part(b: GraphBuilder, x: Complex) -> Value:
    return x.imaginary


@lowers("ComplexAbs", takes=(Complex,))
def magnitude(b: GraphBuilder, x: Complex) -> Value:
    return b.sqrt(b.add(b.mul(x.real, x.real), b.mul(x.imaginary, x.imaginary)))


@lowers("Angle", takes=(Complex,))
def angle(b: GraphBuilder, x: Complex) -> Value:
    return b.atan2(x.imaginary, x.real)
