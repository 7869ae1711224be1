"""The methods that take the place of plain integer products, at sizes that reach them."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal
from nnhal import ops
from tests.cpu.test_quantized import UNIT, Net

examples = settings(max_examples=20)
weight_kinds = st.sampled_from(
    [("int8", True, "none", True), ("uint8", False, "shared", True), ("int8", True, "own", True)]
)
schemes = st.sampled_from(["uint8", "int8", "symmetric"])
paddings = st.tuples(st.integers(0, 3), st.integers(0, 3))


@examples
@given(
    st.tuples(st.integers(1, 3), st.integers(7, 19), st.integers(7, 19)),
    st.sampled_from([16, 17, 40, 70]),
    st.sampled_from([16, 21, 40, 100]),
    weight_kinds,
    paddings,
    st.sampled_from(["int8", "uint8", "float32"]),
)
def test_winograd_with_a_residual_and_a_table(
    bench, isa, sizes, channels, outputs, kind, pad, dtype
):
    net = Net(bench)
    operands = net.tensor("int8", *sizes, channels), net.weights(kind, outputs, 3, 3, channels)
    conv = ops.Conv(strides=(1, 1), dilations=(1, 1), before=pad, after=pad[::-1])
    y = net.apply(conv, *operands, *net.bias("int32", outputs), dtype=dtype)
    if dtype == "float32":
        net.check()
    else:
        net.apply(ops.Neg(), net.apply(ops.Add(), y, net.tensor("uint8", *y.shape)))
        net.check_fused()


@pytest.mark.parametrize("channels", [917, 918])
def test_the_largest_sums_of_3x3_windows_are_exact(bench, isa, channels):
    net = Net(bench)
    x = net.add(np.full((1, 8, 8, channels), 255, np.uint8), UNIT)
    weights = net.add(
        np.zeros((16, 3, 3, channels), np.uint8), nnhal.Quantization((1.0,), (255,)), constant=True
    )
    target = net.b.constant(0, np.int32, UNIT).type
    net.results += net.b.apply(ops.Conv(), x, weights, quantized=target)
    (sums,) = bench.run(net.graph(net.results), net.inputs)
    np.testing.assert_array_equal(sums, np.full((1, 6, 6, 16), -9 * channels * 255 * 255))


@examples
@given(
    st.tuples(st.integers(1, 2), st.integers(9, 40), st.integers(9, 40)),
    st.sampled_from([3, 8, 24, 77, 300]),
    st.sampled_from([(3, 1, 1), (3, 2, 1), (5, 1, 1), (5, 2, 1), (3, 1, 4), (2, 3, 1)]),
    weight_kinds,
    paddings,
    st.sampled_from(["int8", "uint8"]),
)
def test_depthwise_convolution_over_many_patches(
    bench, isa, sizes, channels, window, kind, pad, dtype
):
    net, (taps, stride, gap) = Net(bench), window
    operands = net.tensor(dtype, *sizes, channels), net.weights(kind, channels, taps, taps, 1)
    conv = ops.Conv(
        strides=(stride,) * 2, dilations=(gap,) * 2, before=pad, after=pad[::-1], groups=channels
    )
    net.apply(ops.Silu(), net.apply(conv, *operands, *net.bias("int32", channels)))
    net.check_fused()


@pytest.mark.parametrize("kind", [("int8", True, "none", True), ("uint8", False, "shared", True)])
def test_one_row_times_many_weights(bench, isa, kind):
    net = Net(bench)
    net.apply(ops.Linear(), net.tensor("int8", 1, 333), net.weights(kind, 205, 333))
    net.check()


def check_dynamic(bench, op, shape, kind, weights_shape):
    """Each sample has a range of its own, and the first is all zeros."""
    net = Net(bench)
    scales = np.arange(shape[0], dtype=np.float32).reshape(-1, *[1] * (len(shape) - 1))
    x = (bench.normal(*shape) + 0.7) * (scales if shape[0] > 1 else 1)
    operands = (
        net.add(x),
        net.weights(kind, *weights_shape),
        *net.bias("constant", weights_shape[0]),
    )
    net.results.append(net.b.leaky_relu(net.b.apply(op, *operands)[0], alpha=0.5))
    graph = net.graph(net.results)
    (found,), (wanted,) = bench.run(graph, net.inputs), bench.expected(graph, net.inputs)
    assert np.ptp(wanted) > 0
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-6 * np.abs(wanted).max())


@examples
@given(
    st.sampled_from([(1, 333), (5, 7), (3, 70, 65), (2, 9000)]),
    st.sampled_from([3, 40, 205]),
    weight_kinds,
    schemes,
    st.booleans(),
)
def test_dynamic_linear(bench, isa, shape, outputs, kind, scheme, per_tensor):
    op = ops.DynamicLinear(scheme=scheme, per_tensor=per_tensor)
    check_dynamic(bench, op, shape, kind, (outputs, shape[-1]))


@examples
@given(
    st.sampled_from([(1, 30, 30, 18), (3, 9, 8, 18), (2, 21, 20, 36)]),
    st.sampled_from([(3, 1), (1, 1), (5, 2)]),
    st.sampled_from([1, 1, 2, 18]),
    weight_kinds,
    schemes,
    st.booleans(),
)
def test_dynamic_convolution(bench, isa, shape, window, groups, kind, scheme, per_tensor):
    (taps, stride), channels = window, shape[-1]
    geometry = {"strides": (stride,) * 2, "before": (taps // 2,) * 2, "after": (taps // 2,) * 2}
    op = ops.DynamicConv(scheme=scheme, per_tensor=per_tensor, groups=groups, **geometry)
    check_dynamic(bench, op, shape, kind, (36, taps, taps, channels // groups))


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("scheme", ["uint8", "symmetric"])
def test_a_row_that_is_not_finite_spoils_only_itself(bench, isa, poison, scheme):
    net, x = Net(bench), bench.normal(2, 9000)
    x[0, 100] = poison
    weights = net.weights(("int8", True, "none", True), 5, 9000)
    net.results.append(net.b.dynamic_linear(net.add(x), weights, scheme=scheme))
    (y,) = bench.run(net.graph(net.results), net.inputs)
    assert np.isnan(y[0]).all()
    assert np.isfinite(y[1]).all()


def test_another_process_imports_the_weights_of_each_method(bench, tmp_path):
    net, kind = Net(bench), ("int8", True, "none", True)
    geometry = {"strides": (1, 1), "dilations": (1, 1), "before": (1, 1), "after": (1, 1)}
    x = net.tensor("int8", 1, 8, 8, 16)
    y = net.apply(ops.Conv(**geometry), x, net.weights(kind, 16, 3, 3, 16))
    net.apply(ops.Conv(groups=16, **geometry), y, net.weights(kind, 16, 3, 3, 1))
    net.model.save(tmp_path / "model.nnhal")
    script = (
        "import nnhal, numpy as np\n"
        "options = nnhal.Options(devices=['cpu'], fallback=False, cache_dir='cache')\n"
        "compiled = nnhal.compile('model.nnhal', options=options)\n"
        "x = np.arange(1024).astype(np.int8).reshape(1, 8, 8, 16)\n"
        "print(compiled.report.cache, *compiled.run({'x0': x})['y1'].ravel())"
    )
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
        for _ in range(2)
    )
    assert (first[0], second[0]) == ("miss", "hit")
    assert first[1:] == second[1:]
    assert len(set(first)) > 10


@examples
@given(
    st.sampled_from([1, 2, 7, 30]),
    st.sampled_from([8, 64, 200]),
    st.sampled_from([3, 16, 43]),
    st.sampled_from([None, 0, 1, 4, 5]),
    st.sampled_from([1, -1]),
)
def test_weights_at_the_bound_of_16_bit_sums_and_just_past_it(
    bench, isa, rows, depth, outputs, past, sign
):
    codes = bench.random.integers(-32, 33, (outputs, depth)).astype(np.int8)
    codes[-1, -8:] = 32 * sign
    if past is not None:
        codes[-1, past - 8 + 2 * (rows % 2)] += sign
    x = bench.random.integers(0, 256, (rows, depth), np.uint8)
    x[-1] = 255
    net = Net(bench)
    operands = net.add(x, UNIT), net.add(codes, UNIT, constant=True)
    target = net.b.constant(0, np.int32, UNIT).type
    net.results += net.b.apply(ops.Linear(), *operands, quantized=target)
    (sums,) = bench.run(net.graph(net.results), net.inputs)
    np.testing.assert_array_equal(sums, x.astype(int) @ codes.T.astype(int))


@pytest.mark.parametrize(("channels", "groups", "gap"), [(8, 1, 1), (32, 2, 1), (16, 1, 2)])
def test_windows_of_bounded_weights(bench, isa, channels, groups, gap):
    net = Net(bench)
    codes = bench.random.integers(-32, 33, (22, 3, 3, channels // groups)).astype(np.int8)
    operands = net.tensor("int8", 2, 9, 11, channels), net.add(codes, UNIT, constant=True)
    geometry = {"strides": (2, 2), "dilations": (gap, gap), "before": (1, 1), "after": (0, 1)}
    net.apply(ops.Conv(groups=groups, **geometry), *operands, dtype="int8")
    net.check()


@pytest.mark.parametrize("scheme", ["uint8", "int8", "symmetric"])
def test_bounded_weights_of_dynamic_products(bench, isa, scheme):
    def build(b, x):
        linear, filters = (
            b.constant(bench.random.integers(-32, 33, shape), np.int8, UNIT)
            for shape in ((21, 16), (21, 3, 3, 16))
        )
        conv = ops.DynamicConv(scheme=scheme, strides=(2, 2), before=(1, 1), after=(1, 1))
        return [*b.apply(ops.DynamicLinear(scheme=scheme), x, linear), *b.apply(conv, x, filters)]

    bench.agrees(build, bench.normal(2, 7, 9, 16), tolerance=1e-5)
