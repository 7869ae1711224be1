"""An output's error depends on its own terms alone, and does not grow with their number."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal

UNIT = 2.0**-24
PADDED = {"before": [1, 1], "after": [1, 1]}
# They take Winograd's tiles of 4x4 and of 2x2, whole and cut by the edges.
IMAGES = [(1, 32, 32, 16), (2, 18, 23, 35), (1, 7, 8, 17)]


def convolved(bench, x, weights, threads=2, **attributes):
    graph = bench.graph(lambda b, x: b.conv(x, b.constant(weights), **PADDED | attributes), x)
    return bench.run(graph, [x], threads)[0], bench.expected(graph, [x])[0]


def sparse_mask(bench, shape, share=0.005):
    return (bench.random.random(shape) < share).astype(np.float32)


@pytest.mark.parametrize("shape", IMAGES)
@pytest.mark.parametrize("scale", [1, 2.0**-4, 1001])
def test_sums_of_small_integers_are_exact(bench, isa, shape, scale):
    x = bench.random.integers(0, 10, shape).astype(np.float32)
    weights = bench.normal(24, 3, 3, shape[-1])
    weights[5] = bench.random.choice([-3, -1, 1, 2, 7], weights.shape[1:]) * scale
    found, expected = convolved(bench, x, weights)
    assert np.ptp(expected[..., 5]) > 0
    np.testing.assert_array_equal(found[..., 5], expected[..., 5])


@pytest.mark.parametrize("shape", IMAGES)
@pytest.mark.parametrize("kind", ["ones", "mean", "random", "by channel", "cross", "one channel"])
@pytest.mark.parametrize("size", [1, 1e-30])
def test_a_window_that_holds_nothing_gives_zero(bench, isa, shape, kind, size):
    channels = shape[-1]
    ones = np.ones((channels, 3, 3, channels), np.float32)
    weights = {
        "ones": ones,
        "mean": ones / (9 * channels),
        "random": abs(bench.normal(*ones.shape)) + 0.01,
        "by channel": ones * np.eye(channels, dtype=np.float32)[:, None, None] / 9,
        "cross": ones * np.float32([[0, 1, 0], [1, 1, 1], [0, 1, 0]])[:, :, None] / 5,
        "one channel": ones * (np.arange(channels) == 3) / 9,
    }[kind]
    x = sparse_mask(bench, shape)
    x[0, 2, 3, 3] = 1
    found, expected = convolved(bench, x * np.float32(size), weights)
    assert 0 < (expected > 0).mean() < 1
    np.testing.assert_array_equal(np.sign(found), np.sign(expected))


@settings(max_examples=40)
@given(
    st.sampled_from(IMAGES),
    st.sampled_from([30, 1e3, 1e5, 1e20, 1e36, 0, 1e-6]),
    st.sampled_from(["elements", "pixels", "regions"]),
    st.integers(0, 2),
    st.integers(0, 99),
)
def test_errors_are_relative_to_the_window(bench, isa, shape, factor, extent, padding, seed):
    random = np.random.default_rng(seed)
    x, weights = (random.standard_normal(s, np.float32) for s in (shape, (70, 3, 3, shape[-1])))
    for n, row, column, channel in random.integers(0, shape, (3, 4)):
        reach = 6 if extent == "regions" else 1
        channels = channel if extent == "elements" else slice(None)
        region = x[n, row : row + reach, column : column + reach, channels]
        region[...] = factor * random.uniform(-1, 1, region.shape)
    # Channels come in units of their own, as before a normalisation.
    units = (10 ** random.uniform(-4, 0, shape[-1])).astype(np.float32)
    pads = {"before": [padding] * 2, "after": [padding] * 2}
    found, expected = convolved(bench, x * units, weights / units / 1e4, **pads)
    padded = np.pad(abs(x).max(-1), [(0, 0), *[(padding, padding)] * 2]).astype(np.float64)
    greatest = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2)).max((-2, -1))
    terms = greatest[..., None] * abs(weights / 1e4).sum((1, 2, 3))
    assert (abs(found - expected) <= 32 * UNIT * terms).all()


def test_ordinary_data_takes_the_fast_path(bench, isa):
    """Weights that arrive as an input take the direct method, which rounds differently."""
    x, weights = np.maximum(bench.normal(1, 24, 24, 32), 0), bench.normal(32, 3, 3, 32)
    # Training leaves filters and channels that are dead.
    weights[3] = weights[..., 5] = 0
    x[0, 9, 9, 5] = 1e20
    graph = bench.graph(lambda b, x, w: b.conv(x, w, **PADDED), x, weights)
    found, expected = convolved(bench, x, weights)
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-4)
    assert not (found == bench.run(graph, [x, weights])[0]).all(-1).any()


@pytest.mark.parametrize("outlier", [1e20, np.inf, np.nan])
def test_other_samples_and_threads_change_no_bit(bench, isa, outlier):
    x, weights = bench.normal(2, 40, 40, 16), bench.normal(40, 3, 3, 16)
    calm = convolved(bench, x, weights)[0]
    x[0, ::7, ::5, 3] = outlier
    alone, shared = (convolved(bench, x, weights, threads)[0] for threads in (1, 3))
    np.testing.assert_array_equal(alone, shared)
    np.testing.assert_array_equal(alone[1], calm[1])
    assert not np.array_equal(alone[0], calm[0])


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("causal", [False, True])
def test_attention_gives_a_masked_value_no_weight(bench, isa, queries, causal):
    query, (key, value) = bench.normal(1, 1, queries, 8), bench.normal(2, 1, 1, 30, 8)
    value[:, :, 20:] = 3e38
    mask = [] if causal else [(np.arange(30) < 20).reshape(1, 1, 1, 30)]

    def attend(b, *inputs):
        return b.attention(*inputs, scale=0.3, causal=causal)

    bench.agrees(attend, query, key, value, *mask, tolerance=2e-6)


LONG = 1 << 21
TENTH = float(np.float32(0.1))
TAPS = np.full((2, 1 << 17, 1), 2.0**-17, np.float32)
# Each gives a mean of its input.
MEANS = {
    "all axes": ((1024, 1024, 3), lambda b, x: b.reduce_mean(x, axes=[0, 1, 2])),
    "columns": ((LONG, 3), lambda b, x: b.reduce_mean(x, axes=[0])),
    "axes apart": ((1024, 2, 1025), lambda b, x: b.reduce_mean(x, axes=[0, 2])),
    "pool": ((1, 2048, 1024, 3), lambda b, x: b.average_pool(x, window=[2048, 1024])),
    "cumulative": (
        (LONG,),
        lambda b, x: b.div(b.slice_axis(b.cumulative(x, axis=0, combine="add"), 0, -1), LONG),
    ),
    "product": ((2, LONG), lambda b, x: b.linear(x, np.full((1, LONG), 1 / LONG, np.float32))),
    "depthwise": ((1, 1 << 17, 2), lambda b, x: b.conv(x, TAPS, groups=2)),
    "tall depthwise": (
        (1, 1 << 15, 5, 2),
        lambda b, x: b.conv(x, np.pad(TAPS[:, ::4, None] * 4, [(0,), (0,), (1,), (0,)]), groups=2),
    ),
}


@pytest.mark.parametrize("name", MEANS)
def test_a_long_mean_of_a_tenth_is_a_tenth(bench, isa, name):
    shape, build = MEANS[name]
    x = np.full(shape, TENTH, np.float32)
    [found] = bench.run(bench.graph(build, x), [x])
    in_blocks = name in ("product", "depthwise", "tall depthwise")
    np.testing.assert_allclose(found, TENTH, rtol=1e-5 * in_blocks, atol=0)


@pytest.mark.parametrize("constant", [False, True])
def test_a_long_product_keeps_its_epilogue(bench, isa, constant):
    x, weights = bench.normal(50, 70000), bench.normal(19, 70000)

    def build(b, x, given, bias, residual):
        y = b.linear(x, b.constant(weights) if constant else given, bias)
        return b.clamp(b.add(y, residual), low=-100, high=200)

    bench.agrees(build, x, weights, bench.normal(19), bench.normal(50, 19), tolerance=5e-6)


@pytest.mark.parametrize("queries", [1, 9])
def test_attention_over_many_keys_keeps_a_mean(bench, isa, queries):
    query, value = np.zeros((1, 1, queries, 2), np.float32), np.full((1, 1, LONG, 2), TENTH, "f")
    graph = bench.graph(lambda b, q, v: b.attention(q, v, v, scale=1.0), query, value)
    np.testing.assert_allclose(bench.run(graph, [query, value])[0], TENTH, rtol=1e-5)


@pytest.mark.parametrize("queries", [1, 21])
@pytest.mark.parametrize("keys", [128 * 96, 128 * 96 + 1, 40000])
@pytest.mark.parametrize("hidden", [0, 12000, 30000])
def test_attention_over_many_keys_follows_a_rising_maximum(bench, isa, queries, keys, hidden):
    query, value = abs(bench.normal(1, 1, queries, 3)), bench.normal(1, 1, keys, 11) + 1
    key = bench.normal(1, 1, keys, 3) / 4 + np.linspace(0, 1, keys, dtype="f")[:, None]
    mask = (np.arange(keys) >= hidden).reshape(1, 1, 1, keys)
    graph = bench.graph(lambda b, *x: b.attention(*x, scale=1.0), query, key, value, mask)
    inputs = [query, key, value, mask]
    np.testing.assert_allclose(bench.run(graph, inputs), bench.expected(graph, inputs), rtol=1e-5)


def test_a_transposed_convolution_with_many_overlapping_taps():
    b, taps = nnhal.Builder(), 1 << 14
    x = b.input("x", "float32", [1, taps, 2])
    weights = np.full((1, taps, 2), 0.5 / taps, np.float32)
    b.output("y", b.conv_transpose(x, weights, before=[taps - 1], after=[taps - 1]))
    compiled = nnhal.compile(b.build(), options=nnhal.Options(devices=["cpu"], fallback=False))
    np.testing.assert_allclose(compiled(np.full(x.shape, TENTH, np.float32)), TENTH, rtol=1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_softmax_adds_up_to_one(bench, isa, axis):
    x = np.moveaxis(np.full((LONG, 2), -0.1, np.float32), 0, axis).copy()
    x[0, 0] = 0
    bench.agrees(lambda b, x: b.softmax(x, axis=axis), x, tolerance=1e-6)


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm", "group_norm"])
def test_long_normalisations(bench, isa, name):
    shape = (1, LONG // 2, 2) if name == "group_norm" else (1, LONG)
    x = (TENTH + 0.01 * (np.arange(LONG) % 3)).astype(np.float32).reshape(shape)
    terms = [np.ones(shape[-1], np.float32)] * (1 if name == "rms_norm" else 2)
    groups = {"groups": 1} if name == "group_norm" else {}
    bench.agrees(lambda b, x: getattr(b, name)(x, *terms, epsilon=0, **groups), x, tolerance=1e-6)


@pytest.mark.parametrize("shape", [(1, 20000, 11, 3), (1, 3, 70000, 3)])
def test_a_long_mean_of_words_is_exact(bench, isa, shape):
    scale = nnhal.Quantization([1e-3], [-32768])
    b = nnhal.Builder()
    steps = b.quantize(b.input("x", "float32", shape), "int16", scale)
    pooled = b.average_pool(b.dequantize(steps), window=shape[1:3])
    b.output("y", b.quantize(pooled, "int16", scale))
    compiled = nnhal.compile(b.build(), options=nnhal.Options(devices=["cpu"], fallback=False))
    x = np.broadcast_to(np.float32([65.001, 43.211, 0.007]), shape)
    assert (compiled(x).ravel().astype(int) + 32768).tolist() == [65001, 43211, 7]
