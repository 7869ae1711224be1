"""Files that Keras 2 wrote, against the outputs that it gave. See keras2/generate.py."""

import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import tensorflow as tf

import nnhal
from tests.tensorflow_adapter.comparing import assert_matches, compiled, floats, operator_types


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    target = tmp_path_factory.mktemp("keras2")
    with zipfile.ZipFile(Path(__file__).parent / "keras2" / "models.zip") as archive:
        archive.extractall(target)
    return target


def run(folder, name):
    model = compiled(folder / name, device="cpu")
    inputs, outputs = (
        list(np.load(folder / f"{Path(name).stem}.{role}.npz").values())
        for role in ("inputs", "outputs")
    )
    assert all(np.abs(y[0] - y[1]).max() > 1e-3 for y in outputs)
    assert_matches(tf.nest.flatten(model(*inputs)), outputs)
    return model


@pytest.mark.parametrize(
    "name", ["sequential.h5", "local.h5", "nested.h5", "operations.h5", "recurrent.h5"]
)
def test_files_match_keras_2(folder, name):
    run(folder, name)


def test_the_loops_of_a_saved_model_become_recurrent_operators(folder):
    assert operator_types(run(folder, "cells")) & {"Lstm", "Gru", "While"} == {"Lstm", "Gru"}


def write_chain(path, *layers):
    """A file with no weights, whose `(class, config)` layers follow each other."""
    described = [("InputLayer", {"batch_input_shape": [None, 3], "dtype": "float32"}), *layers]
    config = {
        "layers": [
            {
                "class_name": kind,
                "name": f"layer{i}",
                "config": {"name": f"layer{i}", **settings},
                "inbound_nodes": [[[f"layer{i - 1}", 0, 0, {}]]] if i else [],
            }
            for i, (kind, settings) in enumerate(described)
        ],
        "input_layers": [["layer0", 0, 0]],
        "output_layers": [[f"layer{len(layers)}", 0, 0]],
    }
    with h5py.File(path, "w") as file:
        file.attrs["keras_version"] = "2.4.0"
        file.attrs["model_config"] = json.dumps({"class_name": "Functional", "config": config})
        file.create_group("model_weights")
    return path


def test_a_layer_that_holds_a_node_runs(tmp_path):
    node = {
        "name": "sub",
        "op": "Sub",
        "input": ["sub/x", "y"],
        "attr": {"T": {"type": "DT_FLOAT"}},
    }
    layer = "TensorFlowOpLayer", {"node_def": node, "constants": {"0": [1, 2, 3]}}
    model, x = compiled(write_chain(tmp_path / "model.h5", layer)), floats(2, 3)
    assert_matches(model(x), np.float32([1, 2, 3]) - x)


def test_all_unsupported_layers_are_listed_at_once(tmp_path):
    path = write_chain(
        tmp_path / "model.h5",
        ("Lambda", {"function": ["", None, None], "function_type": "lambda"}),
        ("TFOpLambda", {"function": "print"}),
        ("Mine", {}),
        ("LSTM", {"units": 2, "time_major": True}),
        ("Activation", {"activation": "mine"}),
    )
    with pytest.raises(nnhal.UnsupportedError) as caught:
        nnhal.convert(path)
    for words in ("Python code", "tf.print", "Mine (layer3)", "time_major=True", "'mine'"):
        assert words in str(caught.value)


def test_missing_weights_are_invalid(tmp_path):
    with pytest.raises(nnhal.InvalidModelError, match="'layer1' needs weights"):
        nnhal.convert(write_chain(tmp_path / "model.h5", ("Dense", {"units": 2})))
