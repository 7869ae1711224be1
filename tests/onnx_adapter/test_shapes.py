"""Symbolic sizes, run-time shapes and axes, and what changes between opsets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import nnhal
from tests.onnx_adapter.oracle import check, normal, parse, single, types_in


def test_sloppy_sizes_are_taken_as_any_size():
    model = parse(
        "g (float[batch, side, side] x, float[?, ?] y, float[a, b] z) => (float[batch] p, q, r)"
        "{ p = Neg(x) q = Neg(y) r = Neg(z) }"
    )
    _, y, z = (info.type.tensor_type.shape.dim for info in model.graph.input)
    y[0].dim_value, z[0].dim_param, z[1].dim_param = -1, "past + 1", "?"
    compiled = nnhal.compile(model)
    shapes = [tensor.shape for tensor in compiled.model.inputs]
    assert shapes == [("batch", "side", "side_2"), ("y_0", "y_1"), ("past + 1", "z_1")]
    assert [r.shape for r in compiled(normal(1, 2, 3), normal(4, 5), normal(6, 7))] == [
        (1, 2, 3),
        (4, 5),
        (6, 7),
    ]


def test_examples_give_ranks_and_tell_apart_sizes_of_one_name():
    model = parse("g (float[n] x, float[n] y, float[] z) => (p) { p = Concat<axis=0>(x, y, z) }")
    with pytest.raises(nnhal.UnsupportedError, match="no rank for the input 'z'"):
        nnhal.convert(model)
    compiled = nnhal.compile(model, (normal(1), normal(2), normal(3)))
    assert compiled(normal(4), normal(2), normal(1)).shape == (7,)
    with pytest.raises(nnhal.InvalidArgumentError):
        nnhal.compile(model, (normal(2), normal(2), normal(3)))(normal(4), normal(2), normal(1))


def test_outputs_keep_their_order_and_may_repeat_or_be_inputs():
    model = parse("g (float[2] x) => (z, a, x, z) { a = Abs(x) z = Neg(a) }")
    model.graph.node.reverse()
    x = normal(2)
    np.testing.assert_array_equal(nnhal.compile(model)(x), [-abs(x), abs(x), x, -abs(x)])


def test_shape_arithmetic_stays_symbolic():
    model = parse(
        """g (float[batch, length, 12] x) => (y) {
            leading = Shape<end=2>(x)
            shape = Concat<axis=0>(leading, heads)
            y = Reshape(x, shape)
        }""",
        heads=np.int64([-1, 4]),
    )
    compiled = check(model, {"x": normal(2, 5, 12)})
    assert compiled.model.outputs[0].shape == ("batch", "length", 3, 4)
    assert types_in(compiled) == {"Reshape"}


def test_a_shape_from_the_data_may_hold_0_and_minus_1():
    model, feed = single("Reshape", [normal(2, 3, 4), np.int64([0, 0, 0])], symbolic=True)
    compiled = check(
        model, *(feed | {"x1": np.int64(s)} for s in ([0, -1, 2], [6, 1, 4], [-1, 0, 1]))
    )
    with pytest.raises(nnhal.InvalidArgumentError):
        compiled.run(feed | {"x1": np.int64([5, -1, 1])})


ENDS = st.one_of(st.integers(-7, 7), st.sampled_from([-(2**63) + 1, 2**62]))


@given(ENDS, ENDS, st.sampled_from([-3, -1, 1, 2]), st.integers(-2, 1), st.integers(1, 5))
def test_slices(start, end, step, axis, first_stored):
    inputs = [normal(4, 5), *np.int64([[start], [end], [axis], [step]])]
    check(*single("Slice", inputs, stored=range(first_stored, 5), symbolic=True))


@given(st.lists(st.integers(0, 3), min_size=1, unique=True), st.booleans(), st.booleans())
def test_reductions_over_run_time_axes(axes, keep, negative):
    inputs = [normal(2, 3, 4, 5), np.int64(axes) - 4 * negative]
    check(*single("ReduceMean", inputs, symbolic=True, keepdims=int(keep)))


@given(
    st.lists(st.integers(-1, 2), min_size=4, max_size=4),
    st.sampled_from(["constant", "edge", "reflect"]),
    st.booleans(),
)
def test_pads(pads, mode, stored):
    inputs = [normal(5, 6), np.int64(pads), np.float32(3)]
    check(*single("Pad", inputs, stored=[1, 2] * stored, mode=mode))


@pytest.mark.parametrize("opset", [7, 11, 13])
@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("attributes", [{}, {"axis": 1}])
def test_softmax_means_what_its_opset_says(operator, opset, attributes):
    check(*single(operator, [normal(2, 3, 4) * 1e4], opset=opset, **attributes))


@pytest.mark.parametrize(
    ("operator", "opset", "attributes"),
    [
        ("Clip", 7, {"min": -0.5}),
        ("Pad", 7, {"pads": [0, 0, 1, 0, 0, 0, 0, 2], "value": 1.5}),
        ("ReduceL2", 11, {"axes": [-1, 0], "keepdims": 0}),
        ("Slice", 9, {"starts": [1], "ends": [99], "axes": [3]}),
        ("Split", 11, {"split": [1, 3], "axis": -1, "outputs": 2}),
        ("Squeeze", 11, {}),
        ("TopK", 9, {"k": 2, "outputs": 2}),
        ("Unsqueeze", 11, {"axes": [-1, 0]}),
        ("Upsample", 7, {"scales": [1.0, 1.0, 2.0, 1.5], "mode": "linear"}),
        ("Dropout", 7, {"ratio": 0.3}),
    ],
)
def test_attributes_that_later_became_inputs(operator, opset, attributes):
    check(*single(operator, [normal(1, 2, 3, 4)], opset=opset, **attributes))


@pytest.mark.parametrize(
    ("operator", "attributes"), [("Div", {}), ("Mod", {}), ("Mod", {"fmod": 1})]
)
def test_integer_division(operator, attributes):
    check(*single(operator, np.int32([[-7, 7, 7, -7], [2, -2, 2, -2]]), **attributes))


def test_large_integers_stay_exact():
    big = np.int64([2**53 + 1, -(2**62) - 1])
    check(*single("Add", [big, np.int64(2)]))
    check(*single("Pad", [big, np.int64([1, 0]), big[0]], stored=[1, 2]))
    check(*single("Clip", [big * 0, big[0]], stored=[1]))


@pytest.mark.parametrize("operator", ["Softplus", "ReduceLogSumExp", "ReduceL2", "Gelu", "Sigmoid"])
def test_float16_does_not_overflow_on_the_way(operator):
    x = np.float16([20, 300, -300, 0.5])
    actual = nnhal.compile(single(operator, [x])[0])(x)
    wide = check(*single(operator, [x.astype(np.float32)]))(x.astype(np.float32))
    assert actual.dtype == np.float16
    np.testing.assert_allclose(actual, wide, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("length", [12, 1031, 4410])
@pytest.mark.parametrize("inverse", [0, 1])
def test_long_fourier_transforms(length, inverse):
    x = normal(2, length, 2)
    actual = nnhal.compile(single("DFT", [x], inverse=inverse)[0])(x)
    wanted = (np.fft.ifft if inverse else np.fft.fft)(x.astype("f8").view("c16"), axis=1)
    np.testing.assert_allclose(actual, wanted.view("f8"), rtol=0, atol=5e-7 * np.abs(wanted).max())


def test_suppression_of_many_boxes_in_several_images_and_classes():
    boxes = np.random.default_rng(0).random((2, 700, 4), np.float32) * np.float32([9, 9, 2, 2])
    settings = np.int64([200]), np.float32([0.3]), np.float32([-1])
    model, feed = single(
        "NonMaxSuppression", [boxes, normal(2, 3, 700), *settings], center_point_box=1
    )
    assert len(check(model, feed).run(feed)["y0"]) > 1000


def test_sparse_and_bfloat16_weights():
    model = parse("g (float[2, 2] x) => (y) { c = Cast<to=1>(half) s = Add(x, w) y = Mul(s, c) }")
    values, places = numpy_helper.from_array(np.float32([5]), "w"), np.int64([[1, 0]])
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(places), [2, 2])
    model.graph.sparse_initializer.append(sparse)
    model.graph.initializer.append(helper.make_tensor("half", 16, [], [1.5]))
    actual = nnhal.compile(model)(np.ones((2, 2), np.float32))
    np.testing.assert_array_equal(actual, [[1.5, 1.5], [9, 1.5]])
