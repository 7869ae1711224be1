"""The fused operators of ONNX Runtime's optimiser, against it."""

import numpy as np
import pytest

from tests.onnx_adapter.oracle import check, normal, single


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
