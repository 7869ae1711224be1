import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal
from nnhal.adapter import bounds, ceil_mode_padding, floor_divide, maximum, minimum, same_padding
from nnhal.graph.dims import evaluate
from tests.hal.graphs import model_of, normal, on

A, B = nnhal.Symbol("a", 1, 50), nnhal.Symbol("b")
FUNCTIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (minimum, min),
    (maximum, max),
]
TREES = st.recursive(
    st.sampled_from(["a", "b"]) | st.integers(-6, 6),
    lambda inner: (
        st.tuples(st.sampled_from(FUNCTIONS), inner, inner)
        | st.tuples(
            st.sampled_from([(floor_divide, operator.floordiv), (operator.mod, operator.mod)]),
            inner,
            st.sampled_from([-3, 2, 3, 4, "a"]),
        )
    ),
)


def compute(tree, side, leaves):
    if isinstance(tree, tuple):
        return tree[0][side](*(compute(child, side, leaves) for child in tree[1:]))
    return leaves.get(tree, tree)


@settings(max_examples=400)
@given(TREES, st.integers(1, 50), st.integers(0, 50))
def test_a_simplified_expression_keeps_its_value_and_lies_within_its_bounds(tree, a, b):
    symbolic = compute(tree, 0, {"a": A, "b": B})
    expected = compute(tree, 1, {"a": a, "b": b})
    assert evaluate(symbolic, {"a": a, "b": b}) == expected
    assert bounds(symbolic)[0] <= expected <= bounds(symbolic)[1]


def test_equal_expressions_have_one_form():
    assert (A * (B + 1) * 64) // (A * B + A) == 64
    assert ((B + 1) // 2 + 1) // 2 == (B + 3) // 4
    assert str(2 * A + B - 1) == "2*a + b - 1"


INDEX = st.none() | st.integers(-7, 7) | st.sampled_from([2**63 - 1, -(2**63)])


@given(INDEX, INDEX, st.sampled_from([-3, -1, 1, 2]))
def test_slicing_a_symbolic_axis_follows_python(start, stop, step):
    model = model_of(lambda b, x: b.neg(b.slice_axis(x, 0, start, stop, step)), x=["n"])
    compiled = nnhal.compile(model, options=on("reference"))
    for size in range(7):
        np.testing.assert_array_equal(compiled(normal(size)), -normal(size)[start:stop:step])


def test_padding_for_same_and_ceil_mode():
    assert same_padding([6, 7], [3, 3], [2, 2], [1, 1]) == ((0, 1), (1, 1))
    # On 6 a fourth window is kept; on 3 a third one would start in the padding.
    assert ceil_mode_padding([6, 3], [3, 2], [2, 2], [1, 1], [1, 1], [1, 1]) == (2, 0)


def test_shape_arithmetic_on_tensors_stays_symbolic():
    def flatten(b, x):
        shape = b.shape_tensor(x.shape)
        rest = b.reduce_prod(b.narrow(shape, 0, 1, 2), axes=[0], keep_dims=True)
        return b.reshape(x, shape=b.dims(b.concat(b.narrow(shape, 0, 0, 1), rest, axis=0)))

    model = model_of(flatten, x=["n", "m", 3])
    assert model.outputs[0].shape == ("n", "3*m")
    assert [op.type for op in model.ops] == ["Reshape"]


def test_bounds_and_shared_symbols_are_enforced():
    model = model_of(lambda b, x, y: b.concat(x, y, axis=0), x=[A], y=[2 * A + 1])
    compiled = nnhal.compile(model)
    assert compiled(normal(2), normal(5)).shape == (7,)
    with pytest.raises(nnhal.InvalidArgumentError, match=r"'y'.*a=2.*\[6\]"):
        compiled(normal(2), normal(6))
    with pytest.raises(nnhal.InvalidArgumentError, match="a must be at most 50, but is 51"):
        compiled(normal(51), normal(103))


def test_what_symbols_left_open_is_checked_at_the_call():
    compiled = nnhal.compile(model_of(lambda b, x, y: b.add(x, y), x=["n"], y=["m"]))
    np.testing.assert_array_equal(compiled(normal(1), normal(4)), normal(1) + normal(4))
    with pytest.raises(nnhal.InvalidArgumentError, match="add_0 cannot take m=4, n=3"):
        compiled(normal(3), normal(4))


def test_what_depends_on_shapes_alone_is_folded_for_each_shape():
    def positions(b, x):
        return b.add(x, b.mul(b.cast(b.iota(count=x.shape[0]), dtype="float32"), 2))

    compiled = nnhal.compile(model_of(positions, x=["n"]), options=on("cpu"))
    for size in (3, 0, 5, 3):
        expected = normal(size) + 2 * np.arange(size, dtype=np.float32)
        np.testing.assert_array_equal(compiled(normal(size)), expected)
    assert [(p.device, p.ops) for p in compiled.report.partitions] == [("cpu", ["add_0"])]
    assert compiled.report.folded == ["iota_0", "cast_0", "mul_0"]


def test_prepared_shapes_are_reused_and_bounded_in_number(device):
    driver = device()
    compiled = nnhal.compile(model_of(lambda b, x: b.exp(x), x=["n"]), options=on("picky"))
    compiled.prepare({"x": (7,)})
    assert [graph.inputs[0].shape for graph in driver.prepared] == [(7,)]
    compiled(normal(7))
    assert len(driver.prepared) == 1
    for size in range(200):
        compiled(normal(size))
    assert len(driver.prepared) - len(driver.released) == 32
    compiled.close()
    assert len(driver.released) == len(driver.prepared)
