"""What `onnxruntime` and `openvino` share: one model for all sizes, integer kernels, formulas."""

import sys
from collections import Counter

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal
from nnhal import Quantization, ops
from nnhal.driver import OpenDevice, TensorType, graph_of
from tests.vendor_drivers.subjects import assert_close, model_of, normal, on, require


@pytest.fixture(params=["onnxruntime:CPU", "openvino:CPU"], scope="module")
def library(request):
    return require(request.param)


@pytest.fixture
def compiled_models(library, monkeypatch):
    """Those that the library compiles from now on, but for its probe."""
    context, made = type(OpenDevice(library).context().handle), []
    compile = context.compile

    def recording(self, graph):
        model = compile(self, graph)
        made.extend([model] * ([x.shape for x in graph.inputs] != [(1, 4, 4, 64)]))
        return model

    monkeypatch.setattr(context, "compile", recording)
    return made


def decoder():
    b = nnhal.Builder()
    tokens = b.input("tokens", "int64", ["batch", "length"])
    batch, length = tokens.shape

    def heads(x, count, seed):
        projected = b.linear(x, b.constant(normal(8 * count, 32, seed=seed) / 6))
        return b.transpose(b.reshape(projected, shape=(batch, length, count, 8)), perm=(0, 2, 1, 3))

    x = b.gather(b.constant(normal(50, 32)), tokens, axis=0)
    mixed = b.attention(heads(x, 4, 1), heads(x, 2, 2), heads(x, 2, 3), scale=0.35, causal=True)
    x = b.add(x, b.reshape(b.transpose(mixed, perm=(0, 2, 1, 3)), shape=(batch, length, 32)))
    x = b.layer_norm(x, normal(32), normal(32, seed=1), epsilon=1e-5)
    b.output("y", b.concat(b.slice_axis(x, 1, -1), b.slice_axis(x, 1, step=-1), axis=1))
    shapes = [(1, 5), (3, 1), (2, 17), (1, 6)]
    return b.build(), [np.random.default_rng(0).integers(0, 50, shape) for shape in shapes]


def pyramid():
    b = nnhal.Builder()
    x = b.input("x", "float32", ["batch", "rows", "columns", 3])
    x = b.clamp(b.conv(x, normal(16, 3, 3, 3) / 5, before=(1, 1), after=(1, 1)), low=0)
    x = b.max_pool(x, window=(3, 3), strides=(2, 2), before=(1, 1), after=(1, 1))
    x = b.resize(x, shape=(2 * x.shape[1], 2 * x.shape[2]), mode="nearest")
    gate = b.sigmoid(b.reduce_mean(x, axes=[1, 2], keep_dims=True))
    b.output("y", b.conv(b.pad_axis(b.mul(x, gate), 1, 0, 2), normal(4, 1, 1, 16)))
    return b.build(), [normal(1, 8, 6, 3), normal(2, 1, 9, 3), normal(1, 15, 15, 3)]


@pytest.mark.parametrize("subject", [decoder, pyramid])
def test_one_model_serves_all_sizes(library, compiled_models, subject, tmp_path):
    model, inputs = subject()
    compiled, reference = on(library, model), on("reference", model)
    for x in inputs:
        assert_close(compiled(x), reference(x))
    assert len(compiled_models) == 1
    for cache in ("miss", "hit"):
        stored = on(library, model, cache_dir=tmp_path)
        assert stored.report.cache == cache
        assert_close(stored(inputs[-1]), reference(inputs[-1]))
    assert len(compiled_models) == 2


def test_empty_tensors_and_long_sums_get_models_of_their_own(library, compiled_models):
    b = nnhal.Builder()
    b.output("y", b.reduce_sum(b.input("x", "float32", ["n", 2]), axes=[0]))
    compiled = on(library, b.build())
    for count, models in ((3, 1), (500_000, 2), (0, 3), (900, 3)):
        x = np.full((count, 2), [0.1, -0.3], np.float32)
        np.testing.assert_allclose(compiled(x), x.sum(0, np.float64), rtol=1e-4)
        assert len(compiled_models) == models


def test_an_index_is_checked_against_the_size_of_its_call(library, compiled_models):
    b = nnhal.Builder()
    x, i = b.input("x", "float32", ["n", 3]), b.input("i", "int64", [1, 2])
    b.output("y", b.add(b.gather(x, np.array([4]), axis=0), b.gather_nd(x, i)))
    compiled, x = on(library, b.build()), normal(7, 3)
    assert_close(compiled(x, np.array([[-1, 1]])), x[[4]] + x[-1, 1])
    for rows, index in ((4, 0), (5, 5)):
        with pytest.raises(nnhal.InvalidArgumentError, match="out of range"):
            compiled(x[:rows], np.array([[index, 0]]))
    assert len(compiled_models) == 1


def test_what_needs_numbers_is_compiled_for_each_size(library, compiled_models):
    b = nnhal.Builder()
    b.output("y", b.cumulative(b.input("x", "float32", ["n"]), axis=0, combine="max"))
    compiled = on(library, b.build())
    for x in (normal(5), normal(9)):
        np.testing.assert_array_equal(compiled(x), np.maximum.accumulate(x))
    assert len(compiled_models) == 2


def quantized_block(dtype, largest, bias=0):
    """Its weights all have the sign of their channel, so that products saturate where they can."""
    b, low = nnhal.Builder(), int(np.iinfo(dtype).min)
    generator, signs = np.random.default_rng(0), np.resize([1, -1], (16, 1, 1, 1))

    def activation(scale, zero_point):
        return TensorType(np.dtype(dtype), (), Quantization((scale,), (low + zero_point,)))

    x = b.input("x", dtype, [1, 6, 6, 32], activation(1 / 255, 0).quantization)
    steps = generator.integers(largest - 9, largest, (16, 3, 3, 32), endpoint=True) * signs
    scales = np.linspace(0.5, 1, 16) / largest / 288
    weights = b.constant(steps, "int8", Quantization(tuple(scales), (0,) * 16, 0))
    offsets = np.linspace(-1000, 1000, 16) + bias * np.eye(16)[0]
    biases = b.constant(offsets, "int32", Quantization(tuple(scales / 255), (0,) * 16, 0))
    conv = ops.Conv(before=(1, 1), after=(1, 1))
    (y,) = b.apply(conv, x, weights, biases, quantized=activation(1 / 128, 128))
    b.output("y", b.apply(ops.MaxPool(window=(2, 2)), y, quantized=y.type)[0])
    return b.build(), (generator.integers(150, 256, (1, 6, 6, 32)) + low).astype(dtype)


def kernels(library, model):
    if library.startswith("onnxruntime"):
        return Counter(node.op_type for node in onnx.load_from_string(model.export()).graph.node)
    facts = (node.rt_info for node in model._compiled.get_runtime_model().get_ops())
    return Counter(
        f"{x['layerType'].astype(str)} {x['runtimePrecision'].astype(str)}" for x in facts
    )


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("largest", [64, 127])
def test_a_quantized_layer_runs_as_integers_and_never_saturates(
    library, compiled_models, dtype, largest
):
    model, x = quantized_block(dtype, largest)
    expected = on("reference", model)(x).astype(int)
    assert np.ptp(expected) > 100
    assert np.abs(on(library, model)(x) - expected).max() <= 1
    found = kernels(library, *compiled_models)
    in_floats = largest > 64 and library.startswith("openvino")
    if in_floats and sys.modules["nnhal_openvino.context"]._saturates("CPU"):
        assert found["Convolution f32"] == 1
    else:
        assert found["QLinearConv"] + found["Convolution u8"] + found["Convolution i8"] == 1


def test_a_bias_at_the_end_of_int32_does_not_wrap_around(library):
    model, x = quantized_block("uint8", 64, bias=2**31 - 2000)
    expected = on("reference", model)(x).astype(int)
    assert np.abs(on(library, model)(x) - expected).max() <= 1 and expected[..., 0].min() == 255


def directly(library, function, *arrays):
    model = model_of(function, **{f"x{i}": x for i, x in enumerate(arrays)})
    partition = OpenDevice(library).context().prepare(graph_of(model))
    return lambda *given: partition.run(given)


def test_integer_division_and_shifts_are_exact(library):
    def operators(b, x, y):
        return b.div(x, y), b.rem(x, y), b.shift_left(x, y), b.shift_right(x, y)

    run = directly(library, operators, *[np.zeros(8, np.int32)] * 2)
    edges = st.sampled_from([-(2**31), 2**31 - 1, 2**24 + 1, -1, 31, 32])
    numbers = st.one_of(st.integers(-(2**31), 2**31 - 1), st.integers(-40, 40), edges)

    @settings(max_examples=40)
    @given(st.lists(st.tuples(numbers, numbers.filter(bool)), min_size=8, max_size=8))
    def check(pairs):
        x, y = np.ascontiguousarray(np.int32(pairs).T)
        rest = np.fmod(x.astype(int), y)
        expected = [(x - rest) // y, rest, np.left_shift(x, y), np.right_shift(x, y)]
        np.testing.assert_array_equal(run(x, y), np.array(expected).astype(np.int32))

    check()


def test_the_remainder_of_floats_is_exact(library):
    x, y = (normal(400, seed=n) * np.float32(10) ** (normal(400, seed=n + 2) * 8) for n in (0, 1))
    x[:5], y[:5] = [3e38, -7, 5, np.inf, 1], [2e-38, np.inf, 5, 2, 0]
    with np.errstate(invalid="ignore"):
        expected = np.fmod(x, y)
    np.testing.assert_array_equal(
        *directly(library, lambda b, x, y: b.rem(x, y), x, y)(x, y), expected
    )


def test_functions_by_formula_are_accurate_near_zero_and_on_the_axes(library):
    x = np.float32([*np.geomspace(1e-20, 30, 99), *-np.geomspace(1e-20, 0.99, 99), 0, -0.0])
    y = np.resize(np.float32([1, -2, 0, -0.0, np.inf, -np.inf, 1e-9]), x.shape)
    run = directly(library, lambda b, x, y: (b.expm1(x), b.log1p(x), b.atan2(x, y)), x, y)
    wide = x.astype(float)
    expected = [np.expm1(wide), np.log1p(wide), np.arctan2(wide, y)]
    np.testing.assert_allclose(run(x, y), expected, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["kws_int8", "resnet8_int8", "mobilenet_v1_uint8"])
def test_a_public_quantized_model_runs_whole(library, models, name):
    model = nnhal.convert(next(models.rglob(f"{name}.tflite")))
    (port,), compiled, exact = model.inputs, on(library, model), on("cpu", model)
    limits, generator = np.iinfo(port.dtype), np.random.default_rng(0)
    inputs = generator.integers(
        limits.min // 4, limits.max // 4, (8, 1, *port.shape[1:]), port.dtype
    )
    found, expected = (np.array([run(x) for x in inputs], int) for run in (compiled, exact))
    assert np.abs(found - expected).mean() < 1 < np.ptp(expected)


@pytest.mark.slow
def test_a_public_detector_has_one_model_for_all_pictures(library, compiled_models, models):
    model = nnhal.convert(next(models.rglob("yunet_dynamic.onnx")))
    compiled, exact = on(library, model), on("cpu", model)
    for rows, columns in ((64, 96), (160, 32)):
        inputs = {model.inputs[0].name: 128 + 50 * normal(1, 3, rows, columns)}
        for name, found in compiled.run(inputs).items():
            np.testing.assert_allclose(found, exact.run(inputs)[name], atol=1e-4)
    assert len(compiled_models) == 1


def test_two_layers_may_differ_only_in_their_bias(library):
    b, generator = nnhal.Builder(), np.random.default_rng(0)
    x = b.input("x", "int8", [1, 7, 7, 40], Quantization((1 / 64,), (-90,)))
    steps = generator.integers(-127, 127, (40, 3, 3, 40))
    weights = b.constant(steps, "int8", Quantization((1 / 512,), (0,)))
    conv = ops.Conv(strides=(2, 2), before=(1, 1), after=(1, 1))
    for seed in (1, 2):
        result = TensorType(x.dtype, (), Quantization((seed / 16,), (-43,)))
        b.output(f"y{seed}", *b.apply(conv, x, weights, normal(40, seed=seed), quantized=result))
    model, x = b.build(), generator.integers(-128, 0, x.shape, np.int8)
    for found, expected in zip(on(library, model)(x), on("reference", model)(x), strict=True):
        assert np.abs(found.astype(int) - expected).max() <= 1 < np.ptp(expected.astype(int))
