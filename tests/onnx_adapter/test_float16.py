"""A float16 node is rounded once, at its outputs, however many operators spell it."""

import numpy as np
import pytest

import nnhal
from tests.onnx_adapter.oracle import OPTIONS, expected, normal, single

LARGE = np.float16([[60000, -50000, 40000, 300]])
ROWS = np.float16(np.abs(normal(3, 16)) * 100 + 100)
ONES = np.ones(4, np.float16)


def half(*shape, scale=1.0, seed=0):
    return np.float16(normal(*shape, seed=seed) * scale)


CASES = [
    ("Gemm", [ROWS, ROWS.T], {"alpha": 0.01}),
    ("Gemm", [ROWS, ROWS.T], {"alpha": 1e-8}),
    ("Gemm", [LARGE[:, :1], np.float16([[3, 4]]), np.float16([-40000, -50000])], {"beta": 4.0}),
    ("com.microsoft.FusedMatMul", [ROWS, ROWS], {"alpha": 0.01, "transB": 1}),
    (
        "com.microsoft.FusedGemm",
        [-ROWS, ROWS.T],
        {"activation": "LeakyRelu", "activation_alpha": 0.01},
    ),
    ("Einsum", [ROWS, ROWS, half(3, 2, scale=1e-3)], {"equation": "ik,jk,jl->il"}),
    ("Mean", [LARGE, LARGE, LARGE], {}),
    ("Sum", [LARGE, LARGE, -LARGE], {}),
    ("ReduceL2", [ROWS * 10], {"axes": [1], "opset": 13}),
    ("ReduceSumSquare", [half(2, 4096, scale=2e-4)], {"axes": [1], "opset": 13}),
    ("ReduceLogSumExp", [ROWS], {"axes": [1], "opset": 13}),
    ("LpNormalization", [ROWS * 10], {}),
    ("MeanVarianceNormalization", [ROWS * 10], {"axes": [1]}),
    ("Pow", [np.float16([60000, 3, 1e-4]), np.float32(0.9003)], {"stored": [1]}),
    ("ThresholdedRelu", [np.float16([0.3, 0.2, 1])], {"alpha": 0.3}),
    ("Softsign", [half(40)], {}),
    ("Selu", [half(40)], {}),
    ("Mish", [half(40, scale=4)], {}),
    ("com.microsoft.QuickGelu", [half(40)], {"alpha": 1.702}),
    ("com.microsoft.SkipLayerNormalization", [LARGE[None], LARGE[None], ONES, ONES], {}),
    ("com.microsoft.SkipSimplifiedLayerNormalization", [LARGE[None], LARGE[None], ONES], {}),
    ("LayerNormalization", [half(3, 4), half(3, 4, seed=1), half(3, 4, seed=2)], {}),
    (
        "BatchNormalization",
        [half(8, 4, scale=400), ONES, ONES, ONES, ONES],
        {"training_mode": 1, "outputs": 3},
    ),
    (
        "Resize",
        [np.float16([[60000, 60000, 61000, 60000]]).T, None, np.float32([2.5, 1])],
        {"mode": "cubic", "stored": [2]},
    ),
    (
        "RNN",
        [half(5, 2, 3), half(1, 4, 3), half(1, 4, 4), half(1, 8)],
        {"hidden_size": 4, "outputs": 2},
    ),
    (
        "SoftmaxCrossEntropyLoss",
        [half(512, 4, scale=300), np.arange(512) % 4, ONES],
        {"reduction": "mean"},
    ),
    (
        "Attention",
        [half(1, 1, 2, 8, scale=300), half(1, 1, 3, 8, scale=300), half(1, 1, 3, 8)],
        {"softcap": 1e6, "opset": 23},
    ),
]


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize(("operator", "inputs", "options"), CASES, ids=[c[0] for c in CASES])
def test_a_node_gives_its_float32_result_rounded(operator, inputs, options, device):
    wide = [np.float32(x) if getattr(x, "dtype", None) == np.float16 else x for x in inputs]
    wanted = expected(*single(operator, wide, **options))
    model, feed = single(operator, inputs, **options)
    compiled = nnhal.compile(model, options=nnhal.Options(devices=[device]))
    for found, exact in zip(compiled.run(feed).values(), wanted, strict=True):
        assert found.dtype == np.float16 and np.isfinite(found).all() and found.any()
        # Half a step of rounding, and a little for float32's own.
        np.testing.assert_array_less(
            np.abs(found - exact), 0.55 * np.spacing(np.abs(found)).astype(np.float32)
        )
    assert device in {part.device.partition(":")[0] for part in compiled.report.partitions}


@pytest.mark.parametrize(
    ("operator", "inputs", "options"),
    [
        ("Gemm", [half(3, 4), half(4, 5), half(5)], {}),
        ("Conv", [half(1, 2, 5, 5), half(3, 2, 3, 3), half(3)], {}),
        ("LayerNormalization", [half(3, 4), half(4)], {}),
        ("Attention", [half(1, 2, 3, 4)] * 3 + [half(3, 3), None, None, [2]], {"opset": 24}),
        ("Max", [half(4), half(4, seed=1), half(4, seed=2)], {}),
    ],
)
def test_a_node_that_rounds_once_anyway_stays_in_float16(operator, inputs, options):
    model, _ = single(operator, inputs, stored=range(1, len(inputs)), **options)
    assert "Cast" not in {op.type for op in nnhal.compile(model, options=OPTIONS).model.ops}
