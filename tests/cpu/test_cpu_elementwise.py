import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import nnhal

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float16", "float32", "float64"]
SPECIALS = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 0.5, -2.5, 3, 1e-40, -1e-40, 3e38, -3e38]


def samples(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.array([*SPECIALS, 65519.9, 6.1e-5, 3e-8, 300.7, 2.0**63], dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    limits = np.iinfo(dtype)
    small = [n for n in (-7, -2, -1, 0, 1, 2, 7, 8, 31, 64) if n >= limits.min]
    return np.array([limits.min, limits.max, limits.max - 1, *small], dtype)


def sweep():
    sizes = np.concatenate([np.geomspace(1e-44, 3e38, 4001), np.linspace(0, 12, 6001)])
    near_overflow = np.linspace(85, 106, 200)
    points = np.concatenate([sizes, -sizes, near_overflow, -near_overflow, SPECIALS])
    return points.astype(np.float32)


@pytest.mark.parametrize(
    ("name", "attributes", "floor"),
    [
        *[(name, {}, 0) for name in ("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "tanh")],
        *[(name, {}, 0) for name in ("erf", "sigmoid", "softplus", "hard_swish", "neg", "abs")],
        ("silu", {}, 1e-36),
        ("gelu", {}, 5e-8),
        ("gelu", {"approximate": True}, 5e-8),
        ("hard_sigmoid", {"alpha": 0.2}, 5e-8),
        ("elu", {"alpha": 0.7}, 0),
        ("leaky_relu", {"alpha": 0.1}, 0),
        ("clamp", {"low": 0, "high": 6}, 0),
    ],
)
def test_vector_functions_are_within_four_ulps(bench, isa, name, attributes, floor):
    x = sweep()
    graph = bench.graph(lambda b, x: getattr(b, name)(x, **attributes), x)
    [got], [want] = bench.run(graph, [x]), bench.expected(graph, [x])
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    bound = 4 * np.spacing(np.abs(want[finite])).astype(np.float64) + floor
    assert x[finite][~(np.abs(got[finite] - want[finite]) <= bound)].tolist() == []
    if name != "clamp":
        assert np.array_equal(np.signbit(got[x == 0]), np.signbit(want[x == 0]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_library_functions_agree_with_numpy(bench, dtype):
    x = samples(dtype)
    circular = ["sin", "cos", "tan", "asin", "acos", "atan"]
    for name in [*circular, "sinh", "cosh", "asinh", "acosh", "atanh", "exp", "log", "erf"]:
        graph = bench.graph(lambda b, x, name=name: getattr(b, name)(x), x)
        got, want = bench.run(graph, [x]), bench.expected(graph, [x])
        np.testing.assert_allclose(got, want, rtol=4 * np.finfo(dtype).eps, err_msg=name)


@pytest.mark.parametrize("dtype", [*INTEGERS, "float32", "float64"])
def test_arithmetic_is_exact_at_the_limits(bench, dtype):
    x = samples(dtype)
    integer = dtype in INTEGERS
    names = ["add", "sub", "mul", "maximum", "minimum", "equal", "not_equal", "less", "less_equal"]
    if integer:
        names += ["pow", "shift_left", "shift_right", "bitwise_and", "bitwise_or", "bitwise_xor"]
    bench.agrees(lambda b, x, y: [getattr(b, n)(x, y) for n in names], x[:, None], x)
    divisions = ["div", "rem", "mod", "floor_div"]
    divisors = x[x != 0] if integer else x
    bench.agrees(lambda b, x, y: [getattr(b, n)(x, y) for n in divisions], x[:, None], divisors)
    unary = ["neg", "abs", "sign", *(["bitwise_not"] if integer else ["floor", "round", "trunc"])]
    bench.agrees(lambda b, x: [getattr(b, n)(x) for n in unary], x)


@pytest.mark.parametrize("exponent", [2, 3, 0.5, -1])
def test_constant_powers(bench, exponent):
    x = np.append(bench.normal(70), np.float32([np.inf, -np.inf, np.nan]))
    bench.agrees(lambda b, x: b.pow(x, exponent), x, tolerance=2e-7)


def test_every_cast(bench, isa):
    for source in DTYPES:
        bench.agrees(lambda b, x: [b.cast(x, dtype=np.dtype(t)) for t in DTYPES], samples(source))


def test_halves_round_to_nearest_even(bench, isa):
    halves = np.arange(2**16).astype(np.uint16).view(np.float16)
    bench.agrees(lambda b, x: b.cast(x, dtype=np.dtype("float32")), halves)
    positive = halves[:0x7C00].astype(np.float32)
    ties = (positive[1:] + positive[:-1]) / 2
    near = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf)])
    bench.agrees(lambda b, x: b.cast(x, dtype=np.dtype("float16")), near)


@given(mutually_broadcastable_shapes(num_shapes=3, min_side=0, max_side=4, max_dims=8))
def test_select_broadcasts(bench, shapes):
    condition, x, y = (bench.normal(*shape) for shape in shapes.input_shapes)
    bench.agrees(lambda b, c, x, y: b.select(c, x, y), np.asarray(condition > 0), x, y)


def test_broadcasting_across_buffer_and_tile_edges(bench, isa):
    for rows, columns in itertools.product([1, 3, 700], [1, 3, 31, 33, 513, 4100]):
        rows = min(rows, 40_000 // columns)
        full, row, column = (
            bench.normal(rows, columns),
            bench.normal(columns),
            bench.normal(rows, 1),
        )
        bench.agrees(
            lambda b, f, r, c: [b.sub(f, r), b.div(c, f), b.mul(c, r), b.prelu(f, 2.0)],
            *(full, row, column),
        )


@pytest.mark.parametrize("name", ["div", "rem", "mod", "floor_div"])
def test_integer_division_by_zero_is_an_error(bench, name):
    x, y = np.int32([4, 5]), np.int32([2, 0])
    with pytest.raises(nnhal.InvalidArgumentError, match="division by zero"):
        bench.run(bench.graph(lambda b, x, y: getattr(b, name)(x, y), x, y), [x, y])
