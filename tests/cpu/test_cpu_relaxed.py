"""Under `relaxed`, a product is that of its operands rounded to bfloat16, or the exact one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnhal.driver import Deviation, OpenDevice, Settings

RELAXED = Settings("relaxed", threads=2)


@pytest.fixture(scope="module")
def paired(isa):
    return "bf16" in OpenDevice("cpu", RELAXED).traits().fingerprint


@pytest.fixture(scope="module")
def relaxed(bench, paired):
    if not paired:
        pytest.skip("these kernels have no bfloat16")
    return type(bench)("relaxed")


def rounded(x):
    fractions, exponents = np.frexp(x)
    return np.ldexp(np.rint(fractions * 256) / 256, exponents)


def rounds_its_operands(relaxed, layer, x, weights):
    def graph(weights):
        return relaxed.graph(lambda b, x: layer(b, x, b.constant(weights)), x)

    [got] = relaxed.run(graph(weights), [x])
    [want] = relaxed.expected(graph(rounded(weights)), [rounded(x)])
    [exact] = relaxed.expected(graph(weights), [x])
    assert np.abs(got - want).max() < 5e-6 * np.abs(want).max() < np.abs(got - exact).max()


def test_the_traits_and_exports_tell_bfloat16_from_float32(bench, paired):
    exact, loose = OpenDevice("cpu"), OpenDevice("cpu", RELAXED)
    assert (exact.traits().fingerprint != loose.traits().fingerprint) == paired
    assert (Deviation.HALF_FLOATS in loose.traits().deviations) == paired
    assert ("precision" not in loose.traits().ignored_settings) == paired
    x, weights = bench.normal(9, 64), bench.normal(48, 64)
    graph = bench.graph(lambda b, x: b.linear(x, b.constant(weights)), x)
    partitions = [device.context().prepare(graph) for device in (exact, loose)]
    assert (not np.array_equal(*(partition.run([x])[0] for partition in partitions))) == paired
    assert (exact.context().import_partition(graph, partitions[1].export()) is None) == paired
    imported = loose.context().import_partition(graph, partitions[1].export())
    assert np.array_equal(imported.run([x])[0], partitions[1].run([x])[0])


@given(
    st.sampled_from([1, 5, 7, 49, 140]),
    st.sampled_from([48, 49, 64, 130, 300]),
    st.sampled_from([48, 49, 64, 65, 79, 1101]),
    st.booleans(),
)
def test_products(relaxed, rows, columns, depth, transposed):
    bias = relaxed.normal(columns)

    def layer(b, x, weights):
        y = b.mat_mul(x, weights) if transposed else b.linear(x, weights, b.constant(bias))
        return b.leaky_relu(y, alpha=0.5)

    weights = relaxed.normal(*(depth, columns) if transposed else (columns, depth))
    rounds_its_operands(relaxed, layer, relaxed.normal(2, rows, depth), weights)


@given(
    st.sampled_from([(1, 3, 4), (1, 49, 1), (1, 17, 3), (3, 33, 2), (1, 64, 2)]),
    st.integers(1, 2),
    st.integers(0, 2),
    st.booleans(),
)
def test_convolutions(relaxed, kind, stride, padding, transposed):
    groups, channels, window = kind
    channels += 48 * transposed
    strides, pads = [2, stride], [padding] * 2

    def layer(b, x, weights):
        apply = b.conv_transpose if transposed else b.conv
        return apply(x, weights, groups=groups, strides=strides, before=pads, after=pads)

    x = relaxed.normal(2, 5, 12, groups * channels)
    rounds_its_operands(relaxed, layer, x, relaxed.normal(groups * 70, window, window, channels))


def test_a_chain_of_layers_and_a_recurrent_one(relaxed):
    def scaled(b, *shape):
        return b.constant(relaxed.normal(*shape) / np.float32(shape[-1] ** 0.5))

    def chain(b, x):
        x = b.conv(x, scaled(b, 96, 1, 1, 48))
        x = b.conv(x, scaled(b, 96, 3, 3, 1), groups=96, before=[1, 1], after=[1, 1])
        return b.conv(x, scaled(b, 48, 1, 1, 96))

    def gru(b, x, hidden):
        shapes = [(150, 49), (150, 50), (150,), (150,)]
        return b.gru(x, *(scaled(b, *shape) for shape in shapes), hidden, reset_after=False)

    relaxed.agrees(chain, relaxed.normal(2, 60, 40, 48), tolerance=1e-2)
    relaxed.agrees(gru, relaxed.normal(6, 3, 49), relaxed.normal(3, 50), tolerance=1e-2)


@given(
    st.sampled_from([5, 17, 70]),
    st.sampled_from([1, 7, 96, 251]),
    st.sampled_from([(1, 7), (7, 1), (32, 32), (33, 130), (130, 33)]),
    st.booleans(),
)
def test_attention(relaxed, queries, keys, sizes, causal):
    depth, width = sizes
    shapes = [(queries, depth), (keys, depth), (keys, width)]
    arrays = [rounded(relaxed.normal(2, 2, *shape)) for shape in shapes]
    mask = relaxed.random.random((2, 1, queries, keys)) < 0.7

    def build(b, *inputs):
        return b.attention(*inputs, scale=0.25, causal=causal, zero_masked_rows=True)

    # Only the weights are rounded, each by 2⁻⁹ at most.
    relaxed.agrees(build, *arrays, mask, tolerance=2**-8)
