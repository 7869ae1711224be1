"""The front end of TensorFlow's speech models, which computes in float64."""

import numpy as np

from nnhal.adapter.spectra import frames
from nnhal.graph import dims, limits
from nnhal.graph.dims import Dim
from nnhal.graph.nodes import Value
from nnhal.graph.types import FLOAT32, FLOAT64
from nnhal.model.builder import Builder
from nnhal.ops.checks import require

# What a mel band's energy is raised to before its logarithm is taken.
_LEAST_ENERGY = 1e-12


def audio_spectrogram(
    b: Builder, x: Value, *, window_size: int, stride: int, magnitude_squared: bool
) -> Value:
    """`[channels, frames, bins]` of `x[samples, channels]`, under a periodic Hann window."""
    require(window_size > 1 and stride > 0, "its window must be above 1, and its stride above 0")
    length = 1 << (window_size - 1).bit_length()
    angles = b.mul(b.arange(window_size, FLOAT64), 2 * np.pi / window_size)
    window = b.sub(0.5, b.mul(b.cos(angles), 0.5))
    # Fewer samples than a window give no frame.
    samples, _ = x.shape
    count = dims.maximum((samples - window_size) // stride + 1, 0)
    rows = b.pad_axis(b.move_axis(x, 0, 1), 1, 0, dims.maximum(window_size - samples, 0))
    parts = b.narrow(frames(b, b.to(rows, FLOAT64), window_size, stride), 1, 0, count)
    real, imaginary = b.real_fft(b.pad_axis(b.mul(parts, window), -1, 0, length - window_size))
    power = b.to(b.add(b.mul(real, real), b.mul(imaginary, imaginary)), FLOAT32)
    return power if magnitude_squared else b.sqrt(power)


def _mel_filters(b: Builder, bins: Dim, rate: Value, low: float, high: float, bands: int) -> Value:
    """`[bands, bins]`: triangles between centres that lie evenly on the mel scale."""
    hertz_per_bin = b.div(b.mul(b.to(rate, FLOAT64), 0.5), bins - 1)
    places = b.arange(bins, FLOAT64)
    first = b.floor(b.add(b.div(low, hertz_per_bin), 1.5))
    last = b.floor(b.div(high, hertz_per_bin))
    fits = b.within(last, 0, bins - 1)
    if (known := b.known(fits)) is None or not known.all():
        b.check(fits, message=f"the sample rate is too low for mel bands up to {high:g} Hz")
    start, end = np.log1p(np.divide([low, high], 700))
    mels = b.log1p(b.div(b.mul(places, hertz_per_bin), 700))
    steps = b.mul(b.sub(mels, float(start)), float((bands + 1) / (end - start)))
    distances = b.abs(b.sub(steps, b.unsqueeze(b.add(b.arange(bands, FLOAT64), 1), 1)))
    weights = b.select(b.within(places, first, last), b.clamp(b.sub(1, distances), low=0), 0)
    return b.to(weights, FLOAT32)


def mfcc(
    b: Builder,
    power: Value,
    sample_rate: Value,
    *,
    upper_frequency_limit: float,
    lower_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Value:
    """The cepstral coefficients of each frame of a squared spectrogram."""
    low, high, bands = lower_frequency_limit, upper_frequency_limit, filterbank_channel_count
    require(0 <= low < high, f"its frequencies from {low} to {high} are no range")
    require(0 < dct_coefficient_count <= bands, "it needs as many bands as coefficients, or more")
    limits.FOLDING.check(dct_coefficient_count * bands, "its cosine transform")
    filters = _mel_filters(b, power.shape[-1], b.as_shape(sample_rate, ()), low, high, bands)
    energies = b.log(b.clamp(b.linear(b.sqrt(power), filters), low=_LEAST_ENERGY))
    angles = np.outer(np.arange(dct_coefficient_count), np.arange(bands) + 0.5) * np.pi / bands
    return b.linear(energies, b.constant(np.cos(angles) * np.sqrt(2 / bands), FLOAT32))
