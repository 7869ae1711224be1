"""Opsets before 7, and operators that files have in the default domain though ONNX does not."""

import numpy as np
import onnx
import onnxruntime
import pytest

import nnhal
from nnhal_onnx.resolution import HINTS, resolve
from tests.onnx_adapter.oracle import OPTIONS, assert_close, check, expected, normal, parse, single

IMAGE = normal(2, 3, 5, 6)


@pytest.mark.parametrize(
    ("operator", "others", "options"),
    [
        ("LayerNormalization", [normal(5, 6), normal(5, 6)], {"axis": 2, "outputs": 3}),
        ("SimplifiedLayerNormalization", [normal(6)], {"epsilon": 0.1, "outputs": 2}),
        ("ThresholdedRelu", [], {"alpha": 0.3}),
        ("MeanVarianceNormalization", [], {}),
        ("MeanVarianceNormalization", [], {"across_channels": 1}),
        ("MeanVarianceNormalization", [], {"across_channels": 1, "normalize_variance": 0}),
        ("Affine", [], {"alpha": 2.0, "beta": 0.5}),
        ("Scale", [], {"scale": 3.0}),
        ("ScaledTanh", [], {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", [], {"alpha": 2.0, "beta": 0.5}),
        ("ImageScaler", [], {"scale": 2.0, "bias": [1.0, 2.0, 3.0]}),
        ("Crop", [], {"border": [1, 2, 3, 0]}),
        ("Crop", [], {"border": [1, 2, 0, 0], "scale": [2, 3]}),
        ("DynamicSlice", [np.int64([1, -4]), np.int64([3, 9]), np.int64([1, 3])], {}),
        ("MemcpyToHost", [], {}),
    ],
)
def test_operators_outside_their_opset(operator, others, options):
    check(*single(operator, [IMAGE, *others], opset=8, **options))


def test_a_layer_norm_that_the_optimiser_wrote_in_an_old_opset(tmp_path):
    text = """g (float[n, 6] x) => (float[n, 6] y) {
        mean = ReduceMean<axes=[-1]>(x)
        centred = Sub(x, mean)
        squares = Pow(centred, two)
        variance = ReduceMean<axes=[-1]>(squares)
        safe = Add(variance, epsilon)
        deviation = Sqrt(safe)
        scores = Div(centred, deviation)
        scaled = Mul(scores, scale)
        y = Add(scaled, bias)
    }"""
    numbers = {"two": np.float32(2), "epsilon": np.float32(0.1)}
    model = parse(text, opset=13, scale=normal(6), bias=normal(6, seed=1), **numbers)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    fused = onnx.load(tmp_path / "fused.onnx")
    assert [node.op_type for node in fused.graph.node] == ["LayerNormalization"]
    check(fused, {"x": normal(4, 6)})


def run(operator, inputs, **options):
    model, feed = single(operator, inputs, **options)
    return [*nnhal.compile(model, options=OPTIONS).run(feed).values()]


def test_each_attribute_of_the_old_opsets_is_understood():
    schemas = [s for s in onnx.defs.get_all_schemas_with_history() if not s.domain]
    old = [s for s in schemas if s.since_version < 7 and not s.name.startswith("Random")]
    assert len(old) > 120
    for schema in old:
        lowering = resolve("", schema.name, schema.since_version).lowering
        assert schema.attributes.keys() - HINTS <= lowering.attributes, schema.name


BIAS, ROWS, FLAGS = normal(3), normal(3, 5), IMAGE > 0
STATISTICS = [BIAS, BIAS + 1, BIAS / 2, np.abs(BIAS)]
WINDOW = {"kernel_shape": [3, 2], "pads": [1] * 4}
RECURRENT = [normal(4, 2, 3), normal(1, 8, 3), normal(1, 8, 2)]


@pytest.mark.parametrize(
    ("operator", "opset", "inputs", "attributes", "new_inputs", "new_attributes"),
    [
        ("Add", 6, [IMAGE, BIAS], {"broadcast": 1, "axis": 1}, [IMAGE, BIAS[:, None, None]], {}),
        ("Div", 1, [IMAGE, ROWS], {"broadcast": 1, "axis": 1}, [IMAGE, ROWS[..., None]], {}),
        ("Sub", 1, [IMAGE, normal(6)], {"broadcast": 1, "consumed_inputs": [0, 0]}, None, {}),
        ("Mul", 6, [IMAGE, normal(1, 1)], {"broadcast": 1, "axis": 3}, None, {}),
        ("Less", 1, [ROWS, BIAS], {"broadcast": 1, "axis": 0}, [ROWS, BIAS[:, None]], {}),
        ("Xor", 1, [FLAGS, FLAGS[0]], {"broadcast": 1}, None, {}),
        ("PRelu", 6, [normal(2, 3, 3), BIAS], {}, [normal(2, 3, 3), BIAS[:, None]], {}),
        ("Gemm", 6, [ROWS, ROWS, BIAS], {"broadcast": 1, "transB": 1}, None, {"transB": 1}),
        ("BatchNormalization", 6, [IMAGE, *STATISTICS], {"is_test": 1}, None, {}),
        ("BatchNormalization", 1, [IMAGE, *STATISTICS], {"consumed_inputs": [0] * 5}, None, {}),
        ("Dropout", 6, [IMAGE], {"is_test": 1, "ratio": 0.3}, None, {}),
        ("Selu", 1, [IMAGE], {}, None, {"alpha": 1.6732, "gamma": 1.0507}),
        ("Cast", 1, [IMAGE * 9], {"to": "INT32"}, None, {"to": onnx.TensorProto.INT32}),
        ("Concat", 1, [IMAGE, IMAGE], {}, None, {"axis": 1}),
        ("Reshape", 1, [IMAGE], {"shape": [0, -1]}, [IMAGE, np.int64([2, 90])], {}),
        ("Clip", 1, [IMAGE], {"min": 0.5}, [IMAGE, np.float32(0.5)], {}),
        ("Pad", 1, [ROWS], {"paddings": [1, 0, 2, 3]}, [ROWS, np.int64([1, 0, 2, 3])], {}),
        ("Tile", 1, [ROWS, np.float32(2), np.float32(1)], {}, [ROWS, np.int64([1, 2])], {}),
        ("GlobalLpPool", 1, [IMAGE], {"p": 3.0}, None, {"p": 3}),
        ("AveragePool", 1, [IMAGE], WINDOW, None, WINDOW),
        ("LSTM", 1, RECURRENT, {"hidden_size": 2, "output_sequence": 1}, None, {"hidden_size": 2}),
    ],
)
def test_an_old_form_equals_the_new_in_onnx_runtime(
    operator, opset, inputs, attributes, new_inputs, new_attributes
):
    (wanted,) = expected(*single(operator, new_inputs or inputs, opset=13, **new_attributes))
    stored = range(1, len(inputs))
    (found,) = run(operator, inputs, opset=opset, stored=stored, **attributes)
    assert_close(found, wanted, 1e-6)


def test_old_forms_that_became_other_operators():
    (larger,) = run("Upsample", [IMAGE], opset=6, height_scale=2.0, width_scale=3.0)
    assert_close(larger, IMAGE.repeat(2, 2).repeat(3, 3), 0)
    parts = run("Split", [ROWS, np.float32([1, 4])], opset=1, outputs=2, stored=[1], axis=1)
    assert [part.tolist() for part in parts] == [ROWS[:, :1].tolist(), ROWS[:, 1:].tolist()]
    attributes = {"input_as_shape": 1, "extra_shape": [4], "value": 2.0}
    (filled,) = run("ConstantFill", [np.int64([2, 3])], opset=6, **attributes)
    assert_close(filled, np.full((2, 3, 4), 2, np.float32), 0)


def test_an_old_batch_norm_in_training_mode_is_refused():
    with pytest.raises(nnhal.UnsupportedError, match="evaluation mode"):
        run("BatchNormalization", [IMAGE, *STATISTICS], opset=6, is_test=0)


def test_a_file_from_before_there_were_opsets(tmp_path):
    model, feed = single("Concat", [IMAGE, IMAGE])
    onnx.save(onnx.ModelProto(ir_version=2, graph=model.graph), tmp_path / "m.onnx")
    assert_close(nnhal.compile(tmp_path / "m.onnx")(**feed), np.hstack([IMAGE, IMAGE]), 0)
