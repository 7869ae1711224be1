"""Keras's layers and applications, wholly on the cpu driver."""

import importlib
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import nnhal
from benchmarks.keras_models import calibrate
from tests.tensorflow_adapter.comparing import (
    assert_matches,
    check_on_cpu,
    compiled,
    floats,
    integers,
    operator_types,
    randomized,
)


def stack(*parts):
    return lambda x: keras.Sequential(list(parts))(x)


def transformer(x):
    y = layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True)
    y = layers.LayerNormalization()(x + y)
    y = layers.GroupQueryAttention(3, 4, 2)(y, x) + layers.Attention(use_scale=True)([y, x])
    y = layers.MultiHeadAttention(2, 3)(y, x) + layers.AdditiveAttention()([y, x])
    return layers.RMSNormalization()(layers.Dense(5, "gelu")(y))


def merges(x):
    y = layers.Dense(6)(x)
    kinds = layers.Add, layers.Subtract, layers.Multiply, layers.Average, layers.Maximum
    joined = layers.Concatenate()([kind()([x, y]) for kind in kinds])
    return layers.Dot(2, normalize=True)([joined, joined])


ACTIVATIONS = """
    celu elu exponential gelu glu hard_shrink hard_sigmoid hard_silu hard_tanh leaky_relu mish selu
    log_sigmoid log_softmax relu6 silu soft_shrink softmax softplus softsign squareplus tanh_shrink
"""
IMAGE, SEQUENCE = (None, None, 4), (None, 6)
NETWORKS = {
    "convolutions": (
        IMAGE,
        lambda: stack(
            layers.Conv2D(6, 2, 2, "same", groups=2, activation="relu"),
            layers.BatchNormalization(),
            layers.SeparableConv2D(4, 3, padding="same", dilation_rate=2, depth_multiplier=2),
            layers.Conv2DTranspose(3, 3, 2, "same"),
            layers.Conv2DTranspose(3, 2, 3, output_padding=1),
            layers.DepthwiseConv2D(3),
            layers.PReLU(shared_axes=[1, 2]),
            layers.SpatialDropout2D(0.5),
        ),
    ),
    "sampling": (
        IMAGE,
        lambda: stack(
            layers.ZeroPadding2D(((1, 0), (2, 1))),
            layers.MaxPooling2D(3, 2, "same"),
            layers.UpSampling2D(),
            layers.UpSampling2D((1, 2), interpolation="bilinear"),
            layers.AveragePooling2D(3, 2, "same"),
            layers.Cropping2D(1),
            layers.GroupNormalization(2),
            layers.GlobalMaxPooling2D(),
        ),
    ),
    "preprocessing": (
        (9, 8, 3),
        lambda: stack(
            layers.Resizing(12, 10),
            layers.CenterCrop(8, 8),
            layers.RandomFlip(),
            layers.RandomRotation(0.2),
            layers.Rescaling(0.5, 1),
            layers.Normalization(mean=[0.1, 0.2, 0.3], variance=[1, 2, 3]),
            layers.Permute((3, 1, 2)),
            layers.Flatten(),
            layers.UnitNormalization(),
        ),
    ),
    "volumes": (
        (4, 5, 4, 2),
        lambda: stack(
            layers.Conv3D(3, 2, padding="same"),
            layers.MaxPooling3D(),
            layers.Conv3DTranspose(2, 3, 2),
            layers.UpSampling3D(),
            layers.GlobalAveragePooling3D(),
        ),
    ),
    "signals": (
        SEQUENCE,
        lambda: stack(
            layers.Conv1D(4, 3, padding="causal", dilation_rate=2),
            layers.SeparableConv1D(4, 2),
            layers.AveragePooling1D(2),
            layers.Conv1DTranspose(3, 3, 2),
            layers.UpSampling1D(),
            layers.EinsumDense("abc,cde->abde", (None, 2, 3), bias_axes="de"),
        ),
    ),
    "each step": (
        (3, 6),
        lambda: stack(layers.TimeDistributed(layers.Dense(4)), layers.Reshape((6, 2))),
    ),
    "attention": (SEQUENCE, lambda: transformer),
    "merges": (SEQUENCE, lambda: merges),
    "activations": ((6,), lambda: lambda x: [layers.Activation(a)(x) for a in ACTIVATIONS.split()]),
}


def functional(shape, function, **options):
    x = keras.Input(shape, **options)
    return randomized(keras.Model(x, function(x)))


def calls(shape):
    return [floats(n, *(size or free for size in shape)) for n, free in ((1, 8), (3, 11))]


@pytest.mark.parametrize("name", NETWORKS)
def test_layers_match_at_several_sizes(name):
    shape, make = NETWORKS[name]
    model = functional(shape, make())
    check_on_cpu(model, lambda x: model(x, training=False), *calls(shape))


RECURRENT = {
    "lstm": (lambda: layers.LSTM(4, return_sequences=True, return_state=True), "Lstm"),
    "last of a backward lstm": (lambda: layers.LSTM(4, go_backwards=True, use_bias=False), "Lstm"),
    "lstm gate by gate": (lambda: layers.LSTM(4, recurrent_dropout=0.5), "Lstm"),
    "gru": (lambda: layers.Bidirectional(layers.GRU(4, return_sequences=True)), "Gru"),
    "gru that resets first": (lambda: layers.GRU(4, reset_after=False), "Gru"),
    "gru gate by gate": (lambda: layers.GRU(4, recurrent_dropout=0.5), "Gru"),
    "another activation": (lambda: layers.LSTM(4, activation="relu"), "While"),
    "simple": (lambda: layers.SimpleRNN(4, return_sequences=True), "While"),
    "stacked cells": (lambda: layers.RNN([layers.GRUCell(3), layers.LSTMCell(4)]), "While"),
}


@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_layers_match(name):
    make, operator = RECURRENT[name]
    model = functional(SEQUENCE, make())
    ours = check_on_cpu(model, model, *calls(SEQUENCE))
    assert operator_types(ours) & {"Lstm", "Gru", "While"} == {operator}


def test_recurrent_layers_convert_where_keras_would_use_cudnn(monkeypatch):
    model, x = functional(SEQUENCE, layers.Bidirectional(layers.LSTM(3))), floats(2, 4, 6)
    expected = model(x)
    backend = importlib.import_module("keras.src.backend.tensorflow.rnn")
    monkeypatch.setattr(backend, "_is_gpu_available", lambda: True)
    assert_matches(compiled(model)(x), expected)
    assert model.layers[-1].forward_layer.use_cudnn == "auto"


def test_masks_of_padded_tokens_are_honoured():
    def text(tokens):
        x = layers.Embedding(5, 6, mask_zero=True)(tokens)
        y = layers.Bidirectional(layers.LSTM(3, return_sequences=True))(x)
        attended = layers.MultiHeadAttention(2, 3)(y, y)
        return [y, layers.GlobalAveragePooling1D()(attended), *layers.GRU(2, return_state=True)(x)]

    model = functional((None,), text, dtype="int32")
    check_on_cpu(model, model, integers(2, 7), integers(3, 5))


def test_a_stateful_layer_carries_its_state():
    model = functional((3, 6), layers.LSTM(4, stateful=True), batch_size=2)
    x = floats(2, 3, 6)
    ours = check_on_cpu(model, model, x, x, x)
    assert "Lstm" in operator_types(ours)


def test_operators_name_their_layers():
    model = functional((6,), layers.Dense(3, name="head"))
    # Older releases of Keras number the scope.
    assert all(re.search("/head(_1)?/", op.source) for op in compiled(model).model.ops)


def test_mixed_precision_matches():
    model = functional((6,), layers.Dense(3, "tanh", dtype="mixed_float16"))
    assert_matches(compiled(model)(floats(2, 6)), model(floats(2, 6)), tolerance=4e-3)


APPLICATIONS = """
    ResNet50 EfficientNetB0 DenseNet121 InceptionV3 InceptionResNetV2 Xception NASNetMobile
    ConvNeXtTiny MobileNet MobileNetV3Small EfficientNetV2B0 ResNet50V2 VGG16
"""


@pytest.mark.parametrize(
    "name",
    ["MobileNetV2", *(pytest.param(name, marks=pytest.mark.slow) for name in APPLICATIONS.split())],
)
def test_applications_match(name):
    keras.utils.set_random_seed(0)
    # On small pictures InceptionV3 ends in single pixels, whose statistics amplify rounding until
    # TensorFlow itself is 3e-4 away from float64.
    side = 299 if name == "InceptionV3" else 96
    model = getattr(keras.applications, name)(
        weights=None, input_shape=(side, side, 3), classes=10, classifier_activation=None
    )
    brightness = np.linspace(0.3, 1, 8, dtype=np.float32).reshape(8, 1, 1, 1)
    pictures = floats(8, side, side, 3, low=0, high=255) * brightness
    calibrate(model, pictures)
    check_on_cpu(model, model, pictures[:1], pictures[6:])


def test_operations_that_keras_spells_in_its_own_way_match():
    def function(x):
        updated = keras.ops.slice_update(x, [0, 1, 9], x[:, :2, :2] * 3)
        return [updated, keras.ops.argmax(x, 1), keras.ops.argmin(x, 2), keras.ops.signbit(x)]

    model, x = functional(SEQUENCE, function), floats(2, 4, 6)
    x[0, :, 0] = -0.0, 0.0, -1, -2
    check_on_cpu(model, tf.function(model, jit_compile=True), x, -x)


@pytest.mark.parametrize("policy", ["bfloat16", "mixed_bfloat16"])
def test_bfloat16_layers(policy):
    x = keras.Input((6, 6, 3), dtype="bfloat16")
    y = layers.Conv2D(4, 3, activation="gelu", dtype=policy)(x)
    y = layers.Dense(5, dtype=policy)(layers.LayerNormalization(dtype=policy)(y))
    model = keras.Model(x, layers.Softmax(dtype=policy)(y))
    given = tf.cast(np.random.default_rng(0).standard_normal((2, 6, 6, 3)), tf.bfloat16)
    found, expected = nnhal.compile(model, (given,))(given), model(given)
    assert found.dtype == expected.dtype == tf.bfloat16
    found, expected = (y.numpy().astype(float) for y in (found, expected))
    assert expected.std() > 0.05
    np.testing.assert_allclose(found, expected, atol=3e-2)
