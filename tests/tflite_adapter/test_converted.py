"""Files fresh from TensorFlow's converter, in each of its kinds of quantization."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import nnhal
from benchmarks.keras_models import APPLICATIONS, pictures
from benchmarks.quantized_models import int8_content
from tests.distributions import assert_alike
from tests.tflite_adapter.oracle import (
    assert_heavy_operators_on,
    assert_matches,
    assert_within_quantized_tolerance,
    compiled_on,
    litert,
    results_of,
)
from tests.tflite_adapter.writing import floats

slow = pytest.mark.slow


def segmenter():
    image = keras.Input((16, 16, 3))
    x = layers.Conv2D(16, 3, 2, "same", activation="hard_swish")(image)
    y = layers.SeparableConv2D(16, 3, padding="same", dilation_rate=2, activation="relu6")(x)
    gate = layers.Dense(16, activation="sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(y))
    x = layers.Concatenate()([x + y * gate, layers.UpSampling2D()(layers.MaxPooling2D()(y))])
    return keras.Model(image, layers.Conv2DTranspose(8, 3, 2, "same")(x))


def classifier():
    image = keras.Input((16, 16, 3))
    x = layers.Conv2D(16, 3, 2, "same", activation="relu")(image)
    for _ in range(3):
        x += layers.Conv2D(16, 1)(layers.DepthwiseConv2D(3, padding="same", activation="relu")(x))
    return keras.Model(image, layers.Dense(32)(layers.Flatten()(layers.MaxPooling2D()(x))))


def transformer():
    tokens = keras.Input((6, 32))
    x = layers.LayerNormalization()(tokens + layers.MultiHeadAttention(2, 16)(tokens, tokens))
    return keras.Model(tokens, layers.Dense(32)(layers.Dense(64, activation="gelu")(x)))


def listener():
    sound = keras.Input((7, 8))
    x = layers.Conv1D(16, 3, padding="causal", activation="relu")(sound)
    x = layers.Bidirectional(layers.LSTM(16, return_sequences=True))(x)
    return keras.Model(sound, layers.Dense(4)(layers.GRU(16)(x)))


def converted(function, specs, kind="float"):
    traced = tf.function(function).get_concrete_function(*specs)
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
    converter, sets = tf.lite.TFLiteConverter.from_concrete_functions([frozen]), tf.lite.OpsSet
    if kind != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if kind == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if kind in ("int8", "int16"):
        converter.representative_dataset = lambda: ([floats(*specs[0].shape)] for _ in range(8))
        converter.inference_input_type = converter.inference_output_type = tf.as_dtype(kind)
        wide = sets.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [
            wide if kind == "int16" else sets.TFLITE_BUILTINS_INT8
        ]
    return converter.convert()


def inputs_for(tensor, real):
    if tensor.quantization is None:
        return real
    return tensor.quantization.quantize(real, tensor.dtype)


@pytest.mark.parametrize(
    ("network", "kind"),
    [
        (segmenter, "float16"),
        (segmenter, "int8"),
        (transformer, "dynamic"),
        (listener, "float"),
        (classifier, "int16"),
        *(pytest.param(segmenter, kind, marks=slow) for kind in ("float", "dynamic")),
        *(pytest.param(transformer, kind, marks=slow) for kind in ("float", "int8")),
        pytest.param(listener, "dynamic", marks=slow),
    ],
)
def test_converted_network_matches_litert(network, kind):
    keras.utils.set_random_seed(0)
    model = network()
    shape = (1, *model.input_shape[1:])
    content = converted(lambda x: model(x), [tf.TensorSpec(shape)], kind)
    (tensor,) = nnhal.convert(content).inputs
    runs = [[inputs_for(tensor, floats(*shape))] for _ in range(4)]
    if kind.startswith("float"):
        compiled = assert_matches(content, runs, "cpu")
    else:
        compiled = compiled_on("cpu", content)
        assert_within_quantized_tolerance(content, runs, results_of(compiled, runs))
    assert_heavy_operators_on("cpu", compiled)


def test_shape_arithmetic_and_control_flow_follow_free_sizes():
    def function(x):
        rows, columns = tf.unstack(tf.shape(x)[:2])
        grid = tf.image.resize(x[None], [rows * 2, columns + 1])[0, 1:, ::2]
        flat = tf.reshape(grid, [-1, 3]) + tf.cast(tf.range(3) * rows, tf.float32)
        shrunk = tf.while_loop(lambda y: tf.reduce_max(y) > 1, lambda y: [y * 0.5], [flat])[0]
        either = tf.cond(tf.reduce_sum(x) > 0, lambda: shrunk[:2], lambda: -shrunk)
        return either, tf.boolean_mask(x, x[..., 0] > 0), tf.tile(x[-1:], [rows, 1, 1])

    content = converted(function, [tf.TensorSpec([None, None, 3])])
    assert_matches(content, [[floats(3, 4, 3) + 1], [floats(5, 2, 3) - 1]], "cpu")


def test_spectrogram_matches_litert():
    content = converted(lambda x: tf.abs(tf.signal.stft(x, 60, 20, 64)), [tf.TensorSpec([400])])
    assert_matches(content, [[floats(400)]], "cpu")


def test_a_long_transform_and_a_complex_product_match_litert():
    def filtered(x):
        z = tf.signal.rfft2d(x, [4, 16384])
        return tf.math.imag(z * z * tf.cast(x[:1, :1], tf.complex64))

    assert_matches(converted(filtered, [tf.TensorSpec([3, 9000])]), [[floats(3, 9000)]], "cpu")


def test_random_operators_have_literts_distributions():
    def draws(x):
        classes = tf.random.categorical(x, 20_000)
        return tf.random.uniform([20_000]), tf.random.normal([20_000], seed=1), classes

    content, runs = converted(draws, [tf.TensorSpec([2, 5])]), [[floats(2, 5)]] * 2
    first, second = results_of(compiled_on("cpu", content), runs)
    for ours, again, theirs in zip(first, second, litert(content, runs)[0], strict=True):
        assert_alike(ours, theirs)
        assert (ours != again).any()


@slow
def test_a_saved_model_with_a_variable_and_two_signatures(tmp_path):
    class Counter(tf.Module):
        def __init__(self):
            self.total = tf.Variable([1.0, 2.0])

        @tf.function(input_signature=[tf.TensorSpec([2])])
        def add(self, x):
            return {"total": self.total.assign_add(x)}

        @tf.function(input_signature=[tf.TensorSpec([None, 2])])
        def scale(self, rows):
            return {"z": rows * self.total, "a": -rows}

    counter, x = Counter(), floats(2)
    tf.saved_model.save(counter, tmp_path, {"add": counter.add, "scale": counter.scale})
    content = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    add, scale = (
        nnhal.compile(nnhal.convert(content, signature=name)) for name in ("add", "scale")
    )
    np.testing.assert_allclose(scale.run({"rows": x[None]})["z"], counter.scale(x[None])["z"])
    for _ in range(2):
        np.testing.assert_allclose(add.run({"x": x})["total"], counter.add(x)["total"])


@slow
@pytest.mark.parametrize("name", APPLICATIONS)
def test_benchmark_model_matches_litert(name):
    content = int8_content(name)
    compiled = compiled_on("cpu", content)
    runs = [[inputs_for(compiled.model.inputs[0], picture[None])] for picture in pictures(3)]
    assert_within_quantized_tolerance(content, runs, results_of(compiled, runs))
    assert_heavy_operators_on("cpu", compiled)
