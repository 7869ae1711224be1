import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

import nnhal
from tests.distributions import assert_alike
from tests.onnx_adapter.oracle import OPTIONS, expected, parse, single

X = np.linspace(0.1, 0.5, 20_000, dtype=np.float32).reshape(100, 200)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("RandomUniform", [], {"shape": [200, 100], "low": -1.0, "high": 4.0}),
        ("RandomNormal", [], {"shape": [20_001], "mean": 2.0, "dtype": TensorProto.DOUBLE}),
        ("RandomUniformLike", [X], {"seed": 3.0}),
        ("RandomNormalLike", [X], {"scale": 0.5}),
        ("Bernoulli", [X], {"dtype": TensorProto.INT32}),
        ("Multinomial", [np.float32([[0, 2, -np.inf, 1], [9, 9, 8, 0]])], {"sample_size": 9000}),
        ("Dropout", [X, np.float32(0.3), np.True_], {}),
        ("Dropout", [X, None, np.True_], {"seed": 1}),
    ],
)
def test_distributions_are_onnx_runtimes(operator, inputs, attributes):
    model, feed = single(operator, inputs, **attributes)
    compiled = nnhal.compile(model, options=OPTIONS)
    first, second = (compiled.run(feed)["y0"] for _ in range(2))
    # ONNX Runtime's Bernoulli gives 1 with the probability 1 - p.
    peer = ReferenceEvaluator(model).run(None, feed) if operator == "Bernoulli" else None
    assert_alike(first, (peer or expected(model, feed))[0])
    assert (first != second).any()


def test_dropout_follows_its_flag_and_gives_its_mask():
    compiled = nnhal.compile(single("Dropout", [X, np.float32(0.75), np.True_], outputs=2)[0])
    y, mask = compiled(X, 0.75, True)
    np.testing.assert_array_equal(y, 4 * X * mask)
    y, mask = compiled(X, 0.75, False)
    assert mask.all() and (y == X).all()


def test_each_round_of_a_loop_draws_anew():
    text = """
    g (int64 count) => (float[N, 3] y) {
        y = Loop(count, "") <body = body (int64 i, bool on) => (bool still, float[3] row) {
            still = Identity(on)
            row = RandomNormal<shape = [3], seed = 1.0>()
        }>
    }"""
    assert len(np.unique(nnhal.compile(parse(text), options=OPTIONS)(5))) == 15
