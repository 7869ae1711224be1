"""`nnhal verify --against source`, for each format."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

from nnhal.cli.main import main
from nnhal_onnx import registry, resolution
from tests.onnx_adapter.oracle import normal, parse


@pytest.fixture
def verify(capsys):
    def run(path, *more, status=0):
        line = ["verify", str(path), "--against", "source", "--device", "cpu", "--json", *more]
        capsys.readouterr()
        assert main(line) == status
        out, err = capsys.readouterr()
        if status == 2:
            return err
        result = json.loads(out)
        assert (result["devices"], result["constant_outputs"]) == (["cpu"], [])
        return result

    return run


def test_a_wrong_conversion_shows_only_against_the_source(verify, tmp_path, monkeypatch):
    text = "g (float[4, 3] x) => (z, a) { a = MatMul(x, w) z = Sin(a) }"
    onnx.save(parse(text, w=normal(3, 5)), path := tmp_path / "m.onnx")
    assert verify(path)["against"].startswith("ONNX Runtime 1.")
    wrong = replace(registry.find("", "Sin", 21), function=lambda b, x: b.mul(b.sin(x), 1.01))
    monkeypatch.setitem(vars(resolution.resolve("", "Sin", 21)), "lowering", wrong)
    result = verify(path, status=1)
    assert result["agrees_with_reference"] and result["first_divergence"] is None
    assert [x["error"] > 1e-3 for x in result["outputs"].values()] == [True, False]
    assert verify(path, "--against", "reference")["against"] == "reference"


def test_a_file_that_its_own_runtime_refuses(verify, tmp_path):
    text = "g (float[3] x) => (y) { y = com.microsoft.BiasAdd(x, x, x) }"
    onnx.save(parse(text), tmp_path / "m.onnx")
    assert "its own runtime cannot run" in verify(tmp_path / "m.onnx", status=2)


@pytest.mark.slow
def test_pytorch(verify, tmp_path):
    import torch

    class Module(torch.nn.Module):
        def forward(self, pair, power, *, gain):
            return {"z": pair[0] ** power - pair[1], "a": pair[1] * gain}

    x, y, gain = torch.rand(3, 4).clone().unbind()
    program = torch.export.export(Module(), ([x.clone(), y.clone()], 2), {"gain": gain.clone()})
    torch.export.save(program, tmp_path / "m.pt2")
    assert verify(tmp_path / "m.pt2")["against"].startswith("PyTorch")


@pytest.mark.slow
def test_the_formats_of_tensorflow(verify, tmp_path):
    import keras
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    z, a = keras.Input([3], name="z"), keras.Input([4], name="a")
    model = keras.Model([z, a], [keras.layers.Dense(5)(z), keras.layers.Dense(2, "tanh")(a)])
    model.save(tmp_path / "m.keras")
    model.export(tmp_path / "saved", verbose=False)
    function = tf.function(lambda z, a: model([z, a])).get_concrete_function(
        np.ones((2, 3), "f"), np.ones((2, 4), "f")
    )
    frozen = convert_variables_to_constants_v2(function)
    (tmp_path / "m.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    for name, converter in {
        "signed.tflite": tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "saved")),
        "plain.tflite": tf.lite.TFLiteConverter.from_concrete_functions([frozen]),
    }.items():
        (tmp_path / name).write_bytes(converter.convert())
    runtimes = {"m.keras": "Keras", "saved": "TensorFlow", "m.pb": "TensorFlow"}
    for name, runtime in (runtimes | {"signed.tflite": "LiteRT", "plain.tflite": "LiteRT"}).items():
        assert verify(tmp_path / name)["against"].startswith(runtime)
