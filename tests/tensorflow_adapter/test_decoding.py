"""What detectors and recognisers end in: soft suppression and CTC decoding."""

import numpy as np
import pytest
import tensorflow as tf

import nnhal
from tests.c_api.toolchain import run_in_c
from tests.tensorflow_adapter.comparing import assert_matches, check_on_cpu, floats


def function_of(function, *shape):
    return tf.function(function, input_signature=[tf.TensorSpec(shape)], autograph=False)


@pytest.mark.parametrize(("limit", "least"), [(50, 0.3), (12, -np.inf), (50, -0.5)])
def test_soft_suppression_matches(limit, least):
    def suppress(x):
        # The first row has the sigma.
        sigma = tf.nn.relu(x[0, 0])
        return tf.image.non_max_suppression_with_scores(
            x[1:, :4], x[1:, 4], limit, 0.3, least, sigma
        )

    calls = [floats(rows, 5, seed=seed) for seed, rows in enumerate([31, 1, 31, 31])]
    calls[0][0, 0], calls[2][0, 0], calls[3][0, 0] = 0.5, 0, 0.1
    calls[3][:, 4] = calls[3][:, 4].round()
    function = function_of(suppress, None, 5)
    check_on_cpu(function, function, *calls)


def lengths_of(x):
    return tf.maximum(tf.shape(x)[0] - 7 * tf.range(tf.shape(x)[1]), 0)


def parts_of(paths, scores):
    return scores, [(path.indices, path.values, path.dense_shape) for path in paths]


@pytest.mark.parametrize(("merge", "blank"), [(True, None), (False, 0), (True, -2)])
def test_greedy_decoding_matches(merge, blank):
    function = function_of(
        lambda x: parts_of(*tf.nn.ctc_greedy_decoder(x, lengths_of(x), merge, blank)), None, None, 3
    )
    check_on_cpu(function, function, floats(12, 3, 3), floats(5, 1, 3))


@pytest.mark.parametrize(
    ("width", "paths", "classes", "merge"), [(1, 1, 4, False), (4, 4, 6, True), (16, 9, 3, False)]
)
def test_beam_search_matches(width, paths, classes, merge):
    """Flat scores fill the beam with near misses, where TensorFlow's order of work matters."""

    def decode(x):
        lengths = tf.maximum(lengths_of(x), tf.shape(x)[0] // 2)
        return parts_of(*tf.compat.v1.nn.ctc_beam_search_decoder(x, lengths, width, paths, merge))

    function = function_of(decode, None, None, classes)
    check_on_cpu(function, function, floats(24, 40, classes) * 2, floats(16, 40, classes))


def test_more_paths_than_there_are_fail_the_call():
    function = function_of(
        lambda x: tf.nn.ctc_beam_search_decoder(x, [1], 9, top_paths=4)[1], 1, 1, 3
    )
    with pytest.raises(nnhal.InvalidArgumentError, match="fewer sequences than top_paths"):
        nnhal.compile(function)(floats(1, 1, 3))


def test_hashes_tables_and_decoders_run_from_c(tmp_path):
    pairs = tf.lookup.KeyValueTensorInitializer(np.int64([0, 2]), np.int64([70, 90]))
    table = tf.lookup.StaticHashTable(pairs, -1)

    def function(x):
        (path,), _ = tf.nn.ctc_beam_search_decoder(x[:, None], tf.shape(x)[:1], 5)
        _, scores = tf.image.non_max_suppression_with_scores(x[:, :4], x[:, 4], 6, 1.0, 0.0, 0.5)
        buckets = tf.strings.to_hash_bucket_fast(tf.as_string(path.values), 1000)
        return {"buckets": buckets, "found": table[path.values], "scores": scores}

    traced, x = function_of(function, None, 5), floats(14, 5)
    nnhal.compile(traced, options=nnhal.Options(devices=["cpu"])).save(tmp_path / "model.nnhal")
    outputs, report = run_in_c(tmp_path / "model.nnhal", {"x": x}, tmp_path)
    assert_matches(outputs, traced(x))
    assert all(np.ptp(y) for y in outputs.values())
    assert {part["device"] for part in report["partitions"]} == {"cpu"}
