"""bfloat16 through the builder, the file, calls and drivers that do not know it."""

import ml_dtypes
import numpy as np
import pytest

import nnhal
from nnhal import ops
from nnhal.driver import BFLOAT16, OpenDevice, Traits, graph_of
from tests.hal.graphs import model_of, on

RANDOM = np.random.default_rng(0)
X = (RANDOM.standard_normal((3, 32)) * 1e6).astype(BFLOAT16)
WEIGHTS = RANDOM.standard_normal((8, 32)).astype(BFLOAT16)


def layer():
    def function(b, x):
        y = b.linear(x, b.constant(WEIGHTS))
        return b.div(y, b.sqrt(b.reduce_sum(b.mul(y, y), axes=[1], keep_dims=True)))

    return model_of(function, x=("bfloat16", ["n", 32]))


def assert_rounded_once(found):
    y = X.astype(np.float64) @ WEIGHTS.astype(np.float64).T
    expected = y / np.linalg.norm(y, axis=1, keepdims=True)
    assert found.dtype == BFLOAT16
    np.testing.assert_allclose(found.astype(np.float64), expected, rtol=2**-8, atol=1e-6)


@pytest.mark.parametrize("name", ["cpu", "isolated"])
def test_a_saved_model_runs(name, tmp_path):
    layer().save(tmp_path / "layer.nnhal")
    options = on("cpu", isolation="process") if name == "isolated" else on("cpu")
    compiled = nnhal.compile(nnhal.load(tmp_path / "layer.nnhal"), options=options)
    assert_rounded_once(compiled(X))
    assert_rounded_once(compiled(X.astype(float).tolist()))
    with pytest.raises(nnhal.InvalidArgumentError, match=r"expected bfloat16.*got float16"):
        compiled(X.view(np.float16))


def test_a_driver_that_does_not_know_the_type_never_sees_it(device):
    seen = []

    def support(self, device, settings, graph):
        seen.extend(value.dtype for node in graph.nodes for value in node.inputs + node.outputs)
        return [None] * len(graph.nodes)

    driver = device("old", traits=lambda *_: Traits("old"), support=support)
    assert_rounded_once(nnhal.compile(layer(), options=on("old", fallback=False))(X))
    assert len(driver.prepared) == 1 and len(driver.prepared[0].nodes) >= 5
    mixed = model_of(lambda b, x: b.exp(b.cast(x, dtype="float32")), x=("bfloat16", [2]))
    answers = OpenDevice("old").support(graph_of(mixed))
    assert answers == ["the driver does not know bfloat16", None]
    assert seen and BFLOAT16 not in seen


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_weights_reach_a_driver_as_they_are(device, dtype):
    def support(self, device, settings, graph):
        return ["float32 only" if isinstance(n.op, ops.Linear) else None for n in graph.nodes]

    driver = device("new", traits=lambda *_: Traits("new", bfloat16=True), support=support)
    model = model_of(lambda b, x: b.linear(x, WEIGHTS.astype(dtype)), x=(dtype, [32, 32]))
    found = nnhal.compile(model, options=on("new", fallback=False))(np.eye(32, dtype=dtype))
    np.testing.assert_array_equal(found, WEIGHTS.astype(dtype).T)
    (layer,) = (node for node in driver.prepared[0].nodes if not isinstance(node.op, ops.Cast))
    assert layer.inputs[1].dtype == dtype


def test_casts_round_once_to_the_nearest_even():
    bits = np.arange(0x7F80, dtype=np.uint16)
    low, high = (b.view(BFLOAT16).astype(np.float64) for b in (bits, bits + 1))
    middle = (low + np.minimum(high, 2.0**128)) / 2
    x = np.stack([np.nextafter(middle, 0), middle, np.nextafter(middle, np.inf)])
    expected = np.stack([bits, bits + bits % 2, bits + 1])
    model = model_of(lambda b, x: b.cast(x, dtype=ml_dtypes.bfloat16), x=("float64", [3, "n"]))
    compiled = nnhal.compile(model, options=on("cpu", fallback=False))
    np.testing.assert_array_equal(compiled(x).view(np.uint16), expected)
    np.testing.assert_array_equal(compiled(-x).view(np.uint16), expected | 0x8000)
    assert np.isnan(compiled(x * np.nan)).all()


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("source", ["int32", "int64", "float64"])
def test_a_wide_number_is_rounded_once(source, device):
    shift = 60 if source == "int64" else 30
    low, step = 2**shift, 2 ** (shift - 7)
    tie = low + step // 2
    x = np.array([tie - 1, tie, tie + 1, tie + step - 1, tie + step, -tie - 1, 0], source)
    model = model_of(lambda b, x: b.cast(x, dtype=BFLOAT16), x=(source, x.shape))
    found = nnhal.compile(model, options=on(device))(x).astype(np.float64)
    assert found.tolist() == [low, low, low + step, low + step, low + 2 * step, -low - step, 0]
