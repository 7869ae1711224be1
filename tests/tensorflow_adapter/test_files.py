"""SavedModels, frozen graphs and Keras 3's files."""

import shutil

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import nnhal
from tests.c_api.toolchain import run_in_c
from tests.tensorflow_adapter.comparing import (
    assert_matches,
    check_on_cpu,
    compiled,
    floats,
    randomized,
)

v1 = tf.compat.v1
X = floats(2, 3)


@pytest.fixture(scope="module")
def network():
    parts = [keras.layers.GRU(4), keras.layers.BatchNormalization(), keras.layers.Dense(2, "gelu")]
    return randomized(keras.Sequential([keras.Input((None, 3), name="steps"), *parts]))


@pytest.fixture(scope="module")
def saved(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    network.save(folder / "model.keras")
    network.save(folder / "model.h5")
    network.export(folder / "exported", verbose=False)
    (folder / "model.pb").write_bytes(branching_graph().as_graph_def().SerializeToString())
    return folder


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_keras_files_run_from_paths_and_bytes(network, saved, name):
    for source in (saved / name, (saved / name).read_bytes()):
        check_on_cpu(source, network, floats(1, 4, 3), floats(3, 2, 3))


def test_an_exported_keras_model_runs(network, saved):
    for source in (saved / "exported", saved / "exported" / "saved_model.pb"):
        model = check_on_cpu(
            source, lambda x: {"output_0": network(x)}, floats(1, 4, 3), floats(3, 2, 3)
        )
        assert "Gru" in {op.type for op in model.model.ops}


def test_signatures_keep_the_order_of_their_arguments(tmp_path):
    module = tf.Module()
    module.weight = tf.Variable(X[0])
    specs = [tf.TensorSpec([None, 3], name=f"x{i}") for i in range(11)]
    many = tf.function(lambda *xs: [x + i for i, x in enumerate(xs)], input_signature=specs)
    two = tf.function(lambda z, a: {"y": z * module.weight - a})
    two = two.get_concrete_function(*[tf.TensorSpec([None, 3])] * 2)
    tf.saved_model.save(module, tmp_path, {"many": many, "two": two})

    model = compiled(tmp_path, signature="many")
    assert [x.name for x in model.model.inputs] == [f"x{i}" for i in range(11)]
    assert_matches([*model(*[X * i for i in range(11)]).values()], [X * i + i for i in range(11)])
    assert_matches(compiled(tmp_path, signature="two")(X, X * 2), {"y": X * X[0] - X * 2})
    loaded = tf.saved_model.load(tmp_path)
    assert_matches(compiled(loaded, signature="two")(a=X * 2, z=X), {"y": X * X[0] - X * 2})
    for signature in (None, "other"):
        with pytest.raises(nnhal.InvalidArgumentError, match=r"\['many', 'two'\]"):
            nnhal.convert(tmp_path, signature=signature)


def test_a_saved_model_of_version_1_runs(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 3])
        parts = v1.fixed_size_partitioner(2)
        weight = v1.get_variable("w", [3, 4], partitioner=parts, use_resource=False)
        y = tf.matmul(x, weight) + v1.get_variable("b", [4], use_resource=True)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y})
        expected = session.run({"y": y}, {x: X})
    assert_matches(compiled(tmp_path / "model")(x=X), expected)


def branching_graph():
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x = v1.placeholder(tf.float32, [None, 3], "x")
            training = v1.placeholder_with_default(False, [], "training")
            y = tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: x * 2)
            y = tf.identity(y, "middle")

            def inner():
                return tf.cond(y[0, 1] > 0, lambda: y + 1, lambda: tf.constant(X))

            tf.identity(tf.cond(y[0, 0] > 0, inner, lambda: -y), "result")
    finally:
        v1.enable_control_flow_v2()
    return graph


def test_conditions_of_version_1_follow_the_data(saved):
    graph = branching_graph()
    for source in (saved / "model.pb", (saved / "model.pb").read_bytes(), graph.as_graph_def()):
        model = compiled(source)
        assert [x.name for x in model.model.inputs + model.model.outputs] == ["x:0", "result:0"]
        with v1.Session(graph=graph) as session:
            for x in np.float32([[[1, 2, 3]], [[1, -2, 3]], [[-1, 2, 3]]]):
                assert_matches(model(x), session.run("result:0", {"x:0": x}))


def test_a_frozen_graph_is_cut_where_asked(saved):
    path = saved / "model.pb"
    assert_matches(compiled(path, outputs=["middle"])(X), X * 2)
    assert_matches(compiled(path, inputs=["middle:0"])(-abs(X)), abs(X))
    with pytest.raises(nnhal.InvalidArgumentError, match="did you mean 'middle:0'"):
        nnhal.convert(path, outputs=["midle:0"])
    with pytest.raises(nnhal.InvalidArgumentError, match=r"also depend on \['x'\]"):
        nnhal.convert(path, inputs=["training"])
    assert "RandomBits" in {op.type for op in nnhal.convert(path, kwargs={"training": True}).ops}


def test_a_frozen_function_is_cut_despite_its_control_edges():
    weight = tf.Variable(X[0])
    inner = tf.function(lambda x: tf.nn.relu(tf.multiply(x, weight, "scaled")) + weight)
    concrete = tf.function(lambda x: inner(x)).get_concrete_function(tf.TensorSpec([None, 3]))
    graph = convert_variables_to_constants_v2(concrete).graph.as_graph_def()
    assert_matches(compiled(graph)(X), inner(X))
    (scaled,) = (node.name for node in graph.node if node.name.endswith("/scaled"))
    assert_matches(compiled(graph, inputs=[scaled])(X), np.maximum(X, 0) + X[0])


def test_unknown_operators_and_attributes_are_refused():
    with tf.Graph().as_default() as graph:
        v1.placeholder(tf.float32, [3], "x")
    message = graph.as_graph_def()
    message.node.add(name="custom", op="Warp", input=["x"])
    message.node.add(name="newer", op="Relu", input=["x"], attr={"slope": v1.AttrValue(f=2)})
    message.node[-1].attr["T"].type = tf.float32.as_datatype_enum
    with pytest.raises(nnhal.UnsupportedError) as caught:
        nnhal.convert(message)
    for words in ("Warp (custom)", "Relu (newer): the attribute slope"):
        assert words in str(caught.value)


@pytest.mark.parametrize("name", ["model.keras", "model.h5", "model.pb"])
def test_truncated_and_mislabelled_files_are_invalid(saved, name, tmp_path):
    data = (saved / name).read_bytes()
    for length in (3, 100, len(data) // 2 + 1):
        (tmp_path / name).write_bytes(data[:length])
        with pytest.raises(nnhal.InvalidModelError, match="damaged"):
            nnhal.convert(tmp_path / name)
    wrong = tmp_path / ("wrong.h5" if name == "model.pb" else "wrong.pb")
    wrong.write_bytes(data)
    with pytest.raises(nnhal.InvalidModelError, match=r"is named like .* but it looks like"):
        nnhal.convert(wrong)


@pytest.mark.parametrize("name", ["saved_model.pb", "variables.index", "variables.data*"])
def test_a_truncated_saved_model_is_invalid(saved, name, tmp_path):
    folder = shutil.copytree(saved / "exported", tmp_path / "model")
    (file,) = folder.rglob(name)
    file.write_bytes(file.read_bytes()[:70])
    with pytest.raises(nnhal.InvalidModelError, match="truncated"):
        nnhal.convert(folder)


def test_a_file_of_weights_alone_is_invalid(network, tmp_path):
    network.save_weights(tmp_path / "only.weights.h5")
    with pytest.raises(nnhal.InvalidModelError, match="only weights"):
        nnhal.convert(tmp_path / "only.weights.h5")


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_python_code_in_a_file_is_refused(suffix, tmp_path, capsys):
    layer = keras.layers.Lambda(lambda x: print("ran") or x, name="noisy")
    keras.Sequential([keras.Input((3,)), layer]).save(tmp_path / f"model{suffix}")
    capsys.readouterr()
    with pytest.raises(nnhal.UnsupportedError, match=r"Lambda \(noisy\): it holds Python code"):
        nnhal.convert(tmp_path / f"model{suffix}")
    assert "ran" not in capsys.readouterr().out


def test_a_class_of_ones_own_must_be_registered(tmp_path):
    class Doubling(keras.layers.Layer):
        def call(self, x):
            return x * 2

    keras.Sequential([keras.Input((3,)), Doubling()]).save(tmp_path / "model.keras")
    with pytest.raises(nnhal.UnsupportedError, match=r"Doubling .* not registered"):
        nnhal.convert(tmp_path / "model.keras")
    with keras.saving.custom_object_scope({"Doubling": Doubling}):
        assert_matches(compiled(tmp_path / "model.keras")(X), X * 2)


def test_the_public_frozen_graph_matches(models):
    path, cut = models / "kws_ds_cnn.pb", {"inputs": ["Mfcc:0"], "outputs": ["labels_softmax:0"]}
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(path.read_bytes()), name="")
        check_on_cpu(
            nnhal.convert(path, **cut),
            lambda x: session.run("labels_softmax:0", {"Mfcc:0": x}),
            *(floats(1, 49, 10, seed=seed) * 5 * seed for seed in (1, 2)),
        )


def test_the_public_frozen_graph_takes_sound_from_c(models, tmp_path):
    path, time = models / "kws_ds_cnn.pb", np.arange(16000, dtype=np.float32)[:, None] / 16000
    names = "decoded_sample_data:0", "decoded_sample_data:1"
    compiled(path, device="cpu").save(tmp_path / "model.nnhal")
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(path.read_bytes()), name="")
        # A chirp leaves most bands next to empty, where float32 would give other logarithms.
        for sound in (np.sin(4000 * time**2) / 2, floats(16000, 1) * time / 2):
            feed = dict(zip(names, (sound, np.int32(16000)), strict=True))
            outputs, report = run_in_c(tmp_path / "model.nnhal", feed, tmp_path)
            assert_matches([*outputs.values()], session.run(["labels_softmax:0"], feed))
    assert {part["device"] for part in report["partitions"]} == {"cpu"}


def test_the_public_saved_model_matches(models):
    path = models / "kws_saved_model"
    with tf.Graph().as_default(), v1.Session() as session:
        signature = v1.saved_model.load(session, ["serve"], str(path)).signature_def[
            "serving_default"
        ]
        fetches = {"dense": signature.outputs["dense"].name}
        check_on_cpu(
            path,
            lambda x: session.run(fetches, {signature.inputs["input_1"].name: x}),
            floats(1, 49, 10, 1),
            floats(3, 49, 10, 1) * 9,
        )


@pytest.mark.parametrize(
    ("name", "shape", "high"), [("resnet8", (32, 32, 3), 255), ("wakeword", (30, 1, 40), 1)]
)
def test_the_public_keras_2_files_match(models, name, shape, high, tmp_path):
    path = shutil.copyfile(models / f"{name}.h5", tmp_path / "mended.h5")
    with h5py.File(path, "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace('"groups": 1, ', "")
    truth = keras.saving.load_model(path, compile=False)
    calls = floats(1, *shape, low=0, high=high), floats(3, *shape, low=0, high=high / 4)
    check_on_cpu(models / f"{name}.h5", truth, *calls)


def test_a_file_on_which_hdf5_never_returns_is_invalid(tmp_path):
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file.attrs["model_config"] = "{}"
    content = bytearray((tmp_path / "model.h5").read_bytes())
    # A first object of number 0 and size 0 keeps the reader of the global heap in its place.
    heap = content.index(b"GCOL")
    content[heap + 16 : heap + 32] = bytes(16)
    with pytest.raises(nnhal.InvalidModelError, match="damaged"):
        nnhal.convert(bytes(content))
