"""The executor's own kernels and its work on shapes, against the operators' definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import nnhal
from nnhal.graph.types import DTYPES, FLOATS, NUMBERS
from tests.hal.graphs import as_built, model_of, on

ODD = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, np.nan, np.inf, -np.inf]


def few_values(dtype):
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return st.sampled_from([0, 1, 2, limits.min, limits.max, limits.max - 1])
    return st.sampled_from(ODD) if dtype.kind == "f" else st.booleans()


def tensors(least_rank):
    shapes = array_shapes(min_dims=least_rank, max_dims=3, min_side=0, max_side=6)
    return st.sampled_from(DTYPES).flatmap(lambda t: arrays(t, shapes, elements=few_values(t)))


def compare(network, *inputs):
    model = model_of(network, **{f"x{i}": (x.dtype, x.shape) for i, x in enumerate(inputs)})
    found = nnhal.compile(model, options=on("cpu")).run({f"x{i}": x for i, x in enumerate(inputs)})
    described = [
        [(y.dtype, y.shape, y.tobytes()) for y in side]
        for side in (found.values(), as_built(model, *inputs))
    ]
    assert described[0] == described[1]


@given(tensors(0))
def test_non_zero(x):
    compare(lambda b, x: b.non_zero(x, count=b.new_symbol()), x)


@given(tensors(1), st.booleans())
def test_unique(x, ordered):
    compare(lambda b, x: b.unique(x, sorted=ordered, count=b.new_symbol()), x)


@given(st.sampled_from(NUMBERS), st.sampled_from(NUMBERS), st.integers(0, 3), st.booleans())
def test_bit_cast_keeps_every_byte(source, target, rows, constant):
    data = np.random.default_rng(rows).integers(0, 256, (rows, 64), np.uint8)
    # Signalling and negative NaNs, and subnormal numbers.
    data[:, :24] = np.uint64([0x7FF0_7C01_7F80_0001, 2**64 - 1, 1]).view(np.uint8)

    def network(b, x):
        return b.bit_cast(b.constant(data.view(source)) if constant else x, dtype=target)

    model = model_of(network, x=(source, ["n", 64 // source.itemsize]))
    found = nnhal.compile(model, options=on("cpu"))(data.view(source))
    assert (found.dtype, found.shape) == (target, (rows, 64 // target.itemsize))
    assert found.tobytes() == data.tobytes()


def test_bit_cast_reads_a_float16_result_after_its_rounding():
    def network(b, x):
        thirds = (b.div(y, 3) for y in (x, b.constant(np.float16([1, 2]))))
        return b.add(*(b.bit_cast(y, dtype="uint16") for y in thirds))

    x = np.float16([1, 2])
    found = nnhal.compile(model_of(network, x=("float16", [2])), options=on("cpu"))(x)
    assert found.tolist() == (2 * (x / 3).view(np.uint16)).tolist()


def test_bit_cast_refuses_rows_that_hold_no_whole_elements():
    model = model_of(lambda b, x: b.bit_cast(x, dtype="float32"), x=("uint8", ["n"]))
    with pytest.raises(nnhal.InvalidArgumentError, match="whole elements"):
        nnhal.compile(model, options=on("cpu"))(np.zeros(6, np.uint8))


@given(st.integers(0, 2**32), st.integers(0, 300), st.sampled_from(FLOATS), st.integers(-1, 40))
def test_non_max_suppression(seed, count, dtype, limit):
    dice = np.random.default_rng(seed)
    boxes, scores = dice.integers(0, 12, (count, 4)).astype(dtype), dice.integers(0, 9, count) / 8
    for array in (boxes, scores) if count else ():
        array.put(dice.integers(array.size, size=3), dice.choice(ODD, 3))
    thresholds = (np.array(dice.choice([-1, 0, 0.25, 0.5]), dtype) for _ in range(2))
    inputs = (boxes, scores.astype(dtype), np.array(limit), *thresholds)
    compare(lambda b, *inputs: b.non_max_suppression(*inputs, count=b.new_symbol()), *inputs)


def test_a_quantized_tensor_is_zero_at_its_zero_point():
    b = nnhal.Builder()
    x = b.input("x", "int8", [4], nnhal.Quantization((0.5,), (3,)))
    b.output("y", b.non_zero(x, count=b.new_symbol()))
    found = nnhal.compile(b.build(), options=on("cpu"))(np.int8([0, 3, 4, 3]))
    assert found.tolist() == [[0], [2]]


def test_functions_of_sizes_are_rounded_once():
    """T5 truncates such logarithms to choose a bucket."""

    def network(b, x):
        return b.log(b.cast(b.add(b.iota(count=x.shape[0]), 1), dtype="float32"))

    compiled = nnhal.compile(model_of(network, x=["n"]), options=on("cpu"))
    expected = np.log(np.arange(1, 5001, dtype=float)).astype("f")
    np.testing.assert_array_equal(compiled(np.zeros(5000, "f")), expected)


@pytest.mark.parametrize("rounds", [0, 1, 2, 5])
def test_a_loop_may_swap_tensors_of_different_sizes(rounds):
    def network(b, x, y, limit):
        start = [b.constant(0), x, y]
        return b.while_loop(
            lambda i, *_: b.less(i, limit), lambda i, p, q: [b.add(i, 1), q, p], start
        )

    model = model_of(network, x=["m"], y=["n"], limit=("int64", []))
    pair = [np.float32([1, 2]), np.float32([3, 4, 5])]
    _, *found = nnhal.compile(model, options=on("cpu"))(*pair, rounds)
    assert [x.tolist() for x in found] == [x.tolist() for x in pair[:: (-1) ** rounds]]


def test_sizes_beyond_64_bits_are_exact_on_the_way():
    def network(b, x):
        n = x.shape[0]
        return b.shape_tensor(
            [(n * (2**62 + 1) * 3) // 2**62, nnhal.adapter.minimum(n + 2**63 - 1, n * n)]
        )

    compiled = nnhal.compile(model_of(network, x=["n"]), options=on("cpu"))
    assert compiled(np.zeros(1000, "f")).tolist() == [3000, 10**6]
