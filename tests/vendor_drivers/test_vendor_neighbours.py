"""Operators side by side, on tensors whose axes are all alike: a fusion cannot tell them apart."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal
from nnhal.driver import OpenDevice, graph_of
from tests.vendor_drivers.subjects import assert_close, model_of, normal, on, used


def along(b, x, axis, seed=1):
    """A constant that varies along one axis of `x`."""
    return b.constant(normal(x.shape[axis], *[1] * (x.rank - 1 - axis), seed=seed) + np.float32(3))


def matrix(b, x):
    return b.constant(normal(x.shape[-1], x.shape[-1], seed=2))


def folded(b, x):
    rows = b.reshape(x, shape=(-1, x.shape[-1]))
    return b.reshape(b.linear(rows, matrix(b, x)), shape=x.shape)


def conv(b, x, method="conv", groups=1):
    channels, spatial = x.shape[-1], x.rank - 2
    weights = b.constant(normal(channels, *[3] * spatial, channels // groups, seed=3))
    pads = dict.fromkeys(("before", "after"), (1,) * spatial)
    return getattr(b, method)(x, weights, groups=groups, **pads)


def pool(b, x, method):
    return getattr(b, method)(x, window=(2,) * (x.rank - 2), after=(1,) * (x.rank - 2))


def swapped(x, axis):
    order = list(range(x.rank))
    order[axis], order[axis - 1] = order[axis - 1], order[axis]
    return order


def last(b, x, seed):
    return along(b, x, x.rank - 1, seed)


# Each takes the builder, a tensor and one of its axes.
STEPS = {
    "add": lambda b, x, a: b.add(x, along(b, x, a)),
    "sub from": lambda b, x, a: b.sub(along(b, x, a), x),
    "mul": lambda b, x, a: b.mul(x, along(b, x, a, 4)),
    "div": lambda b, x, a: b.div(x, b.abs(along(b, x, a, 4))),
    "maximum": lambda b, x, a: b.maximum(x, b.sub(along(b, x, a), 3.5)),
    "prelu": lambda b, x, a: b.prelu(x, along(b, x, a)),
    "not nan": lambda b, x, a: b.select(b.not_equal(x, x), along(b, x, a), x),
    "mean": lambda b, x, a: b.reduce_mean(x, axes=[a]),
    "kept mean": lambda b, x, a: b.reduce_mean(x, axes=[a], keep_dims=True),
    "sum": lambda b, x, a: b.reduce_sum(x, axes=[a]),
    "sum of two": lambda b, x, a: b.reduce_sum(x, axes=sorted({a, (a - 1) % x.rank})),
    "product": lambda b, x, a: b.reduce_prod(x, axes=[a]),
    "max": lambda b, x, a: b.reduce_max(x, axes=[a]),
    "centre": lambda b, x, a: b.sub(x, b.reduce_mean(x, axes=[a], keep_dims=True)),
    "running sum": lambda b, x, a: b.cumulative(x, axis=a),
    "softmax": lambda b, x, a: b.softmax(b.tanh(x), axis=a),
    "transpose": lambda b, x, a: b.transpose(x, perm=swapped(x, a)),
    "unsqueeze": lambda b, x, a: b.unsqueeze(x, a),
    "mirror": lambda b, x, a: b.slice_axis(x, a, step=-1),
    "pick": lambda b, x, a: b.gather(x, b.constant(np.array(-1)), axis=a),
    "linear": lambda b, x, a: b.linear(x, matrix(b, x)),
    "layer norm": lambda b, x, a: b.layer_norm(x, last(b, x, 5), last(b, x, 6), epsilon=1e-2),
    "mat_mul": lambda b, x, a: b.mat_mul(x, b.transpose(x, perm=swapped(x, x.rank - 1))),
    "folded linear": lambda b, x, a: folded(b, x),
    "weights": lambda b, x, a: b.mat_mul(x, matrix(b, x)),
    "conv": lambda b, x, a: conv(b, x),
    "depthwise": lambda b, x, a: conv(b, x, groups=x.shape[-1]),
    "conv transpose": lambda b, x, a: conv(b, x, "conv_transpose"),
    "average pool": lambda b, x, a: pool(b, x, "average_pool"),
    "max pool": lambda b, x, a: pool(b, x, "max_pool"),
}


def check_chain(device, shape, steps):
    """A step that does not fit the tensor is left out."""

    def build(b, x):
        x = b.neg(x)
        for name, axis in steps:
            spatial = name.split()[-1] in ("conv", "depthwise", "pool") or name == "conv transpose"
            if (
                3 <= x.rank <= 5
                if spatial
                else x.rank >= (2 if name in ("mat_mul", "weights") else 1)
            ):
                x = STEPS[name](b, x, axis % x.rank)
        return x

    x = normal(*shape)
    model = model_of(build, x=x)
    compiled, expected = on(device, model), on("reference", model)(x)
    np.testing.assert_allclose(compiled(x), expected, atol=1e-4 * max(np.abs(expected).max(), 1))
    assert used(compiled) == {device}


@pytest.mark.parametrize("reduction", ["mean", "sum", "max"])
def test_a_vector_after_a_reduction_lies_along_its_own_axis(device, reduction):
    for axis in range(3):
        for other in range(2):
            check_chain(device, (4, 4, 4), [(reduction, axis), ("add", other)])


@pytest.mark.parametrize("shape", [(4, 4, 4, 4), (2, 3, 5, 4)])
@pytest.mark.parametrize("product", ["linear", "folded linear", "weights"])
def test_a_vector_after_a_product_lies_along_its_own_axis(device, product, shape):
    check_chain(device, shape, [(product, 0), ("add", 1)])
    check_chain(device, shape, [(product, 0), ("prelu", 3), ("mul", 1), ("add", 1)])


def test_the_unused_channels_of_a_blocked_layout_stay_unused(device):
    check_chain(device, (4, 4, 4), [("max pool", 0), ("conv transpose", 0)])


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize(
    ("shape", "padding"), [((21, 1, 12), (2,)), ((21, 5, 12), (2,)), ((1, 3, 3, 4), (0, 1))]
)
def test_windows_may_lie_wholly_in_the_padding(device, shape, padding, explicit):
    def build(b, x):
        weights = b.constant(normal(shape[-1], *[1] * len(padding), shape[-1]))
        x, before = b.tanh(b.conv(x, weights)), padding
        if explicit:
            x, before = b.pad(x, before=(0, *padding, 0), after=(0,) * x.rank), (0,) * len(padding)
        return b.conv(
            x, weights, last(b, x, 1), before=before, strides=(max(padding) + 1,) * len(padding)
        )

    x = normal(*shape)
    model = model_of(build, x=x)
    (found,) = OpenDevice(device).context().prepare(graph_of(model)).run([x])
    assert_close(found, on("reference", model)(x))


@settings(max_examples=30)
@given(
    size=st.sampled_from([3, 4, 8]),
    rank=st.integers(2, 4),
    steps=st.lists(
        st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 3)), min_size=2, max_size=3
    ),
)
def test_any_neighbours_agree_with_the_reference(device, size, rank, steps):
    check_chain(device, (size,) * rank, steps)


def test_quantized_tensors_of_different_scales_are_added(device):
    b = nnhal.Builder()
    x, y = (
        b.dequantize(b.input(name, "uint8", [2], nnhal.Quantization(scale, 0)))
        for name, scale in (("x", 2.0), ("y", 1.0))
    )
    b.output("sum", b.quantize(b.add(x, y), "uint8", nnhal.Quantization(1.0, 0)))
    assert on(device, b.build())(np.uint8([1, 2]), np.uint8([3, 4])).tolist() == [5, 8]


def test_the_arg_max_of_float16(device):
    x = np.float16([[1, 5, 2], [0, -1, 7]])
    assert on(device, model_of(lambda b, x: b.arg_max(x, axis=1), x=x))(x).tolist() == [1, 2]
