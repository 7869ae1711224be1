"""Convolution, pooling and resizing, against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

import nnhal
from tests.onnx_adapter.oracle import check, integers, normal, single, types_in


@st.composite
def windows(draw, dilated=True):
    """The input's spatial sizes, and a node's attributes."""

    def per_axis(low, high):
        return [draw(st.integers(low, high)) for _ in range(rank)]

    rank = draw(st.integers(1, 3))
    attributes = {"kernel_shape": per_axis(2, 3), "strides": per_axis(1, 2)}
    auto_pad = draw(st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    if auto_pad == "NOTSET":
        attributes |= {
            "pads": per_axis(0, 1) + per_axis(0, 1),
            "dilations": per_axis(1, 1 + dilated),
        }
    return per_axis(5, 8), attributes | {"auto_pad": auto_pad}


@given(windows(), st.integers(1, 2), st.booleans())
def test_convolution(window, group, symbolic):
    sizes, attributes = window
    inputs = [normal(2, 4, *sizes), normal(6, 4 // group, *attributes["kernel_shape"]), normal(6)]
    check(*single("Conv", inputs, stored=[1, 2], symbolic=symbolic, group=group, **attributes))


@given(windows(), st.integers(1, 2), st.sampled_from(["", "padding", "shape"]), st.booleans())
def test_transposed_convolution(window, group, extra, symbolic):
    sizes, attributes = window
    if extra == "padding":
        attributes["output_padding"] = [stride - 1 for stride in attributes["strides"]]
    if extra == "shape":
        attributes["output_shape"] = np.multiply(sizes, attributes["strides"]).tolist()
    inputs = [normal(2, 4, *sizes), normal(4, 3, *attributes["kernel_shape"]), normal(3 * group)]
    check(
        *single("ConvTranspose", inputs, stored=[1], symbolic=symbolic, group=group, **attributes)
    )


@given(windows(), st.booleans(), st.booleans(), st.booleans())
def test_average_pooling(window, ceil_mode, counted, symbolic):
    sizes, attributes = window
    attributes |= {"ceil_mode": int(ceil_mode), "count_include_pad": int(counted)}
    check(*single("AveragePool", [normal(2, 3, *sizes)], symbolic=symbolic, **attributes))


@given(windows(), st.booleans(), st.integers(0, 1), st.integers(1, 2))
def test_max_pooling_of_negative_ties(window, ceil_mode, order, outputs):
    sizes, attributes = window
    attributes |= {"ceil_mode": int(ceil_mode), "storage_order": order}
    check(*single("MaxPool", [normal(2, 3, *sizes).round() - 9], outputs=outputs, **attributes))


COORDINATES = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


@settings(max_examples=200)
@given(
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from([*COORDINATES, "half_pixel_symmetric"]),
    st.sampled_from(ROUNDINGS),
    st.tuples(st.integers(2, 14), st.integers(2, 14)),
    st.one_of(
        st.tuples(st.integers(1, 23), st.integers(1, 23)),
        st.tuples(*[st.sampled_from([0.5, 0.6, 1.0, 1.5, 1.7, 2.0, 3.0])] * 2),
    ),
    st.booleans(),
    st.booleans(),
)
def test_resizing(mode, coordinates, rounding, sizes, target, stored, symbolic):
    by_scale = isinstance(target[0], float)
    given = [np.float32([1, 1, *target])] if by_scale else [None, np.int64([1, 2, *target])]
    model, feed = single(
        "Resize",
        [normal(1, 2, *sizes), None, *given],
        stored=[1 + len(given)] * stored,
        symbolic=symbolic,
        mode=mode,
        coordinate_transformation_mode=coordinates,
        nearest_mode=rounding,
    )
    check(model, feed)


@pytest.mark.parametrize("scale", [0.5, 0.7, 1.5, 2])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_means_something_else_in_opset_10(mode, scale):
    x, scales = normal(1, 2, 7, 6), np.float32([1, 1, scale, scale])
    old = check(*single("Resize", [x, scales], opset=10, stored=[1], mode=mode))
    new = check(*single("Resize", [x, scales[:0], scales], opset=11, stored=[1, 2], mode=mode))
    assert mode == "nearest" or not np.allclose(old(x), new(x))


@pytest.mark.parametrize("coordinates", COORDINATES[:2] + COORDINATES[3:])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_doubling_a_symbolic_picture_is_the_composite(mode, coordinates):
    inputs = [normal(1, 2, 5, 4), None, np.float32([1, 1, 2, 2])]
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates}
    compiled = check(*single("Resize", inputs, stored=[2], symbolic=True, **attributes))
    assert types_in(compiled) == {"Resize", "Transpose"}


def test_resizing_channels_last_and_integers():
    check(
        *single(
            "Resize",
            [normal(1, 5, 4, 2), None, np.float32([1, 2, 2, 1])],
            stored=[2],
            mode="linear",
        )
    )
    inputs = [integers(1, 2, 5, 4), None, np.float32([1, 1, 1.5, 2])]
    check(*single("Resize", inputs, stored=[2]))
    model, feed = single("Resize", inputs, stored=[2], mode="linear")
    (rounded,) = ReferenceEvaluator(model).run(None, feed)
    np.testing.assert_array_equal(check(model, feed, steps=1)(**feed), rounded)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("aligned", [0, 1])
def test_grid_sampling_inside_and_outside(mode, padding, aligned):
    import torch

    x, grid = normal(2, 3, 5, 6), normal(2, 4, 7, 2) * 1.5
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
    actual = nnhal.compile(single("GridSample", [x, grid], **attributes)[0])(x, grid)
    attributes |= {
        "mode": mode if mode == "nearest" else f"bi{mode}",
        "align_corners": bool(aligned),
    }
    wanted = torch.nn.functional.grid_sample(torch.tensor(x), torch.tensor(grid), **attributes)
    np.testing.assert_allclose(actual, wanted, atol=1e-4)


@pytest.mark.parametrize("opset", [10, 16])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_regions_of_different_sizes(opset, ratio, mode):
    rois = np.float32([[0, 0, 17, 13], [3.2, 1, 4, 9.5], [-6, -5, 30, 8]])
    attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "mode": mode}
    inputs = [normal(2, 3, 8, 9), rois, np.int64([1, 0, 1])]
    check(*single("RoiAlign", inputs, opset=opset, sampling_ratio=ratio, **attributes))


@pytest.mark.parametrize("scale", [1.0, 0.5])
def test_max_roi_pool(scale):
    rois = np.float32(
        [[0, 0, 0, 8, 6], [1, 2.5, 1.5, 4.5, 3], [1, -3, 4, 30, 4], [0, 25, 1, 40, 5]]
    )
    inputs = [normal(2, 3, 7, 9), rois]
    check(*single("MaxRoiPool", inputs, symbolic=True, pooled_shape=[3, 2], spatial_scale=scale))
