"""A converted model gives what its eager call gives, or is refused, and is left as it was."""

import random

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import nnhal
from nnhal_tensorflow.sources import tracing
from tests.tensorflow_adapter.comparing import assert_matches, check_on_cpu, compiled, floats


def steps_model():
    return keras.Sequential(
        [keras.Input((None, 4)), layers.TimeDistributed(layers.Dense(3)), layers.LSTM(2)]
    )


class Traced(tf.Module):
    """It computes `traced` while it is traced, and `eager` otherwise."""

    def __init__(self, traced, eager):
        self.traced, self.eager = traced, eager

    def __call__(self, x):
        return self.eager(x) if tf.executing_eagerly() else self.traced(x)


@pytest.mark.parametrize("form", ["model", "file", "function"])
def test_time_distributed_runs_every_step(form, tmp_path):
    source = model = steps_model()
    calls = floats(1, 6, 4), floats(3, 2, 4)
    if form == "file":
        model.save(source := tmp_path / "steps.keras")
    elif form == "function":
        source = tf.function(model, input_signature=[tf.TensorSpec([None, None, 4])])
    check_on_cpu(source, model, *calls)
    assert layers.TimeDistributed.call.__module__.startswith("keras")


def test_time_distributed_keeps_steps_apart_and_passes_a_mask():
    class Centred(layers.Layer):
        def call(self, x, mask=None):
            return (x - tf.reduce_mean(x, 0)) * tf.cast(mask, x.dtype)[:, None]

    model = keras.Sequential(
        [keras.Input((None, 2)), layers.Masking(), layers.TimeDistributed(Centred())]
    )
    x = floats(3, 5, 2)
    x[1, 2:] = 0
    check_on_cpu(model, model, x, floats(4, 2, 2))


@pytest.mark.parametrize("examples", [(), (floats(1, 6, 4),)])
def test_a_wrong_trace_of_kerass_own_is_caught(examples, monkeypatch):
    def batch_for_steps(self, inputs, training=None, mask=None):
        y = self.layer.call(inputs)
        return y if inputs.shape[1] else y[:, : tf.shape(y)[0]]

    monkeypatch.setattr(tracing, "counting_steps", tf.init_scope)
    monkeypatch.setattr(layers.TimeDistributed, "call", batch_for_steps)
    with pytest.raises(nnhal.UnsupportedError, match="not what the model computes"):
        nnhal.convert(steps_model(), examples)


class Counting(tf.Module):
    calls = 0

    def __call__(self, x):
        self.calls += 1
        return x * self.calls


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (Traced(lambda x: x * 1.01, tf.identity), "'output' has .* instead of"),
        (Traced(lambda x: tf.argmax(x, 1), lambda x: tf.argmin(x, 1)), "'output' has"),
        (Traced(lambda x: x[:1], tf.identity), r"shape \(1, 5\) instead of \(2, 5\)"),
        (tf.function(lambda x: x / (x.shape[0] or 1), autograph=False), "size which is None"),
        (Counting(), "a second call"),
    ],
)
def test_a_graph_that_is_not_the_model_is_refused(source, words):
    with pytest.raises(nnhal.UnsupportedError, match=words):
        nnhal.convert(source, tf.TensorSpec([None, 5]))


def test_fixing_the_sizes_is_a_way_out():
    model = keras.Sequential([keras.Input((5,)), layers.Lambda(lambda x: x / (x.shape[0] or 1))])
    x = floats(3, 5)
    with pytest.raises(nnhal.UnsupportedError, match=r"dynamic_shapes=\{\}"):
        compiled(model, x)
    assert_matches(compiled(model, x, dynamic_shapes={})(x), x / 3)


def test_a_network_that_needs_a_larger_sample_gets_one():
    class Wrong(layers.Layer):
        def call(self, x):
            return x if tf.executing_eagerly() else -x

    model = keras.Sequential([keras.Input((None, None, 1)), layers.Conv2D(1, 9), Wrong()])
    with pytest.raises(nnhal.UnsupportedError, match=r"\(2, 64, 32, 1\)"):
        nnhal.convert(model)


@pytest.mark.parametrize(
    "finish", [lambda y, x: tf.argmax(y, 1), lambda y, x: tf.floor(y), lambda y, x: y - x[:, :1]]
)
@pytest.mark.parametrize("from_weights", [False, True])
def test_rounding_refuses_nothing(finish, from_weights):
    table = np.tile(np.arange(1, 65, dtype=np.float32)[:, None], 4)
    weights = tf.Variable(table)
    x = np.arange(64) if from_weights else table

    def start(x):
        return tf.gather(weights, x) if from_weights else x

    def eager(x):
        y = start(x)
        return finish(tf.concat([y[:, :2], y[:, 2:] * 3 / 7 * 7 / 3], 1), y)

    def traced(x):
        return finish(start(x), start(x))

    assert not np.array_equal(traced(x), eager(tf.constant(x)))
    assert_matches(compiled(Traced(traced, eager), x)(x), traced(x))
    np.testing.assert_array_equal(weights, table)


def test_nan_neither_refuses_nor_hides():
    x = np.float32([np.nan, np.inf, -1, 2])
    assert_matches(compiled(Traced(tf.sqrt, tf.sqrt), x)(x), tf.sqrt(x))
    with pytest.raises(nnhal.UnsupportedError, match=r"at \[3\]"):
        compiled(Traced(tf.sqrt, tf.math.log), x)


def test_comparing_leaves_the_model_as_it_was():
    class Restless(layers.Layer):
        def build(self):
            self.total = self.add_weight(shape=(2,), initializer="zeros")
            self.seen = []

        def call(self, x):
            self.total.assign_add(x[0])
            if tf.executing_eagerly():
                self.seen.append((np.random.rand(), random.random()))
            return x + self.total

    layer, recurrent, x = Restless(), layers.GRU(2, stateful=True), floats(1, 3, 2)
    model = keras.Sequential([keras.Input(batch_shape=x.shape), recurrent, layer])
    np.random.seed(1), random.seed(1)
    converted = compiled(model, x)
    drawn = np.random.rand(), random.random()
    np.random.seed(1), random.seed(1)
    assert drawn == (np.random.rand(), random.random())
    assert (list(layer.seen), np.any(layer.total), np.any(recurrent.states)) == ([], False, False)
    assert_matches([converted(x) for _ in range(2)], [model(x) for _ in range(2)])


def test_a_graph_that_prints_or_may_not_end_is_not_run(capfd):
    def doubled(x):
        return tf.while_loop(lambda y: y < 100, lambda y: [y * 2], [x])[0]

    def talking(x):
        tf.print("called")
        return x

    zero = np.float32(0)
    assert compiled(Traced(doubled, doubled), zero)(np.float32(1)) == 128
    compiled(Traced(talking, talking), zero)
    assert "called" not in "".join(capfd.readouterr())


@pytest.mark.parametrize(("first", "second"), [(0.0, -0.0), (1, True), (1, 1.0), ([0.0], [-0.0])])
def test_constants_that_are_only_equal_are_told_apart(first, second):
    x = floats(2)
    model = compiled(tf.function(lambda x, k: x * tf.cast(k, x.dtype)), x, first)
    assert_matches(model(x, first), x * np.float32(first))
    with pytest.raises(nnhal.InvalidArgumentError, match="became the constant"):
        model(x, second)


def test_zeros_keep_their_signs():
    def function(x):
        # Eager TensorFlow itself takes one Python zero for the other.
        zeros = np.float32([0.0, -0.0])
        return [
            *(tf.raw_ops.PadV2(input=x, paddings=[[1, 1]], constant_values=z) for z in zeros),
            *(tf.fill([2], z) for z in zeros),
            *(tf.where(x > 0, z, x) for z in zeros),
            *(x * z for z in zeros),
            *(x * tf.constant([z, z]) for z in zeros),
        ]

    x = np.float32([1, -2])
    model = compiled(tf.function(function, autograph=False), x)
    for ours, theirs in zip(model(x), function(tf.constant(x)), strict=True):
        assert ours.tobytes() == theirs.numpy().tobytes()


def test_no_later_write_reaches_a_model():
    table = np.ones(64, np.float32)
    variable, captured = tf.Variable(table), tf.convert_to_tensor(table)
    source = tf.function(lambda x: x + variable + captured + table)
    converted = nnhal.convert(source, table)
    variable.assign_add(table)
    table[:] = 100
    assert_matches(nnhal.compile(converted)(np.zeros_like(table)), np.full(64, 3, np.float32))
