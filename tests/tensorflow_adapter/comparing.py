"""Runs a model through nnhal and through TensorFlow, and compares."""

import numpy as np
import tensorflow as tf

import nnhal


def floats(*shape, low=-2.0, high=2.0, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(np.float32)


def integers(*shape, low=0, high=5, dtype=np.int32):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def compiled(source, *args, device="reference", **options):
    model = nnhal.convert(source, args, **options)
    return nnhal.compile(model, options=nnhal.Options(devices=[device], fallback=False))


def assert_matches(got, expected, tolerance=1e-4):
    """The same nesting, types and shapes, and values within a share of the largest."""
    tf.nest.assert_same_structure(got, expected, check_types=False)
    for ours, theirs in zip(tf.nest.flatten(got), tf.nest.flatten(expected), strict=True):
        theirs = np.asarray(theirs)
        if theirs.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs, strict=True)
            continue
        largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * largest, strict=True)


def check(function, *inputs, symbolic=False):
    """With `symbolic`, no size of any input is known when the function is converted."""
    specs = [tf.TensorSpec([None] * x.ndim if symbolic else x.shape, x.dtype) for x in inputs]
    traced = tf.function(function, input_signature=specs, autograph=False)
    model = compiled(traced)
    assert_matches(model(*inputs), function(*map(tf.constant, inputs)))
    return model


def check_on_cpu(source, truth, *calls):
    """`calls` are the one argument of each call, and must lead to different results."""
    model = compiled(source, device="cpu")
    results = []
    for x in calls:
        expected = truth(x)
        assert_matches(model(x), expected)
        results.append(np.asarray(tf.nest.flatten(expected)[0]))
    assert {partition.device for partition in model.report.partitions} <= {"cpu", "host"}
    first, last = results[0].ravel(), results[-1].ravel()
    count = min(first.size, last.size)
    assert np.abs(first[:count] - last[:count]).max() > 1e-3 * np.abs(first).max()
    return model


def randomized(model):
    """The Keras model with all weights away from their initial ones and zeros."""
    random = np.random.default_rng(0)
    for weight in model.weights:
        if "float" in str(weight.dtype):
            value = weight.numpy() + random.uniform(-0.2, 0.2, weight.shape)
            weight.assign(value.astype(weight.numpy().dtype))
    return model


def operator_types(model):
    return {op.type for op in model.model.ops}
