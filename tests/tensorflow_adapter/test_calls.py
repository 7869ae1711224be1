"""Arguments, results, names, sizes and refusals."""

import subprocess
import sys
from collections import namedtuple
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

import nnhal
from tests.tensorflow_adapter.comparing import assert_matches, compiled, floats, integers

X, Y = floats(2, 3), floats(2, 3, seed=1)
Pair = namedtuple("Pair", "low high")


def names(tensors):
    return [tensor.name for tensor in tensors]


def shapes(tensors):
    return [tensor.shape for tensor in tensors]


@tf.function
def nested(batch, scale=2.0, *, shift):
    return {"z": batch["right"] * scale, "a": Pair(batch["left"], None), "m": [shift + 1]}


def test_the_adapter_imports_no_framework():
    program = (
        "import sys, nnhal_tensorflow; adapter = nnhal_tensorflow.TensorFlowAdapter();"
        "assert not (adapter.accepts(print) or adapter.accepts(b'abc') or adapter.owns(int));"
        "assert not {'tensorflow', 'keras', 'h5py'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_function_keeps_its_nesting_order_and_names():
    model = compiled(nested, {"right": X, "left": Y}, 3.0, kwargs={"shift": X})
    got = model({"left": X, "right": Y}, shift=Y, scale=3.0)
    assert names(model.model.inputs) == ["right", "left", "shift"]
    assert names(model.model.outputs) == ["z", "low", "m_0"]
    assert list(got) == ["z", "a", "m"] and isinstance(got["a"], Pair) and got["a"].high is None
    assert_matches([got["z"], got["a"].low, got["m"]], [Y * 3, X, [Y + 1]])


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        (({"left": X, "right": Y},), {"shift": X}, "scale became the constant 3.0"),
        (({"left": X}, 3.0), {"shift": X}, "expected {'right': tensor, 'left': tensor}"),
        (({"left": X, "right": Y}, 3.0), {}, "shift"),
        (({"left": X, "right": Y}, 3.0), {"shift": X, "other": X}, "other"),
        (({"left": X, "right": Y[0]}, 3.0), {"shift": X}, "'right': expected float32"),
    ],
)
def test_a_wrong_call_is_an_invalid_argument(args, kwargs, message):
    model = compiled(nested, {"right": X, "left": Y}, 3.0, kwargs={"shift": X})
    with pytest.raises(nnhal.InvalidArgumentError, match=message):
        model(*args, **kwargs)


def test_results_are_of_the_callers_kind_and_their_own():
    weight = tf.Variable(Y)
    model = compiled(tf.function(lambda x: (x, weight, x * weight)), X)
    weight.assign(X)
    for given in (tf.constant(X), tf.Variable(X), keras.Variable(X)):
        got = model(given)
        assert all(isinstance(y, tf.Tensor) for y in got)
        assert_matches(got, (X, Y, X * Y))
    x = np.asfortranarray(X)
    for y in model(x):
        y[:] = 0
    assert_matches(model(x), (X, Y, X * Y))


@pytest.mark.parametrize("x", [np.array(True), np.float16([1, 2]), np.zeros((0, 2), np.int64)])
def test_tensors_of_any_type_and_size_cross(x):
    assert_matches(compiled(tf.function(lambda x: x), x)(tf.constant(x)), x)


def test_a_concrete_function_knows_its_inputs():
    function = tf.function(lambda x, k, y: x * k + y)
    concrete = function.get_concrete_function(tf.TensorSpec([None, 3]), 4, tf.TensorSpec([3]))
    model = compiled(concrete)
    assert shapes(model.model.inputs) == [("batch", 3), (3,)]
    assert_matches([model(X, 4, Y[0]), model(X, y=Y[0])], [X * 4 + Y[0]] * 2)
    with pytest.raises(nnhal.InvalidArgumentError, match="constant 4"):
        model(X, 5, Y[0])


def test_eleven_keras_inputs_keep_their_order():
    inputs = [keras.Input((3,), name=f"x{i}") for i in range(11)]
    joined = keras.layers.Concatenate()(inputs)
    source = keras.Model(inputs, {"z": joined, "a": joined * 2, "m": inputs[10] + 1})
    model, given = compiled(source), [X + i for i in range(11)]
    assert names(model.model.inputs) == [f"x{i}" for i in range(11)]
    assert names(model.model.outputs) == list(source(given)) == list(model(given))
    by_name = {f"x{i}": x for i, x in enumerate(given)}
    for got in (model(given, training=False), model(*given), model(by_name), model(**by_name)):
        assert_matches(got, source(given))


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.table, self.dropout = keras.layers.Embedding(5, 3), keras.layers.Dropout(0.5)

    def call(self, tokens, gain=None, training=False):
        x = self.dropout(self.table(tokens), training=training)
        return x if gain is None else tf.cond(gain > 0, lambda: x * gain, lambda: x)


def test_a_subclassed_model_is_traced_from_examples():
    source, tokens = Subclassed(), integers(1, 4)
    model = compiled(source, tokens, np.float32(2), dynamic_shapes=({0: "n", 1: "length"}, None))
    assert shapes(model.model.outputs) == [("n", "length", 3)]
    for gain in np.float32([3, -1]):
        assert_matches(model(integers(3, 2), gain=gain), source(integers(3, 2), gain=gain))
    with pytest.raises(nnhal.InvalidArgumentError, match="out of range"):
        model(tokens - 9, gain)
    with pytest.raises(nnhal.InvalidArgumentError, match="needs example inputs"):
        nnhal.convert(Subclassed())
    dropping = compiled(source, tokens, kwargs={"training": True})
    found = [dropping(tokens, training=True) for _ in range(2)]
    assert_matches(found, [source(tokens, training=True) for _ in range(2)])
    assert not np.array_equal(*found)


def test_sizes_follow_declarations_examples_and_dynamic_shapes():
    source = keras.Sequential([keras.Input((None, 3), name="x"), keras.layers.Dense(2)])
    example = floats(1, 5, 3)

    def shape(*args, **options):
        return nnhal.convert(source, args, **options).inputs[0].shape

    assert shape() == shape(example) == ("batch", "x_dim1", 3)
    assert shape(tf.TensorSpec([4, None, 3])) == (4, "x_dim1", 3)
    assert shape(example, dynamic_shapes={"x": {1: "time"}}) == (1, "time", 3)
    assert shape(dynamic_shapes=[("n", None, None)]) == ("n", "x_dim1", 3)
    for wrong in ({"x": {2: "c"}}, {"y": {0: "n"}}, [{5: "n"}], [{0: 1.5}]):
        with pytest.raises(nnhal.InvalidArgumentError):
            shape(example, dynamic_shapes=wrong)
    with pytest.raises(nnhal.InvalidArgumentError, match="expected the shape"):
        shape(floats(1, 5, 4))


def test_a_dimension_like_pytorchs_keeps_its_name_and_bounds():
    rows = SimpleNamespace(__name__="rows", min=1, max=4)
    twice = SimpleNamespace(root=rows, fn=lambda n: 2 * n)
    function = tf.function(lambda x, y: tf.concat([x, y], 0))
    model = compiled(function, X[:1], Y, dynamic_shapes={"x": {0: rows}, "y": {0: twice}})
    assert shapes(model.model.outputs) == [("3*rows", 3)]
    with pytest.raises(nnhal.InvalidArgumentError, match="rows"):
        model(floats(5, 3), floats(10, 3))


def test_unnamed_dynamic_sizes_are_independent():
    auto = SimpleNamespace(type=SimpleNamespace(name="AUTO"), min=None, max=None)
    function = tf.function(lambda x, y: tf.concat([x, y], 0))
    model = compiled(function, X, Y, dynamic_shapes=[{0: auto}, {0: auto}])
    assert_matches(model(X[:1], Y), np.concatenate([X[:1], Y]))


def test_a_keras_model_takes_its_examples_type():
    source = keras.Sequential([keras.Input((4,)), keras.layers.Embedding(5, 3)])
    assert_matches(compiled(source, integers(2, 4))(integers(3, 4)), source(integers(3, 4)))


def test_all_that_is_unsupported_is_listed_at_once():
    called = []

    @tf.function
    def function(x):
        y = tf.math.digamma(x, name="first")
        y = tf.cond(y[0, 0] > 0, lambda: tf.linalg.cholesky(y[:, :2], "second"), lambda: y[:, :2])
        y = tf.while_loop(lambda y: y[0, 0] < 1, lambda y: [tf.math.lgamma(y, "third")], [y])[0]
        tf.numpy_function(called.append, [x], [], name="fourth")
        tf.math.zeta(x, x, "unused")
        return y, tf.raw_ops.Cast(x=x, DstT=tf.half, Truncate=True, name="fifth")

    with pytest.raises(nnhal.UnsupportedError) as caught:
        nnhal.convert(function, (X,))
    for word in ("5 operators", "first", "second", "third", "fourth", "fifth", "Truncate=True"):
        assert word in str(caught.value)
    assert not called


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: x, tf.constant(["a"])),
        (lambda x: x, tf.ragged.constant([[1], [2, 3]])),
        (lambda x: tf.strings.as_string(x), X),
        (lambda x: tf.complex(x, x), X),
        (lambda x: tf.sparse.from_dense(x), X),
    ],
)
def test_other_kinds_of_tensor_are_refused(function, x):
    with pytest.raises(nnhal.UnsupportedError):
        nnhal.convert(tf.function(function), (x,))
