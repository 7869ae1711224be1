"""Float16 operators that run in float32 keep it between them."""

import numpy as np
import pytest

import nnhal
from tests.hal.graphs import model_of, on

X = np.float16([[300, -400, 0, 120], [3e-4, 1e-5, -2e-4, 0]])
WIDE = X.astype(np.float64)
NORMALIZED = WIDE / np.linalg.norm(WIDE, axis=1, keepdims=True)


def run(function, x=X, shape=None, **options):
    model = model_of(function, x=(x.dtype.name, list(shape or x.shape)))
    compiled = nnhal.compile(model, options=on("cpu", **options))
    assert {partition.device for partition in compiled.report.partitions} == {"cpu"}
    return compiled(x)


def norm(b, x, between=lambda b, x: x):
    return b.sqrt(b.reduce_sum(between(b, b.mul(x, x)), axes=[1], keep_dims=True))


def assert_rounded_once(found, expected):
    np.testing.assert_array_equal(found, np.asarray(expected).astype(np.float16), strict=True)


BETWEEN = {
    "nothing": lambda b, x: x,
    "transposes": lambda b, x: b.reshape(b.slice_axis(b.unsqueeze(x, 0), 2, step=-1), shape=[2, 4]),
    "concat": lambda b, x: b.concat(x, b.constant(np.zeros((2, 1), np.float16)), axis=1),
    "gather": lambda b, x: b.gather(x, b.constant(np.int32([3, 1, 0, 2])), axis=1),
    "select": lambda b, x: b.select(b.less(x, 0), 1, x),
    "pad": lambda b, x: b.pad_axis(x, 1, 1, 2),
}


@pytest.mark.parametrize("between", BETWEEN)
@pytest.mark.parametrize("constant", [False, True])
def test_a_spelled_out_norm_neither_overflows_nor_underflows(between, constant):
    def normalized(b, x):
        return b.div(x, norm(b, b.constant(X) if constant else x, BETWEEN[between]))

    assert_rounded_once(run(normalized), NORMALIZED)


def test_a_cached_placement_keeps_float32_too(tmp_path):
    for _ in ("miss", "hit"):
        found = run(lambda b, x: b.div(x, norm(b, x)), cache_dir=tmp_path)
        assert_rounded_once(found, NORMALIZED)


def test_folded_constants_beyond_float16_stay_finite_and_apart():
    def scaled(b, x):
        squares = [b.mul(b.constant(np.float16(n)), n) for n in (300, 400)]
        return [*(b.div(x, square) for square in squares), b.div(b.maximum(x, squares[0]), 100)]

    expected = [WIDE / 300**2, WIDE / 400**2, np.full(X.shape, 900)]
    for found, wanted in zip(run(scaled), expected, strict=True):
        assert_rounded_once(found, wanted)


def test_arithmetic_on_sizes_keeps_float32():
    def over_area(b, x):
        places = b.cast(b.iota(count=x.shape[0]), dtype="float16")
        return b.div(x, b.add(b.mul(places, places), 1))

    x = np.full(400, 1000, np.float16)
    assert_rounded_once(run(over_area, x, ["n"]), 1000 / (np.arange(400) ** 2 + 1))


@pytest.mark.parametrize("constant", [False, True])
def test_a_cast_to_float16_rounds(constant):
    x = np.float32([1 + 2**-12, 7e4, 3])

    def through_half(b, given):
        half = b.cast(b.mul(b.constant(x) if constant else given, 2), dtype="float16")
        return b.add(b.cast(b.sub(half, 2), dtype="float32"), given)

    np.testing.assert_array_equal(run(through_half, x), np.float32([0, np.inf, 4]) + x)


def test_an_output_is_rounded_while_its_readers_get_float32():
    def both(b, x):
        square = b.mul(x, x)
        return (
            square,
            b.sqrt(square),
            b.cast(square, dtype="float32"),
            b.cast(square, dtype="int32"),
        )

    square, root, wide, whole = run(both)
    with np.errstate(over="ignore"):
        assert_rounded_once(square, WIDE**2)
    assert_rounded_once(root, abs(WIDE))
    np.testing.assert_array_equal(wide, (WIDE**2).astype(np.float32), strict=True)
    np.testing.assert_array_equal(whole, (WIDE**2).astype(np.int32), strict=True)


def test_a_chain_rounds_once_and_copies_its_result_in_float16(device):
    driver = device(
        takes=lambda n: n.op.moves_data or n.op.name == "Cast" or n.inputs[0].dtype == "float32"
    )
    model = model_of(
        lambda b, x: b.transpose(b.div(x, norm(b, x)), perm=[1, 0]), x=("float16", [2, 4])
    )
    assert_rounded_once(nnhal.compile(model, options=on("picky"))(X), NORMALIZED.T)
    nodes = driver.prepared[-1].nodes
    assert [n.op.name for n in nodes if n.output.dtype == "float16"] == ["Cast", "Transpose"]
