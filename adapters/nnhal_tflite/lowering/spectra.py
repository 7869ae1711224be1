"""The Fourier transform of audio models. A complex tensor is a pair of real ones."""

import numpy as np

from nnhal import Builder, InvalidModelError, UnsupportedError, Value
from nnhal.adapter import lowerings as shared
from nnhal_tflite.lowering.operation import Complex, Item, Operation, lowers, require

# The transform is a product with a matrix, whose size is the square of the length.
_LONGEST = 8192


def _waves(b: Builder, frequencies: int, length: int) -> tuple[Value, Value]:
    """The real and imaginary parts of the transform's matrix, `[frequencies, length]`."""
    turns = b.rem(b.mul(b.unsqueeze(b.iota(count=frequencies), 1), b.iota(count=length)), length)
    angles = b.mul(b.cast(turns, dtype=np.float64), -2 * np.pi / length)
    return b.cast(b.cos(angles), dtype=np.float32), b.cast(b.sin(angles), dtype=np.float32)


@lowers("RFFT2D")
def rfft_2d(op: Operation, x: Value, lengths: Value) -> Complex:
    b, (height, width) = op.b, shared.numbers(op.b, lengths, "lengths")
    require(min(height, width) > 0, "its lengths must be positive")
    if max(height, width) > _LONGEST:
        raise UnsupportedError(f"transforms longer than {_LONGEST} are not supported")
    x = b.pad_axis(b.pad_axis(x, -1, 0, width - x.shape[-1]), -2, 0, height - x.shape[-2])
    real, imaginary = (b.linear(x, part) for part in _waves(b, width // 2 + 1, width))
    if height == 1:
        return Complex(real, imaginary)
    cos, sin = _waves(b, height, height)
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
