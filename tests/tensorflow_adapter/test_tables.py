"""Lookup tables, hashing, and Keras's preprocessing layers that are made of them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import nnhal
from tests.tensorflow_adapter.comparing import check_on_cpu, integers

v1 = tf.compat.v1
WORDS = [12, 36, -7, 2**40, 42, 5, 1138]
IDS = np.int64([[12, 1138, 43], [2**40, -7, 0]]), np.int64([[5, 5, -1], [36, 2**40 + 1, 42]])


def function_of(function, *shape, dtype=tf.int64):
    return tf.function(function, input_signature=[tf.TensorSpec(shape, dtype)], autograph=False)


def model_of(layer):
    x = keras.Input((3,), dtype="int64")
    return keras.Model(x, layer(x))


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.IntegerLookup(vocabulary=WORDS, num_oov_indices=3, mask_token=0),
        lambda: layers.IntegerLookup(vocabulary=WORDS, invert=True),
        lambda: layers.IntegerLookup(vocabulary=WORDS, output_mode="multi_hot"),
        lambda: layers.IntegerLookup(
            vocabulary=WORDS, output_mode="tf_idf", idf_weights=np.arange(7.0)
        ),
        lambda: layers.Hashing(11, mask_value=5, output_mode="one_hot"),
        lambda: lambda x: layers.HashedCrossing(1000)((x[:, 0], x[:, 1])),
    ],
    ids=range(6),
)
def test_a_preprocessing_layer_matches(make):
    model = model_of(make())
    check_on_cpu(model, model, *IDS)


def test_an_unknown_key_fails_the_call_where_it_has_no_index():
    model = model_of(layers.IntegerLookup(vocabulary=WORDS, num_oov_indices=0))
    ours = check_on_cpu(model, model, np.int64([WORDS[:3]]), np.int64([WORDS[3:6]]))
    with pytest.raises(nnhal.InvalidArgumentError, match="assertion"):
        ours(IDS[0])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["model.keras", "exported"])
def test_an_adapted_lookup_is_read_from_a_file(name, tmp_path):
    lookup = layers.IntegerLookup()
    lookup.adapt(np.int64(WORDS))
    model = model_of(lambda x: layers.Embedding(8, 2)(lookup(x)))
    model.save(tmp_path / name) if "." in name else model.export(tmp_path / name, verbose=False)
    check_on_cpu(tmp_path / name, model if "." in name else lambda x: {"output_0": model(x)}, *IDS)


def test_a_vocabulary_outside_a_keras_file_is_not_read(tmp_path):
    (tmp_path / "words.txt").write_text("12\n36\n")
    model_of(layers.IntegerLookup(vocabulary=[12, 36])).save(tmp_path / "m", zipped=False)
    config = tmp_path / "m" / "config.json"
    config.write_text(config.read_text().replace("[12, 36]", f'"{tmp_path / "words.txt"}"'))
    with pytest.raises(nnhal.UnsupportedError, match="a file outside the model"):
        nnhal.convert(tmp_path / "m")


@pytest.mark.parametrize("size", [1, 2, 1000])
def test_a_table_has_each_of_its_keys_and_no_other(size):
    keys = np.random.default_rng(0).permutation(3 * size)[:size].astype(np.int32)
    pairs = tf.lookup.KeyValueTensorInitializer(keys, keys.astype(np.float32) + 0.5)
    table = tf.lookup.StaticHashTable(pairs, -1.0)
    function = function_of(lambda x: (table[x], table.size()), None, dtype=tf.int32)
    every = np.arange(-1, 3 * size + 1, dtype=np.int32)
    check_on_cpu(function, function, every, every + 1)


def test_a_mutable_table_is_read_but_never_changed(tmp_path):
    module = tf.Module()
    module.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, [0.0, -1.0])
    module.table.insert(np.int64(WORDS), integers(7, 2, high=99, dtype=np.float32))
    module.find = function_of(lambda x: {"y": module.table.lookup(x)}, None, 3)
    tf.saved_model.save(module, tmp_path, module.find)
    for source in (module.find, tmp_path):
        check_on_cpu(source, module.find, *IDS)
    with pytest.raises(nnhal.UnsupportedError, match="a table can only be read"):
        nnhal.convert(function_of(lambda x: (module.table.remove(x), x)[1], 3))


def test_a_frozen_graph_needs_its_initializers():
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.int64, [2, 3])
        pairs = tf.lookup.KeyValueTensorInitializer(np.int64(WORDS), tf.range(7, dtype=tf.int64))
        y = v1.lookup.StaticVocabularyTable(pairs, 5).lookup(x)
        session.run(v1.tables_initializer())
        model = nnhal.convert(graph.as_graph_def(), outputs=[y.name])
        check_on_cpu(model, lambda given: session.run(y, {x: given}), *IDS)
    with pytest.raises(nnhal.UnsupportedError, match="does not hold the contents of this table"):
        nnhal.convert(v1.graph_util.extract_sub_graph(graph.as_graph_def(), [y.op.name]))


def test_integers_of_every_length_hash_as_their_text_does():
    def hashes(x):
        text, pairs = tf.as_string(x), tf.reshape(x, [-1, 2])
        return (
            tf.strings.to_hash_bucket_fast(text, 2**63 - 1),
            tf.strings.to_hash_bucket_strong(text, 2**63 - 1, [133, -137]),
            tf.sparse.to_dense(tf.sparse.cross_hashed([pairs, tf.as_string(pairs + 1)])),
        )

    powers = 10 ** np.arange(19)
    drawn = np.random.default_rng(0).integers(powers, 9 * powers)
    x = np.concatenate([powers, powers - 1, drawn, [2**63 - 1]])
    function = function_of(hashes, None)
    check_on_cpu(function, function, x, -x - 1)
