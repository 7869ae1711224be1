import keras
import numpy as np
import pytest
import tensorflow as tf

import nnhal
from tests.distributions import assert_alike
from tests.tensorflow_adapter.comparing import assert_matches, check, compiled, floats


def parts(*results):
    return [(tf.math.real(z), tf.math.imag(z)) for z in results]


@pytest.mark.parametrize("symbolic", [False, True])
def test_transforms(symbolic):
    def transforms(x):
        z, signal = tf.complex(x, x * x), tf.signal
        plain = signal.fft(z), signal.ifft2d(z), signal.fft3d(z), signal.rfft(x, [10_007])
        half = signal.rfft2d(x, [4, 9])
        return parts(*plain, half, signal.rfft(x)), signal.irfft2d(half), signal.irfft(z, [7])

    check(transforms, floats(2, 5, 12), symbolic=symbolic)


@pytest.mark.parametrize(("window", "stride", "rate"), [(100, 30, 8000), (64, 80, 22050)])
def test_the_front_end_of_speech_models(window, stride, rate):
    def features(x, rate):
        plain, squared = (
            tf.raw_ops.AudioSpectrogram(
                input=x, window_size=window, stride=stride, magnitude_squared=squared
            )
            for squared in (False, True)
        )
        bands = {"filterbank_channel_count": 12, "dct_coefficient_count": 7}
        return plain, tf.raw_ops.Mfcc(spectrogram=squared, sample_rate=rate, **bands)

    specs = tf.TensorSpec([None, None]), tf.TensorSpec([], tf.int32)
    model = compiled(tf.function(features, input_signature=specs), device="cpu")
    for x in (floats(500, 2), floats(window, 1), floats(window - 1, 1), np.zeros((200, 1), "f")):
        assert_matches(model(x, np.int32(rate)), features(x, rate))
    with pytest.raises(nnhal.InvalidArgumentError, match="sample rate is too low"):
        model(x, np.int32(4000))


def test_stft_and_back():
    def filtered(x):
        z = tf.signal.stft(x, 30, 10)
        masked = z * tf.cast(tf.abs(z), tf.complex64)
        return tf.signal.inverse_stft(masked, 30, 10), tf.signal.dct(x, norm="ortho")

    check(filtered, floats(2, 200))


def test_complex_arithmetic():
    def arithmetic(x, y):
        z, w = tf.complex(x, y), tf.complex(y, 1.0) + tf.constant(2 - 1j, tf.complex64)
        return parts(
            (z * w - 1j) / w,
            tf.exp(z) + tf.math.log(w) + tf.sqrt(w) + tf.square(z) + w**z,
            tf.matmul(z, w, adjoint_b=True) + tf.einsum("ij,kj->ik", z, w),
            tf.matmul(z[None], w[None], adjoint_a=True),
            tf.reduce_sum(tf.concat([tf.math.conj(z), w], 0), 0),
            tf.where(x > 0, z, tf.zeros_like(z)),
            *tf.unstack(tf.stack([z, -w])),
        ), tf.math.angle(z)

    check(arithmetic, floats(3, 4), floats(3, 4, seed=1))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_stateless_operators_give_tensorflows_numbers(dtype):
    def draws(seed, logits):
        random = tf.random
        return [
            *(random.stateless_uniform([7], seed, dtype=t) for t in ("float32", "float64", "half")),
            *(random.stateless_normal([3, 3], seed, dtype=t) for t in ("float32", "float64")),
            *(random.stateless_uniform([9], seed, -5, 1000, t) for t in ("int32", "int64")),
            random.stateless_categorical(logits, 6, seed),
            random.split(seed),
            tf.raw_ops.StatelessRandomUniform(shape=[5], seed=seed),
        ]

    check(draws, np.array([-3, 77], dtype), floats(2, 5))


def test_generators_of_keras_and_tensorflow_go_on_as_their_own():
    dropout, generator = keras.layers.Dropout(0.5, seed=1), tf.random.Generator.from_seed(5)

    @tf.function(input_signature=[tf.TensorSpec([4, 6])])
    def noisy(x):
        return dropout(x, training=True), generator.normal([3])

    model, x = compiled(noisy, device="cpu"), floats(4, 6)
    results = [model(x) for _ in range(3)]
    assert_matches(results, [noisy(x) for _ in range(3)])
    assert (results[0][0] != results[1][0]).any()


def test_stateful_operators_have_tensorflows_distributions():
    @tf.function(input_signature=[tf.TensorSpec([None])])
    def draws(x):
        random, shape = tf.random, tf.shape(x)
        return [
            random.uniform(shape, -1, 2),
            random.uniform(shape, 3, 9, tf.int32, seed=4),
            random.normal(shape, 1, 2),
            random.truncated_normal(shape),
            random.categorical([[0.0, 1.0, 2.0]], shape[0]),
            random.shuffle(x) - x,
            tf.nn.dropout(x, 0.3),
        ]

    x, model = floats(40_000), compiled(draws, device="cpu")
    for first, second, theirs in zip(model(x), model(x), draws(x), strict=True):
        assert_alike(first, theirs)
        assert (first != second).any()
