"""Operators that ONNX Runtime runs in the default domain, where ONNX does not define them."""

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.onnx_adapter.oracle import check, normal, parse, single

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
