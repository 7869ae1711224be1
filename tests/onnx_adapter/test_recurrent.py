"""LSTM, GRU and RNN, against ONNX Runtime."""

import numpy as np
import pytest

import nnhal
from tests.onnx_adapter.oracle import (
    OPTIONS,
    assert_close,
    assert_heavy_on_cpu,
    check,
    expected,
    normal,
    single,
    types_in,
)

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def layer(operator, direction, lengths=None, peepholes=False, **attributes):
    ways, rows = 1 + (direction == "bidirectional"), 6 * GATES[operator]
    states = [normal(ways, 3, 6, seed=i) for i in range(1 + (operator == "LSTM"))]
    weights = [normal(ways, rows, 4), normal(ways, rows, 6) / 3, normal(ways, 2 * rows)]
    inputs = [normal(5, 3, 4), *weights, lengths, *states, *[normal(ways, 18)] * peepholes]
    attributes |= {"direction": direction, "hidden_size": 6}
    return single(
        operator, inputs, outputs=1 + len(states), stored=[1, 2, 3], symbolic=True, **attributes
    )


@pytest.mark.parametrize("lengths", [None, np.int32([5, 2, 0])], ids=["whole", "padded"])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("operator", GATES)
def test_a_layer_runs_on_cpu(operator, direction, lengths):
    model, feed = layer(operator, direction, lengths)
    compiled, wanted = nnhal.compile(model, options=OPTIONS), expected(model, feed)
    if operator == "RNN" and lengths is not None:
        # ONNX Runtime 1.25 leaves an empty sequence's state unwritten. Later ones write zeros.
        wanted[1][:, lengths == 0] = 0
    for actual, right in zip(compiled.run(feed).values(), wanted, strict=True):
        assert_close(actual, right)
    assert_heavy_on_cpu(compiled)
    assert ("While" in types_in(compiled)) == (operator == "RNN")


@pytest.mark.parametrize("lengths", [None, np.int32([4, 5, 1])], ids=["whole", "padded"])
@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("LSTM", {"peepholes": True}),
        ("LSTM", {"clip": 0.7}),
        ("LSTM", {"input_forget": 1}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Tanh", "LeakyRelu", "Sigmoid", "Softsign", "Relu"],
                "activation_alpha": [0.3, 0.1],
                "activation_beta": [0.4],
            },
        ),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.7}),
        ("GRU", {"activations": ["Sigmoid", "Relu"] * 2}),
        ("RNN", {"activations": ["Relu", "Sigmoid"], "clip": 0.9}),
    ],
)
def test_attributes_are_honoured(operator, attributes, lengths):
    check(*layer(operator, "bidirectional", lengths, **attributes))
