import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nnhal
from tests.hal.graphs import as_built, model_of, normal


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda b, x: b.add(x, normal(4)), r"Add \(layer\): the shapes \[2, 3\] and \[4\]"),
        (lambda b, x: b.add(x, np.int32(1)), "element types"),
        (lambda b, x: b.softmax(x, axis=2), "axis 2 is out of range"),
        (lambda b, x: b.reshape(x, shape=[4, -1]), "cannot reshape"),
        (lambda b, x: b.pad(x, before=[0, 0], after=[0, 0], mode="mirror"), "expected one of"),
        (lambda b, x: b.add(b.cast(x, dtype="uint8"), 256), "256 does not fit uint8"),
        (lambda b, x: b.exp(b.cast(x, dtype="int32")), "must be one of float16"),
        (lambda b, x: b.exp("x"), "cannot be a str"),
        (lambda b, x: b.exp(nnhal.Builder().input("x", "float32", [1])), "outside its graph"),
        (lambda b, x: b.input("x", "float32", [1]), "a name of its own"),
        (lambda b, x: b.iota(count=nnhal.Symbol("free")), "nothing gives a value to"),
        (lambda b, x: b.quantize(x, "int8", nnhal.Quantization([0.0], [0])), "positive"),
    ],
)
def test_a_malformed_model_is_refused_as_it_is_built(function, message):
    def network(b, x):
        with b.source("layer"):
            return function(b, x)

    with pytest.raises(nnhal.InvalidModelError, match=message):
        model_of(network, x=[2, 3])


def test_an_unknown_element_type_is_unsupported():
    with pytest.raises(nnhal.UnsupportedError, match="complex64"):
        nnhal.Builder().input("x", "complex64", [1])


def test_a_constant_is_a_snapshot():
    weights = normal(3)
    model = model_of(lambda b, x: b.add(x, weights), x=[3])
    weights[:] = 0
    np.testing.assert_array_equal(as_built(model, np.zeros(3, "float32"))[0], normal(3))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_reinterpreting_keeps_every_stored_integer(dtype):
    def network(b, x):
        quantized = b.reinterpret(x, nnhal.Quantization([0.37], [11]))
        assert b.reinterpret(quantized, None) is x
        return quantized, b.reinterpret(b.quantize(quantized, dtype, quantized.quantization), None)

    x = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)
    for result in as_built(model_of(network, x=(dtype, x.shape)), x):
        np.testing.assert_array_equal(result, x)


def test_generated_files_match_the_operator_definitions():
    script = Path(__file__).parents[2] / "tools" / "generate.py"
    result = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_an_array_serves_as_a_state_its_update_and_an_output():
    b = nnhal.Builder()
    first = b.state("first", np.float32([1, 2]))
    b.update(first, np.float32([3, 4]))
    b.output("state", first)
    b.output("constant", np.int32([5]))
    compiled = nnhal.compile(b.build())
    calls = [[output.tolist() for output in compiled()] for _ in range(2)]
    assert calls == [[[1, 2], [5]], [[3, 4], [5]]]


def test_a_tuple_of_results_is_refused_as_an_output():
    b = nnhal.Builder()
    results = b.apply(nnhal.ops.Exp(), b.input("x", "float32", [2]))
    with pytest.raises(nnhal.InvalidModelError, match="output 'y' cannot be a tuple"):
        b.output("y", results)
