"""Graphs as TensorFlow 1 builds them: loops of Enter, Merge, Switch and Exit, and tensor arrays."""

from contextlib import contextmanager

import numpy as np
import pytest
import tensorflow as tf

import nnhal
from tests.tensorflow_adapter.comparing import (
    assert_matches,
    check_on_cpu,
    compiled,
    floats,
    operator_types,
)

v1 = tf.compat.v1
W = floats(3, 3, low=-1, high=1)


@contextmanager
def old_session():
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            yield session
    finally:
        v1.enable_control_flow_v2()


def check_old(function, shape, *calls):
    with old_session() as session:
        x = v1.placeholder(tf.float32, shape, "x")
        results = tuple(tf.nest.flatten(function(x)))
        assert "NextIteration" in {node.op for node in session.graph_def.node}
        model = nnhal.convert(session.graph_def, outputs=[y.name for y in results])
        fetched = results if results[1:] else results[0]
        return check_on_cpu(model, lambda given: session.run(fetched, {x: given}), *calls)


def nested_loops(x):
    def outer(i, y):
        (y,) = tf.nest.flatten(
            tf.while_loop(lambda y: tf.reduce_sum(tf.abs(y)) < 40, lambda y: y * 1.5, [y])
        )
        return i + 1, tf.cond(tf.equal(i % 2, 0), lambda: tf.tanh(y @ W) + x, lambda: y - 1)

    return tf.while_loop(lambda i, _: i < tf.shape(x)[0] - 1, outer, [0, x])[::-1]


def loop_in_a_branch(x):
    def doubled():
        return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y * 2 + x), [0, x])[1]

    return tf.cond(tf.shape(x)[0] > 2, doubled, lambda: -x)


def growing_tensor(x):
    def step(y):
        return [tf.concat([y, y[-1:] @ W], 0)]

    return tf.while_loop(lambda y: tf.shape(y)[0] < 4, step, [x], [tf.TensorShape([None, 3])])


def mapped(x):
    return tf.map_fn(lambda row: row * x[0], x), tf.scan(tf.maximum, x), tf.foldr(tf.subtract, x)


def arrays(x):
    rows = tf.TensorArray(tf.float32, 0, dynamic_size=True, clear_after_read=False).unstack(x)

    def step(i, rows):
        added = tf.cond(i > 0, lambda: rows.write(rows.size(), rows.read(i) * 2), lambda: rows)
        return i + 1, added

    _, rows = tf.while_loop(lambda i, _: i < 3, step, [0, rows.write(rows.size(), x[0] + 1)])
    return rows.stack(), rows.gather([2, 0]), rows.concat(), rows.size()


def pyramid(x):
    """As MTCNN's first stage: each scale of an image gives as many rows as the data decides."""

    def step(i, scale, found):
        size = tf.cast(tf.cast(tf.shape(x), tf.float32) * scale, tf.int32)
        image = v1.image.resize_bilinear(x[None, :, :, None], size)[0, :, :, 0]
        places = tf.where(image > 0.5)
        rows = [tf.cast(places, tf.float32) / scale, tf.gather_nd(image, places)[:, None]]
        return i + 1, scale * 0.7, found.write(i, tf.concat(rows, 1))

    start = tf.TensorArray(
        tf.float32, 0, dynamic_size=True, element_shape=[None, 3], infer_shape=False
    )
    return tf.while_loop(lambda _, scale, __: scale > 1, step, [0, 4.0, start])[2].concat()


@pytest.mark.parametrize(
    "function", [nested_loops, loop_in_a_branch, growing_tensor, mapped, arrays, pyramid]
)
def test_a_loop_follows_the_data(function):
    check_old(function, [None, 3], floats(5, 3), floats(1, 3) - 2, floats(2, 3) + 1)


def lstm_cell(x, h, c):
    sums = tf.nn.bias_add(tf.concat([x, h], 1) @ floats(5, 8), floats(8))
    i, j, f, o = tf.split(sums, 4, 1)
    c = c * tf.sigmoid(f + 1.0) + tf.sigmoid(i) * tf.tanh(j)
    return tf.tanh(c) * tf.sigmoid(o), c


def gru_cell(x, h):
    r, u = tf.split(
        tf.sigmoid(tf.nn.bias_add(tf.concat([x, h], 1) @ floats(5, 4), floats(4))), 2, 1
    )
    c = tf.tanh(tf.nn.bias_add(tf.concat([x, r * h], 1) @ floats(5, 2), floats(2)))
    return (u * h + (1 - u) * c,)


@pytest.mark.parametrize(("cell", "states", "kind"), [(lstm_cell, 2, "Lstm"), (gru_cell, 1, "Gru")])
def test_the_loop_of_dynamic_rnn_becomes_one_operator(cell, states, kind):
    def run(x):
        steps = tf.shape(x)[0]
        inputs = tf.TensorArray(tf.float32, steps).unstack(x)

        def step(t, outputs, *old):
            new = cell(inputs.read(t), *old)
            return t + 1, outputs.write(t, new[0]), *new

        start = [0, tf.TensorArray(tf.float32, steps), *[tf.zeros([tf.shape(x)[1], 2])] * states]
        bound = tf.minimum(steps, tf.maximum(1, steps))
        shapes = [tf.TensorShape([]), tf.TensorShape(None), *[tf.TensorShape([None, 2])] * states]
        _, outputs, *last = tf.while_loop(
            lambda t, *_: t < bound, step, tuple(start), tuple(shapes), maximum_iterations=steps
        )
        return outputs.stack(), last

    model = check_old(run, [None, None, 3], floats(6, 2, 3), floats(3, 1, 3))
    assert operator_types(model) & {kind, "While"} == {kind}


def test_a_saved_model_leaves_out_what_its_gradients_add_to_a_loop(tmp_path):
    with old_session() as session:
        x, weights = v1.placeholder(tf.float32, [2, 3]), v1.Variable(W, use_resource=True)
        _, y = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.tanh(y @ weights)), [0, x])
        tf.gradients(y, weights)
        session.run(weights.initializer)
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": x}, {"y": y})
        calls = floats(2, 3), floats(2, 3, seed=1)
        check_on_cpu(tmp_path / "m", lambda given: session.run({"y": y}, {x: given}), *calls)
    loaded = tf.saved_model.load(str(tmp_path / "m"))
    check_on_cpu(loaded, lambda given: loaded.signatures["serving_default"](x=given), *calls)


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_variable_that_a_loop_assigns_is_state(use_resource, tmp_path):
    with old_session() as session:
        x, total = v1.placeholder(tf.float32, [3]), v1.Variable(W[0], use_resource=use_resource)

        def step(i, y):
            return i + 1, y + v1.assign_add(total, x)

        _, y = tf.while_loop(lambda i, _: i < 2, step, [0, x], parallel_iterations=1)
        session.run(total.initializer)
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": x}, {"y": y})
        check_on_cpu(tmp_path / "m", lambda given: session.run({"y": y}, {x: given}), W[1], W[1])


def test_an_output_from_inside_a_loop_is_refused():
    with old_session() as session:
        x = v1.placeholder(tf.float32, [3], "x")
        tf.while_loop(lambda y: y[0] < 9, lambda y: tf.add(y, 1, "inside"), [x])
        with pytest.raises(nnhal.UnsupportedError, match="its loop is cut open"):
            nnhal.convert(session.graph_def, outputs=["while/inside:0"])


@pytest.mark.parametrize("old", [False, True])
def test_the_items_of_an_array_may_differ_in_length(old):
    def run(x):
        lengths = tf.stack([1, 0, tf.shape(x)[0] - 1])
        rows = tf.TensorArray(tf.float32, 3, clear_after_read=False, infer_shape=False)
        rows = (
            rows.split(x, lengths).write(1, x[x[:, 0] > 0]) if not old else rows.split(x, lengths)
        )
        return rows.read(2) * 2, rows.concat(), rows.gather([2, 2])

    calls = floats(4, 3), floats(2, 3)
    if not old:
        traced = tf.function(run, input_signature=[tf.TensorSpec([None, 3])], autograph=False)
        check_on_cpu(traced, traced, *calls)
        return
    with old_session() as session:
        x = v1.placeholder(tf.float32, [None, 3])
        results = run(x)
        model = nnhal.convert(session.graph_def, outputs=[y.name for y in results])
        check_on_cpu(model, lambda given: session.run(results, {x: given}), *calls)


def test_items_that_differ_cannot_be_stacked():
    function = tf.function(lambda x: tf.map_fn(lambda row: row[row > 0], x))
    x = np.float32([[1, -1, 2], [-3, 4, 5]])
    model = compiled(function, x)
    assert_matches(model(x), function(x))
    with pytest.raises(nnhal.InvalidArgumentError, match="the items of a list differ in shape"):
        model(-x + 1.5)


def test_a_graph_that_has_lost_its_version_keeps_its_scalars():
    with old_session() as session:
        v1.placeholder(tf.float32, [None, 3], "x") * v1.placeholder(tf.float32, [], "factor")
        model = nnhal.convert(v1.GraphDef(node=session.graph_def.node))
    assert [x.shape for x in model.inputs] == [("batch", 3), ()]


@pytest.mark.parametrize("use_peephole", [False, True])
def test_the_fused_lstm_operators_match(use_peephole):
    @tf.function(input_signature=[tf.TensorSpec([None, 2, 3])], autograph=False)
    def run(x):
        vectors = ("cs_prev", 2, 4), ("h_prev", 2, 4), ("wci", 4), ("wcf", 4), ("wco", 4)
        given = {name: floats(*shape, seed=i) for i, (name, *shape) in enumerate(vectors)}
        given |= {"w": floats(7, 16), "b": floats(16), "use_peephole": use_peephole}
        steps = tf.shape(x, tf.int64)[0]
        old = tf.raw_ops.BlockLSTM(seq_len_max=steps - 1, x=x, cell_clip=0.8, **given)
        new = tf.raw_ops.BlockLSTMV2(seq_len_max=steps, x=x, **given)
        return [old.h, old.cs, *new, *tf.raw_ops.LSTMBlockCell(x=x[0], **given)]

    check_on_cpu(run, run, floats(5, 2, 3), floats(2, 2, 3))
