"""The Fourier transform of audio models. A complex tensor is a pair of real ones."""

import numpy as np

from nnhal import InvalidModelError, UnsupportedError, Value
from nnhal.adapter import Array
from nnhal_tflite.lowering.operation import Complex, Item, Operation, lowers, require

# The transform is a product with a matrix, whose size is the square of the length.
_LONGEST = 8192


def _waves(frequencies: int, samples: int, length: int) -> tuple[Array, Array]:
    """The real and imaginary parts of the transform's matrix, `[frequencies, samples]`."""
    angles = np.outer(np.arange(frequencies), np.arange(samples)) % length * (-2 * np.pi / length)
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)


@lowers("RFFT2D")
def rfft_2d(op: Operation, x: Value, lengths: Value) -> Complex:
    b, (height, width) = op.b, op.numbers(lengths, "lengths")
    require(min(height, width) > 0, "its lengths must be positive")
    if max(height, width) > _LONGEST:
        raise UnsupportedError(f"transforms longer than {_LONGEST} are not supported")
    x = b.pad_axis(b.pad_axis(x, -1, 0, width - x.shape[-1]), -2, 0, height - x.shape[-2])
    real, imaginary = (b.linear(x, part) for part in _waves(width // 2 + 1, width, width))
    if height == 1:
        return Complex(real, imaginary)
    cos, sin = map(b.constant, _waves(height, height, height))
    return Complex(
        b.sub(b.mat_mul(cos, real), b.mat_mul(sin, imaginary)),
        b.add(b.mat_mul(sin, real), b.mat_mul(cos, imaginary)),
    )


@lowers("REAL", "IMAG", "COMPLEX_ABS", stored=True)
def part(op: Operation, z: Item) -> Value:
    if not isinstance(z, Complex):
        raise InvalidModelError("its input must be complex")
    if op.name != "COMPLEX_ABS":
        return z.real if op.name == "REAL" else z.imaginary
    b = op.b
    return b.sqrt(b.add(b.mul(z.real, z.real), b.mul(z.imaginary, z.imaginary)))
