"""Fourier transforms over the last one, two or three axes, and the front end of speech models."""

from collections.abc import Sequence
from functools import partial

from nnhal import Value
from nnhal.adapter import Complex, Dim, spectra
from nnhal.adapter import lowerings as shared
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.lowerings.registry import lowers


def _last_axes(lengths: Sequence[Dim]) -> dict[int, Dim]:
    return dict(enumerate(lengths, -len(lengths)))


def _transform(rank: int, inverse: bool, b: GraphBuilder, z: Complex) -> Complex:
    return spectra.fft(b, z, _last_axes(z.real.shape[-rank:]), inverse)


for _rank, _suffix in enumerate(("", "2D", "3D"), 1):
    lowers(f"FFT{_suffix}", takes=(Complex,))(partial(_transform, _rank, False))
    lowers(f"IFFT{_suffix}", takes=(Complex,))(partial(_transform, _rank, True))


@lowers("RFFT", "RFFT2D", "RFFT3D")
def real_transform(b: GraphBuilder, x: Value, lengths: Value) -> Complex:
    return spectra.rfft(b, x, _last_axes(b.dims(lengths, min=1)))


@lowers("IRFFT", "IRFFT2D", "IRFFT3D", takes=(Complex,))
def inverse_real_transform(b: GraphBuilder, z: Complex, lengths: Value) -> Value:
    return spectra.irfft(b, z, _last_axes(b.dims(lengths, min=1)))


lowers("AudioSpectrogram")(shared.audio_spectrogram)
lowers("Mfcc")(shared.mfcc)
