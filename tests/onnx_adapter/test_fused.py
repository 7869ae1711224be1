"""The fused operators of ONNX Runtime's optimiser, against it."""

import numpy as np
import onnx
import pytest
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
    types_in,
)


@pytest.mark.parametrize(
    ("operator", "shapes", "attributes"),
    [
        ("BiasGelu", [(2, 3, 4), (4,)], {}),
        ("FastGelu", [(2, 3, 4), (4,)], {}),
        ("FusedMatMul", [(3, 2, 4), (2, 5, 4)], {"transBatchA": 1, "transB": 1, "alpha": 0.5}),
        (
            "FusedGemm",
            [(4, 3), (4, 5), (1, 5)],
            {"transA": 1, "activation": "LeakyRelu", "activation_alpha": 0.2},
        ),
        (
            "FusedGemm",
            [(4, 3), (3, 5)],
            {"activation": "Selu", "activation_alpha": 1.5, "activation_gamma": 2.0},
        ),
        ("FusedGemm", [(4, 3), (3, 5)], {"activation": "Elu", "activation_alpha": 0.5}),
        ("FusedGemm", [(4, 3), (3, 5)], {"activation": "Softplus"}),
        ("FusedGemm", [(4, 3), (3, 5)], {"activation": "Softsign"}),
        ("FusedGemm", [(4, 3), (3, 5)], {"activation": "ThresholdedRelu", "activation_alpha": 0.5}),
        ("TransposeMatMul", [(2, 3, 4), (2, 5, 4)], {"transB": 1, "alpha": 0.5}),
        ("SkipLayerNormalization", [(2, 3, 4), (1, 3, 4), (4,), (4,), (4,)], {}),
        ("SkipSimplifiedLayerNormalization", [(2, 3, 4), (2, 3, 4), (4,)], {"epsilon": 0.1}),
    ],
)
def test_fused_operators(operator, shapes, attributes):
    inputs = [normal(*shape, seed=i) for i, shape in enumerate(shapes)]
    check(*single(f"com.microsoft.{operator}", inputs, **attributes))


MASK = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])


@pytest.mark.parametrize("mask", [None, MASK.sum(1, np.int32), MASK, MASK[:, None].repeat(5, 1)])
@pytest.mark.parametrize(
    "attributes", [{}, {"unidirectional": 1, "scale": 0.3}, {"qkv_hidden_sizes": [6, 6, 12]}]
)
@pytest.mark.parametrize("extra", [[], [None, normal(1, 2, 5, 5)]])
def test_attention(mask, attributes, extra):
    inputs = [normal(2, 5, 8), normal(8, 24) / 2, normal(24), mask, *extra]
    check(*single("com.microsoft.Attention", inputs, stored=[1, 2], num_heads=2, **attributes))


@pytest.mark.parametrize("positions", [None, MASK + 2])
@pytest.mark.parametrize("segments", [None, MASK])
def test_embedding(segments, positions):
    tables = [normal(9, 4), normal(7, 4), None if segments is None else normal(2, 4)]
    inputs = [
        MASK * np.arange(5, dtype=np.int32),
        segments,
        *tables,
        normal(4),
        normal(4, seed=1),
        MASK,
        positions,
    ]
    check(*single("com.microsoft.EmbedLayerNormalization", inputs, outputs=3))


ENCODER = """g (int32[n, t] tokens, int32[n, t] segments, int32[n, t] mask) => (float[n, t, 8] y) {
    x, lengths = com.microsoft.EmbedLayerNormalization(
        tokens, segments, words, places, kinds, gain, shift, mask)
    y = com.microsoft.Attention<num_heads=2>(x, w, b, lengths)
}"""


@pytest.mark.parametrize(("per_channel", "kind"), [(False, "QUInt8"), (True, "QInt8")])
def test_a_fused_encoder_after_quantize_dynamic(tmp_path, per_channel, kind):
    shapes = {"words": (9, 8), "places": (7, 8), "kinds": (2, 8), "gain": (8,), "b": (24,)}
    weights = {name: normal(*shape) for name, shape in shapes.items()}
    model = parse(ENCODER, shift=normal(8, seed=1), w=normal(8, 24) / 3, **weights)
    quantization.quantize_dynamic(
        model,
        path := tmp_path / "q.onnx",
        per_channel=per_channel,
        # Without this, ONNX Runtime's own kernels saturate on CPUs that lack VNNI.
        reduce_range=True,
        weight_type=quantization.QuantType[kind],
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
    written = {node.op_type for node in onnx.load(path).graph.node}
    assert {"QAttention", "QEmbedLayerNormalization"} <= written
    tokens = MASK * np.arange(4, 9, dtype=np.int32)
    compiled = check(path, {"tokens": tokens, "segments": tokens % 2, "mask": MASK})
    assert "DynamicLinear" in types_in(compiled)
    assert_heavy_on_cpu(compiled)


@pytest.mark.parametrize("past", [None, normal(2, 2, 2, 3, 4)])
def test_quantized_attention_with_fixed_scales(past):
    stored = [integers(8, 24), normal(24), np.float32(0.01), np.float32(0.004)]
    inputs = [integers(2, 5, 8), *stored, None, np.uint8(120), np.uint8(130), past]
    attributes = {"num_heads": 2, "unidirectional": 1, "outputs": 1 + (past is not None)}
    model, feed = single("com.microsoft.QAttention", inputs, stored=range(1, 8), **attributes)
    assert_heavy_on_cpu(check(model, feed))


def test_a_quantized_embedding_without_segments_or_mask():
    tables = [integers(9, 4), integers(7, 4), None, integers(4), integers(4) // 2]
    scales, zeros = (
        [None if x is None else k for x in tables] for k in (np.float32(0.02), np.uint8(99))
    )
    inputs = [MASK * 7, None, *tables, None, *scales, *zeros]
    check(*single("com.microsoft.QEmbedLayerNormalization", inputs, outputs=2, stored=range(2, 18)))


# ONNX Runtime has these only for GPUs, so it runs what they were fused from.
IMAGE, CHANNELS = normal(2, 4, 5, 6), [normal(6, seed=seed) for seed in range(3)]
NORMALIZED = """first = Transpose<perm=[0, 3, 1, 2]>(total)
    normalized = GroupNormalization<num_groups=3, epsilon=0.1>(first, x1, x2)
    last = Transpose<perm=[0, 2, 3, 1]>(normalized)"""


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "unfused"),
    [
        (
            "GroupNorm",
            [IMAGE, *CHANNELS[:2]],
            {"groups": 3, "epsilon": 0.1, "activation": 1},
            f"total = Identity(x0) {NORMALIZED} gate = Sigmoid(last) y = Mul(last, gate)",
        ),
        (
            "GroupNorm",
            [normal(2, 6, 4, 5), *CHANNELS[:2]],
            {"groups": 2, "activation": 0, "channels_last": 0},
            "y = GroupNormalization<num_groups=2>(x0, x1, x2)",
        ),
        (
            "SkipGroupNorm",
            [IMAGE, *CHANNELS[:2], normal(2, 6), CHANNELS[2]],
            {"groups": 3, "epsilon": 0.1, "activation": 0},
            "axes = Constant<value_ints=[1, 2]>() skip = Unsqueeze(x3, axes) "
            f"total = Sum(x0, skip, x4) {NORMALIZED} y = Identity(last)",
        ),
        (
            "NhwcConv",
            [IMAGE, normal(4, 3, 2, 3), normal(4)],
            {"group": 2, "pads": [1, 0, 2, 1]},
            "x = Transpose<perm=[0, 3, 1, 2]>(x0) w = Transpose<perm=[0, 3, 1, 2]>(x1) "
            "z = Conv<group=2, pads=[1, 0, 2, 1]>(x, w, x2) y = Transpose<perm=[0, 2, 3, 1]>(z)",
        ),
        (
            "BiasSplitGelu",
            [IMAGE[0], CHANNELS[0]],
            {},
            "x = Add(x0, x1) p, q = Split<axis=-1, num_outputs=2>(x) g = Gelu(q) y = Mul(p, g)",
        ),
        ("BiasAdd", [IMAGE[0], CHANNELS[0], IMAGE[1]], {}, "y = Sum(x0, x1, x2)"),
        (
            "GemmFastGelu",
            [IMAGE[0], normal(6, 3), normal(3)],
            {},
            "z = MatMul(x0, x1) y = com.microsoft.FastGelu(z, x2)",
        ),
    ],
)
def test_operators_that_are_fused_for_gpus(operator, inputs, attributes, unfused):
    model, feed = single(f"com.microsoft.{operator}", inputs, **attributes)
    declared = ", ".join(f"float{list(x.shape)} {name}" for name, x in feed.items())
    (wanted,) = expected(parse(f"g ({declared}) => (y) {{ {unfused} }}"), feed)
    assert_close(nnhal.compile(model, options=OPTIONS)(**feed), wanted)


@pytest.mark.slow
@pytest.mark.parametrize("bidirectional", [0, 1])
def test_relative_position_bias_is_that_of_t5(bidirectional):
    import torch
    from transformers.models.t5.modeling_t5 import T5Attention

    table, places = normal(32, 3), torch.arange(150)
    buckets = T5Attention._relative_position_bucket(places - places[:, None], bool(bidirectional))
    inputs = [table.T.reshape(32, 3), np.int64(150), np.int64(150)]
    attributes = {"max_distance": 128, "is_bidirectional": bidirectional}
    model, feed = single("com.microsoft.RelativePositionBias", inputs, stored=[0], **attributes)
    assert_close(nnhal.compile(model, options=OPTIONS)(**feed), table.T[None, :, buckets], 0)


def test_weights_for_one_processor_are_refused_with_the_way_out():
    model, _ = single("com.microsoft.nchwc.Conv", [normal(1, 16, 3, 3), normal(16, 16, 1, 1)])
    with pytest.raises(nnhal.UnsupportedError, match=r"one processor.*ORT_ENABLE_EXTENDED"):
        nnhal.convert(model)
