"""Long sums and float16, against NumPy in float64."""

import numpy as np
import pytest

from tests.vendor_drivers.subjects import assert_close, model_of, normal, on, used

LONG, DEEP = 1 << 21, 1 << 19


def tenths(*shape):
    """Equal terms make rounding errors conspire. The last axis has a level for each position."""
    return np.broadcast_to(np.float32(0.1 + 0.2 * np.arange(shape[-1])), shape).copy()


def rows(length):
    return tenths(length, 2).T.copy()


def steps(length, width=1):
    """Columns that repeat two levels."""
    return np.resize(np.float32([0.1, 0.4, 0.4]), length)[:, None].repeat(width, 1)


def ones(b, *shape):
    return b.constant(np.ones(shape, np.float32))


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def standard(x, axes):
    return (x - x.mean(axes, keepdims=True)) / x.std(axes, keepdims=True)


def norm(b, method, x, count=2, **attributes):
    return getattr(b, method)(x, *[ones(b, x.shape[-1])] * count, epsilon=1e-12, **attributes)


def attention(b, x):
    query = b.constant(np.zeros((1, 1, 1, 2), np.float32))
    return b.attention(query, x, x, scale=1.0)


# The input, the model, and the same in NumPy.
LONG_SUMS = {
    "mean of all": (
        lambda: rows(LONG).reshape(2, 1024, 2048),
        lambda b, x: b.reduce_mean(x, axes=[1, 2]),
        lambda x: x.mean((1, 2)),
    ),
    "sum of rows": (lambda: rows(LONG), lambda b, x: b.reduce_sum(x, axes=[1]), lambda x: x.sum(1)),
    "sum of columns": (
        lambda: tenths(LONG, 2),
        lambda b, x: b.reduce_sum(x, axes=[0]),
        lambda x: x.sum(0),
    ),
    "mean of an image": (
        lambda: tenths(1, 1024, 2048, 2),
        lambda b, x: b.reduce_mean(x, axes=[1, 2]),
        lambda x: x.mean((1, 2)),
    ),
    "average pool": (
        lambda: tenths(1, 1024, 1024, 2),
        lambda b, x: b.average_pool(x, window=(1024, 512), strides=(1, 512)),
        lambda x: x[:, :1, :2],
    ),
    "global pool": (
        lambda: tenths(1, 1024, 1024, 2),
        lambda b, x: b.average_pool(x, window=(1024, 1024)),
        lambda x: x[:, :1, :1],
    ),
    "running sum": (
        lambda: rows(LONG),
        lambda b, x: b.cumulative(x, axis=1, combine="add"),
        lambda x: x.cumsum(1),
    ),
    "softmax of rows": (
        lambda: steps(LONG).T,
        lambda b, x: b.softmax(x, axis=1),
        lambda x: softmax(x, 1),
    ),
    "softmax of columns": (
        lambda: steps(LONG, 2),
        lambda b, x: b.softmax(x, axis=0),
        lambda x: softmax(x, 0),
    ),
    "log softmax": (
        lambda: steps(LONG).T,
        lambda b, x: b.exp(b.log_softmax(x, axis=1)),
        lambda x: softmax(x, 1),
    ),
    "layer norm": (
        lambda: steps(LONG).T,
        lambda b, x: norm(b, "layer_norm", x),
        lambda x: standard(x, 1) + 1,
    ),
    "rms norm": (
        lambda: steps(LONG).T,
        lambda b, x: norm(b, "rms_norm", x, 1),
        lambda x: x / np.sqrt((x * x).mean()),
    ),
    "group norm": (
        lambda: steps(LONG, 2)[None],
        lambda b, x: norm(b, "group_norm", x, groups=1),
        lambda x: standard(x, (1, 2)) + 1,
    ),
    "product": (
        lambda: rows(DEEP),
        lambda b, x: b.mat_mul(x, b.transpose(x, perm=(1, 0))),
        lambda x: x @ x.T,
    ),
    "linear": (
        lambda: rows(DEEP),
        lambda b, x: b.linear(x, ones(b, 3, DEEP)),
        lambda x: x.sum(1, keepdims=True).repeat(3, 1),
    ),
    "linear of one row": (
        lambda: rows(DEEP)[:1],
        lambda b, x: b.linear(x, b.constant(rows(DEEP))),
        lambda x: x @ rows(DEEP).T,
    ),
    "convolution": (
        lambda: rows(DEEP).reshape(2, 16, 16, -1),
        lambda b, x: b.conv(x, ones(b, 1, *x.shape[1:])),
        lambda x: x.sum((1, 2, 3), keepdims=True),
    ),
    "depthwise convolution": (
        lambda: tenths(1, 512, 512, 2),
        lambda b, x: b.conv(x, ones(b, 2, 512, 512, 1), groups=2),
        lambda x: x.sum((1, 2), keepdims=True),
    ),
    "attention": (lambda: tenths(1, 1, DEEP - 1, 2), attention, lambda x: x[:, :, :1]),
}


@pytest.mark.parametrize("name", LONG_SUMS)
def test_a_long_sum_keeps_its_accuracy(device, name):
    data, build, formula = LONG_SUMS[name]
    x = data()
    compiled = on(device, model_of(build, x=x))
    assert_close(compiled(x), formula(x.astype(np.float64)))
    assert used(compiled) == {device}


def test_an_infinity_in_a_sum_stays_one(device):
    def build(b, x):
        return b.reduce_sum(x, axes=[1]), b.cumulative(x, axis=1, combine="add")

    x = np.ones((2, 10_000), np.float32)
    x[0, 5] = np.inf
    total, running = on(device, model_of(build, x=x))(x)
    np.testing.assert_array_equal(total, x.sum(1))
    np.testing.assert_array_equal(running, x.cumsum(1))


def test_float16_is_not_rounded_between_operators(device):
    def build(b, x):
        squares = b.transpose(b.mul(x, x), perm=(1, 0))
        product = b.linear(x, b.constant(weights))
        return b.div(x, b.sqrt(b.reduce_sum(squares, axes=[0]))), b.mul(
            product, b.div(x, b.mul(x, x))
        )

    x, weights = ((300 + 50 * normal(24, 24, seed=seed)).astype(np.float16) for seed in (0, 1))
    compiled, real = on(device, model_of(build, x=x)), x.astype(np.float64)
    unit, scaled = compiled(x)
    assert unit.dtype == scaled.dtype == np.float16
    assert_close(unit, real / np.linalg.norm(real, axis=1), 5e-4)
    assert_close(scaled, real @ weights.T / real, 5e-4)
    assert [partition.device for partition in compiled.report.partitions] == [device]


def test_a_cast_to_float16_and_an_output_are_rounded(device):
    def build(b, x, y):
        return b.cast(b.mul(b.cast(x, dtype="float16"), y), dtype="float32"), b.add(y, y)

    x, y = np.float32([2049, 70_000, 1e-9]), np.float16([1, 60_000, 3])
    compiled = on(device, model_of(build, x=x, y=y), fallback=True)
    rounded, doubled = compiled(x, y)
    assert (rounded.tolist(), doubled.tolist()) == ([2048, np.inf, 0], [2, np.inf, 6])
    assert device in used(compiled)


def test_a_limit_of_float16_is_a_float16_number(device):
    x, limit = np.float16([0, 1]), np.float16(0.3)
    model = model_of(lambda b, x: b.equal(b.clamp(x, low=0.3), b.constant(np.array(limit))), x=x)
    assert on(device, model)(x).tolist() == [True, False]
