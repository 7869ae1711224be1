import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

shapes = st.lists(st.sampled_from([0, 1, 2, 3, 17, 70]), max_size=4).filter(
    lambda shape: np.prod(shape) < 50_000
)
numbers = st.sampled_from(["int8", "uint16", "int32", "uint64", "float32", "float64"])


def whole_numbers(bench, shape, dtype):
    x = bench.random.integers(-3, 4, shape).astype(dtype)
    if x.dtype.kind == "f":
        x[bench.random.random(shape) < 0.01] = np.nan
    return x


@given(st.data(), shapes, numbers, st.booleans())
def test_reductions_over_any_axes(bench, isa, data, shape, dtype, keep_dims):
    axes = [axis for axis in range(len(shape)) if data.draw(st.booleans())]
    names = ["reduce_sum", "reduce_max", "reduce_min"]
    names.append("reduce_mean" if dtype.startswith("float") else "reduce_prod")
    bench.agrees(
        lambda b, x: [getattr(b, name)(x, axes=axes, keep_dims=keep_dims) for name in names],
        whole_numbers(bench, shape, dtype),
        tolerance=1e-7 * (dtype == "float32"),
    )


@pytest.mark.parametrize("shape", [(2**21, 1), (2**19, 3)])
def test_long_sums_lose_nothing(bench, isa, shape):
    x = np.full(shape, 0.1, np.float32)
    bench.agrees(lambda b, x: b.reduce_sum(x, axes=[0]), x, tolerance=1e-7)


@given(st.data(), shapes.filter(lambda shape: shape and all(shape)), numbers, st.booleans())
def test_ordering_breaks_ties_by_index(bench, data, shape, dtype, largest):
    axis = data.draw(st.integers(0, len(shape) - 1))
    k = data.draw(st.integers(0, shape[axis]))

    def build(b, x):
        return [
            *b.top_k(x, axis=axis, k=k, largest=largest),
            b.arg_max(x, axis=axis),
            b.arg_min(x, axis=axis, keep_dims=True),
            *(b.cumulative(x, axis=axis, combine=way) for way in ("add", "max", "min")),
        ]

    bench.agrees(build, whole_numbers(bench, shape, dtype))


@pytest.mark.parametrize("shape", [(5, 1), (5, 17), (70, 130), (5, 3000)])
@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_with_values_that_are_not_finite(bench, isa, shape, axis):
    x = bench.normal(*shape) * 5
    x[0, 0], x[1, -1], x[2, -1] = -np.inf, np.nan, np.inf
    bench.agrees(
        lambda b, x: [b.softmax(x, axis=axis), b.log_softmax(x, axis=axis)], x, tolerance=1e-6
    )


@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_keeps_denormal_probabilities(bench, isa, axis):
    x = np.moveaxis(np.float32([[0, -90, -103, -104.5, -1e9]]), 1, axis).copy()
    [y] = bench.run(bench.graph(lambda b, x: b.softmax(x, axis=axis), x), [x])
    np.testing.assert_allclose(y, np.exp(x.astype(float)), rtol=1e-6, atol=2.0**-150)


@pytest.mark.parametrize("shape", [(2, 6), (2, 5, 3, 66), (1, 900, 24), (3, 1, 768)])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_normalisation_far_from_zero(bench, isa, shape, offset):
    def build(b, x, scale, bias):
        return [
            b.layer_norm(x, scale, bias, epsilon=1e-5),
            b.rms_norm(x, scale, epsilon=1e-5),
            b.silu(b.group_norm(x, scale, bias, groups=3, epsilon=1e-5)),
            b.batch_norm(x, scale, bias, b.add(bias, offset), b.abs(scale), epsilon=1e-3),
        ]

    x = bench.normal(*shape) + np.float32(offset)
    bench.agrees(build, x, bench.normal(shape[-1]), bench.normal(shape[-1]), tolerance=1e-6)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_log_probability_near_zero_keeps_its_digits(bench, isa, axis):
    x = np.float32([[0, -40, -40], [-40, 0, -40], [-40, -40, 0]])
    [y] = bench.run(bench.graph(lambda b, x: b.log_softmax(x, axis=axis), x), [x])
    np.testing.assert_allclose(np.diag(y), -2 * np.exp(-40.0), rtol=1e-6)
