"""The Fourier transform of audio models, the parts of its result, and their front end."""

from dataclasses import dataclass

from nnhal import InvalidModelError, Value
from nnhal.adapter import Complex, complex_numbers, spectra
from nnhal.adapter import lowerings as shared
from nnhal_tflite.lowering.custom import settings_of
from nnhal_tflite.lowering.operation import Item, Operation, lowers


@dataclass(frozen=True)
class _Frames:
    window_size: int
    stride: int
    magnitude_squared: bool = False


@dataclass(frozen=True)
class _Bands:
    upper_frequency_limit: float
    lower_frequency_limit: float
    filterbank_channel_count: int
    dct_coefficient_count: int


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


@lowers("AudioSpectrogram", custom=True)
def audio_spectrogram(op: Operation, x: Value) -> Value:
    return shared.audio_spectrogram(op.b, x, **vars(settings_of(op, _Frames)))


@lowers("Mfcc", custom=True)
def mfcc(op: Operation, power: Value, sample_rate: Value) -> Value:
    """LiteRT reads the frequencies as whole numbers."""
    whole = {name: int(x) for name, x in vars(settings_of(op, _Bands)).items()}
    return shared.mfcc(op.b, power, sample_rate, **whole)
