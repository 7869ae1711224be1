"""`nnhal.quantize` for weights alone, against the float model and plain rounding."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal
from tests.hal.graphs import as_built, model_of, normal, on

W, SQUARE, X = normal(96, 64), normal(64, 64) / 8, normal(2, 5, 64)
TOKENS = np.array([[3, 95, -1, 0, 3]])
# The root mean square of the error, as a share of the result's.
ERRORS = {"int4": 0.1, "int8": 0.01}


def error(found, expected):
    found, expected = (np.asarray(x, np.float64) for x in (found, expected))
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def types(model):
    return [op.type for op in model.ops]


def stored_bytes(model, folder):
    model.save(folder / "model.nnhal")
    return (folder / "model.nnhal").stat().st_size


def table_of(matrix, weights):
    """The matrix as the quantized model has it."""
    model = model_of(lambda b, i: b.gather(matrix, i, axis=0), i=("int64", ["n"]))
    quantized = nnhal.quantize(model, weights=weights)
    assert types(quantized) == ["BlockGather"]
    return nnhal.compile(quantized, options=on("reference"))(np.arange(len(matrix)))


def in_loop(b, x):
    turned = b.transpose(b.constant(SQUARE), perm=(1, 0))

    def body(i, y):
        taken = b.cond(b.less(i, 1), lambda: [b.mat_mul(y, turned)], lambda: [b.neg(y)])
        return [b.add(i, 1), *taken]

    return b.while_loop(lambda i, y: b.less(i, 2), body, [b.constant(0), x])[1]


LAYERS = {
    "linear": lambda b, x: b.linear(x, W, normal(96)),
    "mixed": lambda b, x: b.mixed_linear(x, W.astype("bfloat16")),
    "right": lambda b, x: b.mat_mul(x, W.T[None, None].copy()),
    "left": lambda b, x: b.mat_mul(W, b.move_axis(x, -1, -2)),
    "prepared": lambda b, x: b.linear(x, b.mul(b.cast(W.astype("float16"), dtype="float32"), 3.0)),
    "experts": lambda b, x: b.mat_mul(x, normal(2, 64, 48)),
    "shared input": lambda b, x: b.mat_mul(b.reshape(x, shape=(10, 64)), normal(3, 64, 48)),
    "16 bits": lambda b, x: b.linear(b.cast(x, dtype="bfloat16"), W.astype("bfloat16")),
    "control flow": in_loop,
}


@pytest.mark.parametrize("weights", ERRORS)
@pytest.mark.parametrize("name", LAYERS)
def test_a_product_is_near_the_float_one_and_leaves_no_floats(name, weights, tmp_path):
    model = model_of(LAYERS[name], x=[*X.shape])
    before = stored_bytes(model, tmp_path), types(model)
    quantized = nnhal.quantize(model, weights=weights)
    assert (stored_bytes(model, tmp_path), types(model)) == before
    assert (quantized.inputs, quantized.outputs) == (model.inputs, model.outputs)
    assert "BlockLinear" in types(quantized) and stored_bytes(quantized, tmp_path) < 0.7 * before[0]
    found = nnhal.compile(nnhal.load(tmp_path / "model.nnhal"), options=on("cpu", fallback=True))(X)
    expected = nnhal.compile(model, options=on("reference"))(X)
    assert ERRORS[weights] / 3 < error(found, expected) < ERRORS[weights]


@pytest.mark.parametrize("copied", [False, True])
def test_a_tied_matrix_is_stored_once_in_8_bits(copied, tmp_path):
    table = normal(1000, 64)

    def network(b, tokens):
        rows = b.constant(table)
        x = b.gather(rows, tokens, axis=0)
        return b.mat_mul(x, table.T.copy()) if copied else b.linear(x, rows)

    model = model_of(network, tokens=("int64", TOKENS.shape))
    quantized = nnhal.quantize(model, weights="int4")
    assert 8.25 < 8 * stored_bytes(quantized, tmp_path) / table.size < 8.5
    assert [op.name for op in quantized.ops] == [op.name for op in model.ops]
    assert error(nnhal.compile(quantized)(TOKENS), table[TOKENS] @ table.T) < ERRORS["int8"]


def test_an_outlier_in_the_input_of_a_tied_layer_does_not_drown_the_rest():
    table, x, bias = W.copy(), X.copy(), normal(96)
    table[:, 0], x[..., 0] = 0, 100

    def network(b, x, i):
        return b.linear(x, table, bias), b.gather(table, i, axis=0)

    model = nnhal.quantize(model_of(network, x=[*X.shape], i=("int64", TOKENS.shape)))
    assert error(nnhal.compile(model)(x, TOKENS)[0], x @ table.T + bias) < ERRORS["int8"]


@pytest.mark.parametrize(("weights", "reach", "gain"), [("int4", -8, 0.96), ("int8", 127, 0.9)])
def test_scales_beat_plain_rounding(weights, reach, gain):
    blocks = normal(500, 32)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / reach
    plain = np.minimum(np.rint(blocks / scales), 7 if weights == "int4" else 127) * scales
    found = table_of(blocks, weights)
    assert error(found, blocks) < error(plain, blocks)
    # The search minimises this, in which large weights count more.
    counts = np.sqrt(1 + 6 * (blocks / scales / reach) ** 2)
    assert error(found * counts, blocks * counts) < gain * error(plain * counts, blocks * counts)


@settings(max_examples=25)
@given(st.integers(16, 40), st.integers(16, 100), st.integers(-30, 30), st.sampled_from([*ERRORS]))
def test_any_shape_and_magnitude_keeps_its_precision(rows, depth, exponent, weights):
    matrix = normal(rows, depth) * np.float32(10.0**exponent)
    matrix[0] = 0
    found = table_of(matrix, weights)
    assert not found[0].any() and error(found, matrix) < ERRORS[weights]


@pytest.mark.parametrize("special", [np.nan, -np.inf])
def test_what_is_no_weight_stays_as_it_is(special):
    mask = W.copy()
    mask[5, 7] = special

    def network(b, x, i):
        cosines = b.gather(np.cos(W), i, axis=0)
        return b.mul(x, cosines), b.gather(mask, i, axis=0), b.linear(x, W[:3])

    model = model_of(network, x=[*X.shape], i=("int64", TOKENS.shape))
    quantized = nnhal.quantize(model, weights="int4")
    np.testing.assert_equal(as_built(quantized, X, TOKENS), as_built(model, X, TOKENS))


def test_a_table_of_positions_keeps_8_bits():
    def network(b, i):
        return b.gather(normal(1000, 64), i, axis=0), b.gather(W, i, axis=0)

    model = nnhal.quantize(model_of(network, i=("int64", TOKENS.shape)), weights="int4")
    words, positions = as_built(model, TOKENS)
    assert error(positions, W[TOKENS]) < ERRORS["int8"] < error(words, normal(1000, 64)[TOKENS])


def test_wrong_arguments_are_explained():
    with pytest.raises(nnhal.InvalidArgumentError, match="'int4' or 'int8', not 4"):
        nnhal.quantize(model_of(LAYERS["linear"], x=[*X.shape]), weights=4)
    with pytest.raises(nnhal.InvalidArgumentError, match=r"nnhal\.convert"):
        nnhal.quantize("model.onnx")
