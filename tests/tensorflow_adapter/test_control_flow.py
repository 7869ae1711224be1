import numpy as np
import pytest
import tensorflow as tf

import nnhal
from tests.tensorflow_adapter.comparing import (
    assert_matches,
    check,
    compiled,
    floats,
    operator_types,
)

X, W = floats(4, 3), floats(3, 3, low=-1, high=1)


def branches(x, n):
    if n > 1:
        y = x[:2] * 2
    elif n > 0:
        y = -x
    else:
        y = x @ W
    return y, tf.switch_case(n - 1, [lambda: x + 1, lambda: x + 2, lambda: x + 3])


def nested_loops(x, n):
    for i in tf.range(n):
        while tf.reduce_sum(tf.abs(x)) < 40:
            x *= 1.5
        if i == 2:
            break
        x = tf.tanh(x @ W)
    return x


def growing_tensor(x, n):
    for _ in tf.range(n):
        tf.autograph.experimental.set_loop_options(
            shape_invariants=[(x, tf.TensorShape([None, 3]))]
        )
        x = tf.concat([x, x[-1:] @ W], 0)
    return x


def growing_array(x, n):
    rows = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[3])
    for i in tf.range(n):
        if i != 1:
            rows = rows.write(rows.size(), x[i] * 2)
    return rows.stack(), rows.size()


def mapped(x, n):
    scale = tf.cast(n, tf.float32)
    return tf.map_fn(lambda row: row * scale, x), tf.scan(tf.maximum, x), tf.foldl(tf.add, x)


def array_methods(x, n):
    rows = tf.TensorArray(tf.float32, 4).scatter([3, 1, 0, 2], x).write(n % 4, x[0] * 5)
    return rows.gather([2, 0]), rows.concat(), rows.read(1)


@pytest.mark.parametrize("rows", [4, None])
@pytest.mark.parametrize(
    "function", [branches, nested_loops, growing_tensor, growing_array, mapped, array_methods]
)
def test_control_flow_follows_the_data(function, rows):
    specs = [tf.TensorSpec([rows, 3]), tf.TensorSpec([], tf.int32)]
    traced = tf.function(function, input_signature=specs)
    model = compiled(traced)
    for n in np.int32([0, 1, 2, 4]):
        assert_matches(model(X, n), traced(X, n))


class Accumulator(tf.Module):
    def __init__(self):
        self.total, self.calls = tf.Variable(X), tf.Variable(0)
        self.scale = tf.Variable(2.0)

    @tf.function(input_signature=[tf.TensorSpec([4, 3])])
    def __call__(self, x):
        before = self.total * self.scale
        if self.calls > 0:
            self.total.assign_add(x)
        for i in tf.range(self.calls):
            self.total.scatter_nd_sub([[i]], x[:1])
        self.total[1:3, 0].assign(x[0, :2])
        self.calls.assign_add(1)
        return before, self.total + 0


def test_assigned_variables_last_between_calls():
    source = Accumulator()
    model = compiled(source)
    results = [model(X * i) for i in range(4)]
    assert source.calls == 0
    assert_matches(results, [source(X * i) for i in range(4)])
    assert_matches(model.instance()(X * 0), results[0])
    model.reset_state()
    assert_matches(model(X * 0), results[0])


def test_a_saved_model_keeps_its_state(tmp_path):
    source = Accumulator()
    source(X)
    tf.saved_model.save(source, tmp_path, source.__call__)
    model = compiled(tmp_path)
    for i in range(2):
        assert_matches(tuple(model(X * i).values()), source(X * i))


def test_a_failed_assertion_is_an_invalid_argument():
    def root(x):
        tf.debugging.assert_non_negative(x, "no roots of negatives")
        tf.print("ignored", x)
        return tf.sqrt(x)

    model = check(root, X * X)
    with pytest.raises(nnhal.InvalidArgumentError, match="no roots of negatives"):
        model(X)


def cell_loop(change=None):
    """An LSTM written without Keras, or something that is nearly one."""
    kernel, recurrent, bias = floats(3, 8), floats(2, 8), floats(8)

    def run(x):
        def step(t, h, c, ys):
            read = x[0] if change == "input" else tf.gather(x, t)
            o, g, f, i = tf.split(h @ recurrent + (read @ kernel + bias), 4, 1)
            c = tf.tanh(g) * tf.sigmoid(i) + (h if change == "state" else c) * tf.sigmoid(f)
            h = tf.sigmoid(o) * (tf.sigmoid if change == "activation" else tf.tanh)(c)
            ys = ys.write(3 - t if change == "order" else t, c if change == "output" else h)
            return t + (2 if change == "stride" else 1), h, c, ys

        start = [
            int(change == "start"),
            floats(5, 2),
            floats(5, 2, seed=1),
            tf.TensorArray(tf.float32, 4),
        ]
        _, h, c, ys = tf.while_loop(lambda t, *_: t < (3 if change == "end" else 4), step, start)
        return h, c, ys.stack()

    return run


@pytest.mark.parametrize(
    "change", [None, "input", "state", "activation", "order", "output", "stride", "start", "end"]
)
def test_only_a_true_lstm_loop_becomes_one_operator(change):
    x, function = floats(4, 5, 3), tf.function(cell_loop(change), autograph=False)
    model = compiled(function, x)
    assert_matches(model(x), function(x))
    assert operator_types(model) & {"Lstm", "While"} == {"While" if change else "Lstm"}


def test_a_size_of_minus_one_may_be_data():
    def function(x, sizes):
        return tf.split(x, sizes, num=2), tf.reshape(x, sizes)

    model = compiled(tf.function(function), X, np.int32([1, 3]))
    for sizes in np.int32([[-1, 3], [2, -1]]):
        assert_matches(model(X, sizes), function(X, sizes))
