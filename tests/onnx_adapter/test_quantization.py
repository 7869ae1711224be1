"""Quantized operators, and whole models from ONNX Runtime's quantizer and optimiser."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

import nnhal
from tests.onnx_adapter.oracle import (
    OPTIONS,
    assert_close,
    assert_heavy_on_cpu,
    check,
    expected,
    integers,
    normal,
    parse,
    single,
)


def scale(value):
    return np.float32(value)


@pytest.mark.parametrize("stored", [[], [1, 2]])
@pytest.mark.parametrize("zero", [np.uint8(3), np.int8(-3)])
def test_halves_round_to_even_and_the_ends_saturate(zero, stored):
    x = np.float32([-1e9, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 1e9]) / 4
    check(*single("QuantizeLinear", [x, scale(0.25), zero], stored=stored))


@pytest.mark.parametrize("stored", [[], [1], [1, 2, 3]])
@pytest.mark.parametrize("depth", [64, 4097])
def test_integer_products_are_exact(depth, stored):
    x, w = np.full((2, depth), 255, np.uint8), np.full((depth, 3), 127, np.int8)
    x[1], w[:, 1] = integers(depth), integers(depth, dtype=np.int8)
    model, feed = single("MatMulInteger", [x, w, np.uint8(2), np.int8([0, 5, -4])], stored=stored)
    wanted = (x.astype(np.int32) - 2) @ (w - np.int32([0, 5, -4]))
    assert_close(nnhal.compile(model).run(feed)["y0"], wanted)


@pytest.mark.parametrize("stored", [[], [1, 3]])
@pytest.mark.parametrize("channels", [4, 512])
def test_integer_convolution_pads_with_the_zero_point(channels, stored):
    inputs = [
        integers(1, channels, 5, 6),
        integers(6, channels // 2, 3, 3),
        np.uint8(200),
        np.uint8(7),
    ]
    moves = {"pads": [1, 2, 0, 1], "strides": [2, 1], "dilations": [1, 2]}
    assert_heavy_on_cpu(check(*single("ConvInteger", inputs, stored=stored, group=2, **moves)))


@pytest.mark.parametrize("stored", [[], range(1, 9)])
def test_depthwise_per_channel_with_a_multiplier_and_an_empty_channel(stored):
    # With all 8 bits, ONNX Runtime's own kernel saturates on CPUs that lack VNNI.
    w = integers(6, 1, 3, 3, dtype=np.int8) // 2
    w[2] = 0
    inputs = [integers(1, 3, 6, 6), scale(0.02), np.uint8(100), w, np.float32(range(1, 7)) / 900]
    inputs += [np.zeros(6, np.int8), scale(0.05), np.uint8(120), np.int32(range(-300, 300, 100))]
    check(*single("QLinearConv", inputs, stored=stored, pads=[1] * 4, group=3), steps=1)


X, Y = (
    [integers(1, 2, 32, 32) ^ k, scale(s), np.uint8(z)]
    for k, s, z in ((0, 0.03, 90), (77, 0.05, 140))
)
OUT = [scale(0.04), np.uint8(110)]


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("QLinearAdd", X + Y + OUT, {}),
        ("QLinearMul", X + Y + OUT, {}),
        ("QLinearConcat", OUT + X + Y, {"axis": 1}),
        ("QLinearWhere", [X[0] > 99, *X, *Y, *OUT], {}),
        ("QLinearSigmoid", [*X, scale(1 / 256), np.uint8(0)], {}),
        ("QLinearLeakyRelu", X + OUT, {"alpha": 0.2}),
        ("QLinearSoftmax", [*X, scale(1 / 256), np.uint8(0)], {"axis": 1, "opset_": 13}),
        ("QLinearGlobalAveragePool", X + OUT, {"channels_last": 0}),
        ("QLinearGlobalAveragePool", X + OUT, {"channels_last": 1}),
        ("QLinearAveragePool", X + OUT, {"kernel_shape": [3, 3], "pads": [1] * 4}),
    ],
)
def test_microsoft_operators(operator, inputs, attributes):
    stored = [i for i, x in enumerate(inputs) if not x.ndim]
    model, feed = single(f"com.microsoft.{operator}", inputs, stored=stored, **attributes)
    for attribute in model.graph.node[0].attribute:
        attribute.name = attribute.name.rstrip("_")
    assert np.ptp(check(model, feed, steps=1).run(feed)["y0"]) > 0


def test_int4_can_be_dequantized_but_not_given_out():
    text = "g (float[2, 4] x) => (y) { v = DequantizeLinear<block_size=2>(w, s) y = Add(x, v) }"
    model = parse(text, s=normal(2, 2))
    model.graph.initializer.append(
        helper.make_tensor("w", TensorProto.INT4, [2, 4], range(-8, 8, 2))
    )
    check(model, {"x": normal(2, 4)})
    text = "g (float[2] x) => (y) { y = QuantizeLinear<output_dtype=22>(x, s) }"
    with pytest.raises(nnhal.UnsupportedError, match="'y' is not a tensor of a supported type"):
        nnhal.convert(parse(text, s=scale(1)))


@pytest.mark.parametrize(
    ("kind", "zero"),
    [
        *(("INT4", -2), ("UINT4", 5), ("INT2", 0), ("FLOAT4E2M1", 0)),
        *((f"FLOAT8{form}", 0) for form in ("E4M3FN", "E4M3FNUZ", "E5M2", "E5M2FNUZ")),
    ],
)
def test_activations_round_to_types_that_nnhal_lacks(kind, zero):
    text = "g (float[n] x) => (y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"
    model = parse(text, opset=25, s=scale(0.5))
    model.graph.initializer.append(helper.make_tensor("z", getattr(TensorProto, kind), [], [zero]))
    # These hold each number of the type, each tie, and what lies just beside them.
    ties = np.outer(np.arange(-32, 33) / 16, np.exp2(np.arange(-22, 18))).astype(np.float32).ravel()
    x = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    compiled = nnhal.compile(model, options=OPTIONS)
    (wanted,) = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_array_equal(compiled(x), wanted)
    assert {partition.device for partition in compiled.report.partitions} == {"cpu"}


@pytest.mark.parametrize(
    ("kind", "how"),
    [
        *(("FLOAT8E4M3FN", "saturate=0"), ("FLOAT8E5M2", "saturate=0")),
        *(("FLOAT8E8M0", f'round_mode="{mode}"') for mode in ("up", "down", "nearest")),
    ],
)
def test_casts_round_to_types_that_nnhal_lacks(kind, how):
    casts = f"q = Cast<to={getattr(TensorProto, kind)}, {how}>(x) y = Cast<to=1>(q)"
    model = parse(f"g (float[n] x) => (y) {{ {casts} }}", opset=25)
    ties = np.outer(np.arange(33) / 16, np.exp2(np.arange(-130, 127))).astype(np.float32).ravel()
    x = np.concatenate(
        [ties, np.nextafter(ties, np.inf), np.nextafter(ties, 0), [np.nan]], dtype="f"
    )
    (wanted,) = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_array_equal(nnhal.compile(model, options=OPTIONS)(x), wanted)


def test_quantized_layers_with_channels_last():
    inputs = [integers(2, 6, 5, 4), scale(0.02), np.uint8(100), integers(3, 4, 3, 2)]
    inputs += [scale(0.002), np.uint8(128), scale(0.05), np.uint8(120), np.int32([-300, 0, 500])]
    attributes = {"channels_last": 1, "pads": [1, 0, 1, 1], "stored": range(1, 9)}
    assert_heavy_on_cpu(check(*single("com.microsoft.QLinearConv", inputs, **attributes), steps=1))
    check(*single("com.microsoft.NhwcMaxPool", inputs[:1], kernel_shape=[3, 2], strides=[2, 1]))


@pytest.mark.parametrize("kind", [0, 1])
def test_weights_in_the_formats_of_bitsandbytes(kind):
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    model = parse("g (float[n, 21] x) => (y) { y = MatMul(x, w) }", w=normal(21, 9))
    MatMulBnb4Quantizer(model, kind, 16).process()
    assert model.graph.node[0].op_type == "MatMulBnb4"
    assert_heavy_on_cpu(check(model, {"x": normal(3, 21)}, tolerance=1e-6))


NETWORK = """g (float[n, 3, 16, 16] x) => (float[n, 5] y) {
    a = Conv<pads=[1, 1, 1, 1]>(x, w1, b1)
    r = Relu(a)
    p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(r)
    d = Conv<pads=[1, 1, 1, 1], group=8>(p, w2)
    s = Sigmoid(d)
    m = Mul(d, s)
    t = Add(m, p)
    c = Concat<axis=1>(t, p)
    v = AveragePool<kernel_shape=[4, 4], strides=[4, 4]>(c)
    f = Flatten(v)
    h = MatMul(f, w3)
    y = Gemm<transB=1>(h, w4, b4)
}"""


@pytest.fixture
def network(tmp_path):
    shapes = {
        "w1": (8, 3, 3, 3),
        "b1": (8,),
        "w2": (8, 1, 3, 3),
        "w3": (64, 12),
        "w4": (5, 12),
        "b4": (5,),
    }
    onnx.save(parse(NETWORK, **{k: normal(*v) / 4 for k, v in shapes.items()}), tmp_path / "f.onnx")
    return tmp_path / "f.onnx"


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"x": normal(16, 3, 16, 16)}])

    def get_next(self):
        return next(self.feeds, None)


def assert_like_onnx_runtime(path, feed, steps=0.5):
    """The mean error is at most twice that between ONNX Runtime's own kernels, plus `steps`."""
    compiled = nnhal.compile(path, options=OPTIONS)
    (wanted,), (fused,) = expected(path, feed), expected(path, feed, optimize=True)
    allowed = 2 * np.abs(fused - wanted).mean() + steps * np.ptp(wanted) / 255
    assert np.abs(compiled(**feed) - wanted).mean() <= allowed
    assert_heavy_on_cpu(compiled)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("form", "activations"), [("QDQ", "QInt8"), ("QDQ", "QUInt8"), ("QOperator", "QUInt8")]
)
def test_statically_quantized_models(network, form, activations, per_channel):
    path = network.with_name("q.onnx")
    quantization.quantize_static(
        network,
        path,
        Calibration(),
        quantization.QuantFormat[form],
        per_channel=per_channel,
        activation_type=quantization.QuantType[activations],
        # Without this, ONNX Runtime's own kernels saturate on CPUs that lack VNNI.
        reduce_range=True,
    )
    feed = {"x": normal(8, 3, 16, 16)}
    assert_like_onnx_runtime(path, feed)
    # At its highest level, the optimiser turns these to channels-last.
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(optimised := network.with_name("o.onnx"))
    onnxruntime.InferenceSession(path, options, disabled_optimizers=["NchwcTransformer"])
    assert_like_onnx_runtime(optimised, feed)


def test_dynamically_quantized_models(network):
    path = network.with_name("q.onnx")
    quantization.quantize_dynamic(network, path, weight_type=quantization.QuantType.QUInt8)
    assert_like_onnx_runtime(path, {"x": normal(8, 3, 16, 16)})


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize(
    ("product", "shape", "weights", "scales", "fused"),
    [
        ("MatMulInteger", (2, 5, 9), (9, 4), (4,), "DynamicLinear"),
        ("MatMulInteger", (9,), (9, 4), (), "DynamicLinear"),
        ("MatMulInteger", (2, 5, 9), (9, 4), (5, 1), "Linear"),
        ("ConvInteger<pads=[1, 1, 1, 1]>", (2, 3, 4, 4), (4, 3, 3, 3), (4, 1, 1), "DynamicConv"),
        ("ConvInteger<group=3>", (2, 3, 6, 6), (3, 1, 3, 3), (), "DynamicConv"),
        ("ConvInteger", (2, 3, 6, 6), (4, 3, 3, 3), (4,), "Conv"),
    ],
)
def test_a_dynamically_quantized_product_is_one_operator_if_its_scales_allow(
    product, shape, weights, scales, fused, constant
):
    scale = np.asarray(np.abs(normal(*scales)) + 0.1, np.float32)
    feed = {"x": normal(*shape) + 0.5} | ({} if constant else {"ws": scale})
    inputs = ", ".join(f"float{list(x.shape) or ''} {name}" for name, x in feed.items())
    text = f"""g ({inputs}) => (float[{", ".join("?" * len(shape))}] y) {{
        q, s, z = DynamicQuantizeLinear(x)
        sums = {product}(q, w, z, wz)
        real = Cast<to=1>(sums)
        both = Mul(ws, s)
        y = Mul(real, both)
    }}"""
    stored = np.random.default_rng(0).integers(0, 256, weights, np.uint8)
    model = parse(text, w=stored, wz=np.uint8(100), **({"ws": scale} if constant else {}))
    types = {op.type for op in check(model, feed).model.ops}
    assert (fused if constant else fused.removeprefix("Dynamic")) in types


@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("bidirectional", 2)])
def test_a_dynamically_quantized_lstm_rounds_its_activations(tmp_path, direction, count):
    text = f"""g (float[5, 2, 8] x) => (float[5, {count}, 2, 6] y) {{
        y = LSTM<hidden_size=6, direction="{direction}">(x, w, r, b)
    }}"""
    weights = {"w": normal(count, 24, 8) / 3, "r": normal(count, 24, 6) / 3, "b": normal(count, 48)}
    onnx.save(parse(text, **weights), tmp_path / "f.onnx")
    quantization.quantize_dynamic(tmp_path / "f.onnx", tmp_path / "q.onnx", reduce_range=True)
    assert onnx.load(tmp_path / "q.onnx").graph.node[0].op_type == "DynamicQuantizeLSTM"
    assert_heavy_on_cpu(check(tmp_path / "q.onnx", {"x": normal(5, 2, 8)}))


def test_float16_models(network):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = convert_float_to_float16(onnx.load(network), keep_io_types=True)
    assert_heavy_on_cpu(check(model, {"x": normal(2, 3, 16, 16)}, tolerance=4e-3))


def test_models_that_onnx_runtime_has_optimised(network):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(network.with_name("o.onnx"))
    onnxruntime.InferenceSession(network, options)
    model = onnx.load(options.optimized_model_filepath)
    assert any(node.domain for node in model.graph.node)
    check(model, {"x": normal(2, 3, 16, 16)})
