"""The Fourier transform of audio models, and the parts of its complex result."""

from nnhal import InvalidModelError, Value
from nnhal.adapter import Complex, complex_numbers, spectra
from nnhal_tflite.lowering.operation import Item, Operation, lowers


@lowers("RFFT2D")
def rfft_2d(op: Operation, x: Value, lengths: Value) -> Complex:
    height, width = op.b.dims(lengths, min=1)
    if height == x.shape[-2] == 1:
        return spectra.rfft(op.b, x, {-1: width})
    return spectra.rfft(op.b, x, {-2: height, -1: width})


@lowers("REAL", "IMAG", "COMPLEX_ABS", stored=True)
def part(op: Operation, z: Item) -> Value:
    if not isinstance(z, Complex):
        raise InvalidModelError("its input must be complex")
    if op.name == "COMPLEX_ABS":
        return complex_numbers.magnitude(op.b, z)
    return z.real if op.name == "REAL" else z.imaginary
