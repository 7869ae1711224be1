import ctypes
import mmap
from dataclasses import replace
from functools import cached_property

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import nnhal
from nnhal import ops
from nnhal.driver import OpenDevice, Settings, TensorType, evaluate, graph_of

BYTES = ["int8", "uint8"]
NARROW = [*BYTES, *BYTES, "int16", "uint16"]
byte_types, narrow_types = st.sampled_from(BYTES), st.sampled_from(NARROW)
result_types = st.sampled_from([*BYTES, *NARROW, "float32"])
UNIT = nnhal.Quantization((1.0,), (0,))


def at_end_of_page(array):
    """A copy that a read past its end cannot survive."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), 1, 0)
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class Net:
    """A quantized graph that knows its values, so that each result gets a scale that suits it."""

    def __init__(self, bench):
        self.bench, self.random, self.b = bench, np.random.default_rng(0), nnhal.Builder()
        self.stored, self.inputs, self.results = {}, [], []

    def add(self, array, quantization=None, constant=False):
        if constant:
            value = self.b.constant(array, quantization=quantization)
        else:
            value = self.b.input(f"x{len(self.inputs)}", array.dtype, array.shape, quantization)
            self.inputs.append(array)
        self.stored[value] = array
        return value

    def tensor(self, dtype, *shape, constant=False, axis=None, zeros="shared"):
        if dtype == "float32":
            return self.add(self.random.standard_normal(shape, np.float32), constant=constant)
        info, count = np.iinfo(dtype), 1 if axis is None else shape[axis]
        middle, span = (info.min + info.max + 1) // 2, info.max - info.min
        shifts = self.random.integers(-span // 3, span // 3, count)
        points = (
            middle + {"own": shifts, "shared": shifts[:1].repeat(count), "none": 0 * shifts}[zeros]
        )
        quantization = nnhal.Quantization(self.random.uniform(2, 6, count) / span, points, axis)
        array = self.random.integers(info.min, info.max, shape, dtype, endpoint=True)
        return self.add(array, quantization, constant)

    def weights(self, kind, *shape, axis=0):
        dtype, by_channel, zeros, constant = kind
        axis = axis if by_channel else None
        return self.tensor(dtype, *shape, constant=constant, axis=axis, zeros=zeros)

    def bias(self, kind, count):
        if kind == "int32":
            array = self.random.integers(-(2**20), 2**20, count, np.int32)
            scales = self.random.uniform(1e-6, 3e-6, count)
            return [self.add(array, nnhal.Quantization(scales, [3] * count, 0), constant=True)]
        return [self.tensor("float32", count, constant=kind == "constant")] if kind else []

    def real(self, value):
        stored = self.stored[value]
        return value.quantization.dequantize(stored) if value.quantization else stored

    def apply(self, op, *inputs, dtype="int8", like=None):
        with np.errstate(all="ignore"):
            real = np.asarray(op.reference(*map(self.real, inputs)))
        if dtype == "float32" and like is None:
            (value,) = self.b.apply(op, *inputs)
            self.stored[value] = real
        else:
            dtype, quantization = (like.dtype, like.quantization) if like else (dtype, None)
            quantization = quantization or self.covering(real, dtype)
            target = TensorType(np.dtype(dtype), real.shape, quantization)
            (value,) = self.b.apply(op, *inputs, quantized=target)
            self.stored[value] = quantization.quantize(real, dtype)
        self.results.append(value)
        return value

    def covering(self, real, dtype):
        """All but the ends of the range, so that some results saturate."""
        info, finite = np.iinfo(dtype), real[np.isfinite(real)]
        low, high = finite.min(initial=-0.01), finite.max(initial=0.01)
        scale = (high - low) * self.random.uniform(0.8, 0.95) / min(info.max - info.min, 2**16)
        zero = 0 if dtype == "int32" else min(info.min - round(0.8 * low / scale), info.max)
        return nnhal.Quantization((scale,), (zero,))

    @cached_property
    def model(self):
        for i, value in enumerate(self.results):
            self.b.output(f"y{i}", value)
        return self.b.build()

    def graph(self, outputs):
        whole = graph_of(self.model)
        picked = tuple(whole.outputs[self.results.index(value)] for value in outputs)
        return replace(whole, outputs=picked)

    def check(self, exact=False):
        """Each operator is within a step of float64, given the inputs that it really got."""
        graph = self.graph(self.results)
        outputs = self.bench.run(graph, self.inputs)
        values = dict(zip([*graph.inputs, *graph.outputs], [*self.inputs, *outputs], strict=True))
        for node in graph.nodes:
            (want,) = evaluate(node, [values[v] if v.data is None else v.data for v in node.inputs])
            got = values[node.output]
            if exact:
                np.testing.assert_array_equal(got, want, strict=True)
            elif node.output.quantization:
                error = np.abs(got.astype(np.int64) - want)
                assert error.max(initial=0) <= 1
                # In float32, a fine step may lie too near a tie wherever its value occurs.
                misses = want[error > 0] if want.itemsize == 1 else np.unique(want[error > 0])
                assert misses.size <= 3 + 0.02 * error.size
            else:
                scale = np.abs(want[np.isfinite(want)]).max(initial=1)
                np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-6 * scale)
        guarded = [np.empty_like(output) for output in outputs]
        self.bench.prepare(graph, threads=1).execute([*map(at_end_of_page, self.inputs)], guarded)
        assert [a.tobytes() for a in guarded] == [a.tobytes() for a in outputs]
        return outputs

    def check_fused(self):
        """With only the last result kept, the others are fused away, yet still rounded."""
        want = self.check()[-1].astype(int)
        (got,) = self.bench.run(self.graph(self.results[-1:]), self.inputs)
        assert len(np.unique(got)) > 5
        assert (got != want).mean() < 0.002


@st.composite
def geometries(draw):
    rank = draw(st.integers(1, 3))

    def each(*choices):
        return tuple(draw(st.sampled_from(choices)) for _ in range(rank))

    window = each(1, 2, 3, 3, 5, 7) if rank < 3 else each(1, 2, 3)
    attributes = {"strides": each(1, 1, 2, 3), "dilations": each(1, 1, 1, 2)}
    attributes |= {"before": each(0, 0, 1, 3), "after": each(0, 0, 1, 3)}
    spare = each(*[(0, 40, 450), (0, 3, 9, 18), (0, 3)][rank - 1])
    axes = zip(
        window, spare, *(attributes[n] for n in ("dilations", "before", "after")), strict=True
    )
    return [max(1, (w - 1) * d + 1 - a - b) + n for w, n, d, a, b in axes], window, attributes


# Groups, and the input and output channels of each.
dense = st.sampled_from([(1, 1, 5), (1, 3, 32), (1, 20, 70), (1, 33, 48), (1, 8, 200), (3, 4, 6)])
depthwise = st.sampled_from([(8, 1, 1), (19, 1, 1), (96, 1, 1), (300, 1, 1), (5, 1, 2)])
# The type, whether scales are by channel, the zero points, and whether they are constant.
weight_kinds = st.tuples(
    byte_types, st.booleans(), st.sampled_from(["none", "none", "shared", "own"]), st.booleans()
)
bias_kinds = st.sampled_from(["int32", "constant", "input", None])
product_types = st.tuples(narrow_types, weight_kinds, bias_kinds, result_types | st.just("int32"))


@settings(max_examples=120)
@given(geometries(), dense | depthwise, product_types)
def test_convolution(bench, isa, geometry, channels, types):
    (sizes, window, attributes), (groups, inputs, outputs), net = geometry, channels, Net(bench)
    x = net.tensor(types[0], 2, *sizes, groups * inputs)
    weights = net.weights(types[1], groups * outputs, *window, inputs)
    bias = net.bias(types[2], groups * outputs)
    net.apply(ops.Conv(groups=groups, **attributes), x, weights, *bias, dtype=types[3])
    net.check()


@given(geometries(), dense | st.just((4, 1, 1)), product_types, st.integers(0, 2))
def test_transposed_convolution(bench, isa, geometry, channels, types, extension):
    (sizes, window, attributes), (groups, inputs, outputs), net = geometry, channels, Net(bench)
    sizes = [min(size, [210, 7, 3][len(sizes) - 1]) for size in sizes]
    attributes["after"] = tuple(after - extension for after in attributes["after"])
    axes = zip(sizes, window, *attributes.values(), strict=True)
    assume(all((n - 1) * s + (w - 1) * d >= a + b for n, w, s, d, a, b in axes))
    x = net.tensor(types[0], 2, *sizes, groups * inputs)
    weights = net.weights(types[1], groups * outputs, *window, inputs)
    bias = net.bias(types[2], groups * outputs)
    net.apply(ops.ConvTranspose(groups=groups, **attributes), x, weights, *bias, dtype=types[3])
    net.check()


matrix_sizes = st.tuples(
    st.sampled_from([1, 2, 7, 11, 200]),
    st.sampled_from([0, 1, 3, 16, 70, 1100]),
    st.sampled_from([1, 16, 17, 47, 64, 150]),
)


@given(matrix_sizes, product_types)
def test_linear(bench, isa, sizes, types):
    (rows, depth, columns), net = sizes, Net(bench)
    x, weights = net.tensor(types[0], rows, depth), net.weights(types[1], columns, depth)
    net.apply(ops.Linear(), x, weights, *net.bias(types[2], columns), dtype=types[3])
    net.check()


@given(matrix_sizes, product_types, st.sampled_from([((), ()), ((3,), ()), ((2, 1), (3,))]))
def test_matrix_product_with_broadcast_batches(bench, isa, sizes, types, batches):
    (rows, depth, columns), net = sizes, Net(bench)
    x = net.tensor(types[0], *batches[0], rows, depth)
    y = net.weights(types[1], *batches[1], depth, columns, axis=len(batches[1]) + 1)
    net.apply(ops.MatMul(), x, y, dtype=types[3])
    net.check()


def test_matrix_product_with_a_transposed_view(bench, isa):
    net = Net(bench)
    query, key = net.tensor("int8", 2, 4, 9, 20), net.tensor("int8", 2, 30, 4, 20)
    net.apply(ops.MatMul(), query, net.apply(ops.Transpose(perm=(0, 2, 3, 1)), key, like=key))
    net.check_fused()


@pytest.mark.parametrize(
    ("x", "weight", "depth"),
    [
        (np.uint8(255), np.int8(127), 4096),
        (np.uint8(255), np.int8(-128), 4096),
        (np.int8(-128), np.uint8(255), 33000),
        (np.uint8(255), np.uint8(255), 40000),
        (np.int16(-32768), np.int8(-128), 500),
        (np.int16(32767), np.uint8(255), 3000),
    ],
)
def test_sums_of_the_largest_products_are_exact_or_saturate(bench, isa, x, weight, depth):
    net = Net(bench)
    inputs = net.add(np.full((7, depth), x), UNIT), net.add(np.full((20, depth), weight), UNIT)
    net.apply(ops.Linear(), *inputs, like=TensorType(np.dtype("int32"), (), UNIT))
    (result,) = net.check(exact=True)
    assert (result == np.clip(int(x) * int(weight) * depth, -(2**31), 2**31 - 1)).all()


def test_results_halfway_between_steps_round_to_even(bench, isa):
    net = Net(bench)
    halves = TensorType(np.dtype("int8"), (), nnhal.Quantization((2.0,), (3,)))
    whole = TensorType(np.dtype("int8"), (), nnhal.Quantization((1.0,), (3,)))
    x = net.add(np.arange(-120, 120, dtype=np.int8).reshape(1, 240, 1), UNIT)
    one = net.add(np.ones((1, 1), np.int8), UNIT, constant=True)
    net.apply(ops.Linear(), x, one, like=halves)
    net.apply(ops.Quantize(), x, like=halves)
    net.apply(ops.Quantize(), net.add(np.arange(-99, 99, dtype=np.float32)), like=halves)
    net.apply(ops.Add(), x, net.add(np.ones((1, 240, 1), np.int8), UNIT), like=halves)
    pairs = net.add(np.repeat(np.arange(80, dtype=np.int8).reshape(40, 2), 512, axis=1), UNIT)
    net.apply(ops.ReduceMean(axes=(1,), keep_dims=False), pairs, like=whole)
    net.check(exact=True)


def test_a_channel_of_zero_weights_keeps_its_bias(bench, isa):
    net = Net(bench)
    array = net.random.integers(-127, 127, (3, 30), np.int8) * np.int8([[1], [0], [1]])
    weights = net.add(array, nnhal.Quantization((1e-3, 1e-30, 1e-3), (0, 0, 0), 0), constant=True)
    bias = net.add(np.float32([0.1, 0.4, -0.2]), constant=True)
    net.apply(ops.Linear(), net.tensor("int8", 50, 30), weights, bias)
    net.check()


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "float32"])
def test_a_bias_that_is_not_finite_saturates_or_gives_the_zero_point(bench, isa, dtype):
    net = Net(bench)
    bias = net.add(np.float32([0.5, np.nan, np.inf, -np.inf]), constant=True)
    weights = net.weights(("int8", True, "none", True), 4, 30)
    net.apply(ops.Linear(), net.tensor("int8", 50, 30), weights, bias, dtype=dtype)
    net.check()


def test_shared_weights_follow_the_scales_of_each_use(bench, isa):
    net = Net(bench)
    weights = net.weights(("int8", True, "none", True), 20, 30)
    for dtype in NARROW:
        net.apply(ops.Linear(), net.tensor(dtype, 9, 30), weights)
    net.check()


def convolve(net, x, groups=1, size=3):
    channels = x.shape[-1]
    weights = net.weights(("int8", True, "none", True), channels, size, size, channels // groups)
    pads = (size // 2,) * 2
    op = ops.Conv(groups=groups, strides=(1, 1), dilations=(1, 1), before=pads, after=pads)
    return net.apply(op, x, weights, *net.bias("int32", channels), dtype=x.dtype.name)


def swish(net, y, _):
    return net.apply(ops.Mul(), y, net.apply(ops.Sigmoid(), y, dtype="uint8"))


ENDINGS = {
    "clamp": lambda net, y, _: net.apply(ops.Clamp(low=-3, high=6), y, like=y),
    "swish": swish,
    "residual": lambda net, y, x: net.apply(ops.Add(), x, y),
    "scalar": lambda net, y, _: net.apply(ops.Sub(), net.tensor("int8", constant=True), y),
    "requantize": lambda net, y, _: net.apply(ops.Quantize(), y, dtype="uint8"),
    "flip": lambda net, y, _: net.apply(ops.Transpose(perm=(0, 2, 1, 3)), y, like=y),
    "pad": lambda net, y, _: net.apply(
        ops.Slice(starts=(0,) * 4, steps=(1,) * 4, shape=y.shape),
        net.apply(ops.Pad(before=(0, 1, 1, 0), after=(0,) * 4, value=0.5), y, like=y),
        like=y,
    ),
    "conv": lambda net, y, _: convolve(net, y, size=1),
}


@settings(max_examples=80)
@given(
    st.lists(st.sampled_from(sorted(ENDINGS)), min_size=1, max_size=3),
    byte_types,
    st.sampled_from([12, 32, 40, 72]),
    st.booleans(),
)
def test_fusion_changes_no_result(bench, isa, endings, dtype, channels, is_depthwise):
    net = Net(bench)
    x = net.apply(ops.Neg(), net.tensor(dtype, 1, 13, 13, channels), dtype=dtype)
    y = convolve(net, x, channels if is_depthwise else 1)
    for name in endings:
        y = ENDINGS[name](net, y, x)
    net.check_fused()


UNARY = [
    *(op() for op in (ops.Sigmoid, ops.Tanh, ops.HardSwish, ops.Silu, ops.Abs, ops.Sin)),
    *(op() for op in (ops.Exp, ops.Sqrt, ops.Sign, ops.Quantize)),
    ops.LeakyRelu(alpha=0.2),
    ops.Gelu(approximate=False),
    ops.Clamp(low=-0.5, high=1),
]


@given(st.sampled_from(UNARY), narrow_types, result_types, st.sampled_from([1, 70, 9000]))
def test_unary_functions(bench, isa, op, dtype, result, count):
    assume(result != "float32" or not isinstance(op, ops.Quantize))
    net = Net(bench)
    net.apply(op, net.tensor(dtype, count), dtype=result)
    net.check()


@settings(max_examples=100)
@given(
    st.sampled_from([ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Maximum, ops.Minimum, ops.Prelu]),
    st.tuples(narrow_types, result_types, result_types),
    st.sampled_from([(3, 30, 101), (2, 700, 3), (2, 50, 24)]),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
    st.booleans(),
)
def test_binary_functions_broadcast(bench, isa, op, types, shape, kept, constant):
    net = Net(bench)
    other = [size if keeps else 1 for size, keeps in zip(shape, kept, strict=True)]
    x, y = net.tensor(types[0], *shape), net.tensor(types[1], *other, constant=constant)
    net.apply(op(), *((x, y) if op is ops.Prelu or constant else (y, x)), dtype=types[2])
    net.check()


def test_floats_become_whole_numbers_as_in_the_reference(bench, isa):
    edges = [0, 1e-40, 0.3, 0.5, 1.5, 2.5, 2**23 - 0.5, 2**31, 2**32 + 512, 2**63, np.inf, np.nan]
    x = np.float32([*np.arange(-300, 300, 0.25), *edges, *np.negative(edges)])

    def build(b, x):
        casts = [b.cast(x, dtype=np.dtype(dtype)) for dtype in (*BYTES, "int32", "uint32")]
        return [b.floor(x), b.ceil(x), b.round(x), b.trunc(x), b.sign(x), *casts]

    bench.agrees(build, x)


def test_addition_reads_a_column_of_a_view(bench, isa):
    net = Net(bench)
    x = net.tensor("int8", 900, 5)
    column = net.apply(ops.Slice(starts=(0, 2), steps=(1, 1), shape=(900, 1)), x, like=x)
    net.apply(ops.Add(), column, net.tensor("uint8", 900, 1))
    net.check_fused()


@given(st.sampled_from([*NARROW, "int32"]), st.sampled_from([None, 0, 1, 2]), narrow_types)
def test_quantize_and_dequantize_along_any_axis(bench, isa, dtype, axis, other):
    net = Net(bench)
    x = net.tensor(dtype, 3, 5, 21, axis=axis, zeros="own")
    real = net.random.standard_normal((3, 5, 21), np.float32)
    real.flat[:4] = np.nan, np.inf, -np.inf, 1e30
    net.apply(ops.Dequantize(), x, dtype="float32")
    net.apply(ops.Quantize(), x, dtype=other)
    if dtype != "int32":
        net.apply(ops.Quantize(), net.add(real), like=x)
    net.check()


@given(geometries(), st.sampled_from([1, 20, 100]), narrow_types, result_types, st.booleans())
def test_pooling(bench, isa, geometry, channels, dtype, result, counts_padding):
    (sizes, window, attributes), net = geometry, Net(bench)
    x = net.tensor(dtype, 2, *sizes, channels)
    counted = {
        f"counted_{side}": tuple(n * counts_padding for n in attributes[side])
        for side in ("before", "after")
    }
    net.apply(ops.MaxPool(window=window, **attributes), x, dtype=result)
    net.apply(ops.MaxPool(window=window, **attributes), x, like=x)
    net.apply(ops.AveragePool(window=window, **attributes, **counted), x, dtype=result)
    net.check()


@given(
    st.sampled_from([ops.ReduceSum, ops.ReduceMean, ops.ReduceMax, ops.ReduceMin]),
    st.sampled_from([(2, 9, 7, 70), (1, 200, 180, 3), (1, 1, 1, 70000)]),
    st.sets(st.integers(0, 3), min_size=1),
    narrow_types,
    result_types,
)
def test_reductions(bench, isa, op, shape, axes, dtype, result):
    net = Net(bench)
    x = net.tensor(dtype, *shape)
    net.apply(op(axes=tuple(sorted(axes)), keep_dims=True), x, dtype=result)
    net.apply(op(axes=tuple(sorted(axes)), keep_dims=False), x, like=x)
    net.check()


@given(st.sampled_from([ops.Softmax, ops.LogSoftmax]), st.integers(0, 2), narrow_types, byte_types)
def test_softmax_along_any_axis(bench, isa, op, axis, dtype, result):
    net = Net(bench)
    net.apply(op(axis=axis), net.tensor(dtype, 4, 9, 37), dtype=result)
    net.check()


@given(st.sampled_from(["nearest", "linear", "cubic"]), narrow_types, st.booleans())
def test_resizing(bench, isa, mode, dtype, keeps_scale):
    net = Net(bench)
    x = net.tensor(dtype, 2, 5, 7, 19)
    net.apply(ops.Resize(shape=(11, 17), mode=mode), x, like=x if keeps_scale else None)
    net.check()


@given(st.integers(0, 2), narrow_types, narrow_types)
def test_concatenation_and_padding_respect_zero_points(bench, isa, axis, dtype, other):
    net = Net(bench)
    shapes = [[size if i == axis else 21 for i in range(3)] for size in (5, 1, 18)]
    x, y, z = map(net.tensor, (dtype, other, dtype), *zip(*shapes, strict=True))
    net.apply(ops.Concat(axis=axis), x, y, z, like=x)
    net.apply(ops.Pad(before=(1, 0, 2), after=(0, 3, 1)), x, like=x)
    net.check()


def test_movement_works_on_stored_values(bench, isa):
    net = Net(bench)
    x = net.tensor("int8", 6, 40)
    net.apply(ops.Reshape(shape=(12, 20)), x, like=x)
    net.apply(ops.Gather(axis=0), x, net.add(np.int32([5, 0, 2])), like=x)
    net.check(exact=True)


@given(
    st.sampled_from([ops.ArgMax, ops.ArgMin]),
    st.sampled_from([(300, 21), (9, 1), (40, 700), (1, 70000)]),
    st.integers(0, 1),
    narrow_types,
)
def test_the_first_of_equal_extremes_is_found(bench, isa, op, shape, axis, dtype):
    net = Net(bench)
    x = net.tensor(dtype, *shape)
    net.stored[x][:, : shape[1] // 2] //= 2
    net.apply(op(axis=axis), x, dtype="float32")
    net.check(exact=True)


@pytest.mark.parametrize(
    ("weights", "axis", "reason"),
    [("int16", None, "int16 as the weights"), ("int8", 1, "scales along axis 1")],
)
def test_a_refusal_says_why_and_the_host_stays_on_the_device(bench, weights, axis, reason):
    net = Net(bench)
    x = net.tensor("int8", 9, 30)
    y = net.apply(ops.Linear(), x, net.tensor(weights, 20, 30, axis=axis, constant=True))
    (answer,) = OpenDevice("cpu", Settings()).support(net.graph([y]))
    assert reason in answer
    options = nnhal.Options(devices=["cpu"], fallback=False)
    got = nnhal.compile(net.model, options=options)(*net.inputs)
    assert np.abs(got.astype(int) - net.stored[y]).max() <= 1
