"""Small models for tests, and a way to run one with no pass applied."""

import numpy as np
from hypothesis import strategies as st

import nnhal
from nnhal.driver import evaluate
from nnhal.model.model import network_of


def normal(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), np.float32)


def model_of(function, **inputs):
    """`inputs` are float32 shapes, or pairs of a type's name and a shape."""
    b = nnhal.Builder()
    typed = {n: s if isinstance(s, tuple) else ("float32", s) for n, s in inputs.items()}
    results = function(b, *(b.input(name, *spec) for name, spec in typed.items()))
    for index, result in enumerate(results if isinstance(results, list | tuple) else [results]):
        b.output(f"y{index}", result)
    return b.build()


def on(*devices, fallback=False, **options):
    return nnhal.Options(devices=list(devices), fallback=fallback, **options)


def interpret(graph, arrays):
    frame = dict(zip(graph.inputs, arrays, strict=True))
    for node in graph.nodes:
        operands = [frame.get(value, value.data) for value in node.inputs]
        frame.update(zip(node.outputs, evaluate(node, operands), strict=True))
    return [frame.get(value, value.data) for value in graph.outputs]


def as_built(model, *arrays):
    return interpret(network_of(model).graph, arrays)


def assert_close(found, expected, tolerance=1e-5):
    for a, b in zip(found, expected, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        scale = np.abs(b[np.isfinite(b)]).max(initial=1)
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * scale)


def _conv(b, x, draw):
    weights = normal(draw(st.integers(1, 4)), 3, 3, x.shape[1]) / 3
    y = b.conv(b.move_axis(x, 1, -1), weights, before=(1, 1), after=(1, 1))
    return b.move_axis(y, -1, 1)


def _batch_norm(b, x, draw):
    scale, bias, mean, variance = (normal(x.shape[1], seed=seed) for seed in range(4))
    y = b.batch_norm(b.move_axis(x, 1, -1), scale, bias, mean, abs(variance) + 1, epsilon=1e-3)
    return b.move_axis(y, -1, 1)


def _with_constant(b, x, draw):
    shape = [draw(st.sampled_from([1, dim])) for dim in x.shape][draw(st.integers(0, 4)) :]
    method = draw(st.sampled_from([b.add, b.sub, b.mul, b.div, b.maximum]))
    return method(x, np.asarray(abs(normal(*shape)) + 0.5))


def _reduce(b, x, draw):
    axes = sorted(draw(st.sets(_AXES, min_size=1, max_size=2)))
    y = draw(st.sampled_from([b.reduce_mean, b.reduce_max]))(x, axes=axes)
    return b.unsqueeze(y, *draw(st.sets(_AXES, min_size=len(axes), max_size=len(axes))))


_AXES = st.integers(0, 3)
_LAYERS = [
    _conv,
    _batch_norm,
    _with_constant,
    _reduce,
    lambda b, x, draw: b.transpose(x, perm=draw(st.permutations(range(4)))),
    lambda b, x, draw: b.reshape(x, shape=draw(st.permutations(x.shape))),
    lambda b, x, draw: b.clamp(x, low=draw(st.sampled_from([0, -1, 1])), high=2),
    lambda b, x, draw: b.mul(x, b.sigmoid(x)),
    lambda b, x, draw: b.softmax(x, axis=draw(_AXES)),
    lambda b, x, draw: b.pad_axis(x, draw(_AXES), 1, draw(st.integers(-1, 1))),
    lambda b, x, draw: b.slice_axis(x, draw(_AXES), step=draw(st.sampled_from([-1, 2]))),
    lambda b, x, draw: b.concat(x, b.tanh(x), axis=draw(_AXES)),
    lambda b, x, draw: b.mat_mul(x, normal(x.shape[3], 3)),
]


@st.composite
def networks(draw):
    """A random model of one input, [2, 3, 4, 5], with branches and joins."""

    def build(b, x):
        values = [x]
        for _ in range(draw(st.integers(2, 12))):
            x = draw(st.sampled_from(values[::-1][:3]))
            y = draw(st.sampled_from(_LAYERS))(b, x, draw)
            mates = [other for other in values if other.shape == y.shape]
            values.append(b.add(y, mates[-1]) if mates and draw(st.booleans()) else y)
        return [values[-1], *draw(st.lists(st.sampled_from(values), max_size=2))]

    return model_of(build, x=[2, 3, 4, 5])
