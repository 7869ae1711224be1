import mmap

import numpy as np
import pytest

import nnhal
from nnhal.driver import OpenDevice, Settings, graph_of
from nnhal_openvino import support
from nnhal_openvino.emitter import Emitter, _with_slack
from nnhal_openvino.library import core
from nnhal_openvino.target import Target
from nnhal_openvino.translation import translate
from tests.vendor_drivers.subjects import (
    agrees,
    assert_close,
    encoder,
    model_of,
    normal,
    on,
    require,
    residual_network,
)


@pytest.fixture
def cpu():
    return require("openvino:CPU")


def test_int64_beyond_32_bits_is_never_silently_narrowed(cpu):
    x = np.array([1, 2])
    with pytest.raises(nnhal.UnsupportedError, match=str(2**40)):
        on(cpu, model_of(lambda b, x: b.minimum(x, 2**40), x=x))
    compiled = on(cpu, model_of(lambda b, x: b.maximum(x, b.constant(np.array([2**30, 0]))), x=x))
    assert compiled(x).tolist() == [2**30, 2]
    with pytest.raises(nnhal.InvalidArgumentError, match="32 bits"):
        compiled(x << 40)


GROWING = {
    "mul": lambda b, x: b.mul(x, x),
    "add": lambda b, x: b.add(x, x),
    "sub": lambda b, x: b.sub(x, 2**30),
    "neg": lambda b, x: b.neg(x),
    "abs": lambda b, x: b.abs(x),
    "running sum": lambda b, x: b.cumulative(b.maximum(x, 0), axis=0),
    "scatter": lambda b, x: b.scatter_elements(
        x, b.constant(np.arange(3)), x, axis=0, combine="add"
    ),
    "pad": lambda b, x: b.pad(x, before=(1,), after=(0,), value=2**40),
}


@pytest.mark.parametrize("name", GROWING)
def test_an_int64_result_beyond_32_bits_is_right_or_refused(cpu, name):
    x = np.array([50_000, 2**31 - 1, -(2**31)])
    model = model_of(GROWING[name], x=x)
    expected = on("reference", model)(x)
    assert np.abs(expected).max() >= 2**31
    np.testing.assert_array_equal(on(cpu, model, fallback=True)(x), expected)
    with pytest.raises(nnhal.UnsupportedError, match="int64 in 32 bits"):
        on(cpu, model)


def test_a_long_sort_is_left_to_another_device(cpu):
    x = normal(70_000)
    model = model_of(lambda b, x: b.top_k(x, k=x.shape[0], axis=0), x=x)
    with pytest.raises(nnhal.UnsupportedError, match="70000 of 70000 elements in quadratic time"):
        on(cpu, model)
    np.testing.assert_array_equal(on(cpu, model, fallback=True)(x)[0], np.sort(x)[::-1])
    few = model_of(lambda b, x: b.top_k(x, k=300, axis=0), x=x)
    np.testing.assert_array_equal(on(cpu, few)(x)[0], np.sort(x)[:-301:-1])


def test_integers_are_compared_exactly(cpu):
    x = np.array([2**24, 2**24 + 1, -(2**31), 2**31 - 1], np.int32)
    y = np.array([2**24 + 1, 2**24 + 1, 2**31 - 1, -(2**31)], np.int32)
    less, equal = on(cpu, model_of(lambda b, x, y: (b.less(x, y), b.equal(x, y)), x=x, y=y))(x, y)
    assert (less.tolist(), equal.tolist()) == ((x < y).tolist(), (x == y).tolist())


def test_a_channels_first_network_has_no_transposes_left(cpu):
    graph = graph_of(residual_network()[0])
    emit = Emitter({}, on_cpu=True)
    kinds = [op.get_type_name() for op in translate(emit, graph.nodes, graph.outputs).get_ops()]
    assert "Convolution" in kinds
    assert "Transpose" not in kinds


def test_properties_reach_the_device(cpu):
    options = {"openvino": {"properties": {"INFERENCE_PRECISION_HINT": "bf16"}}}
    compiled = agrees(cpu, *encoder(), tolerance=5e-2, driver_options=options)
    assert "half_floats" in compiled.report.deviations[cpu]
    assert "half_floats" not in on(cpu, encoder()[0]).report.deviations[cpu]


def test_an_unknown_property_is_rejected_with_the_known_ones(cpu):
    with pytest.raises(nnhal.InvalidArgumentError, match=r"SPEED.*NUM_STREAMS"):
        on(cpu, encoder()[0], driver_options={"openvino": {"properties": {"SPEED": 1}}})


def test_a_device_other_than_the_cpu_is_asked_what_it_runs(cpu, monkeypatch):
    class WithoutTanh:
        def query_model(self, model, *arguments):
            taken = core().query_model(model, *arguments)
            return {name: device for name, device in taken.items() if "Tanh" not in name}

    monkeypatch.setattr(support, "core", WithoutTanh)
    target = Target("CPU", Settings())
    target.kind = "gpu"
    graph = graph_of(model_of(lambda b, x: b.exp(b.tanh(b.cos(b.sin(x)))), x=normal(4, 5)))
    reason = "OpenVINO's CPU cannot run Tanh here"
    assert support.refusals(target, graph) == [None, None, reason, None]
    assert not any(support.refusals(target, graph_of(residual_network()[0])))


def test_a_reshape_and_a_convolution_may_read_one_tensor(cpu):
    def build(b, x):
        y = b.gelu(x)
        view = b.transpose(b.transpose(y, perm=(0, 1, 3, 2)), perm=(1, 0, 3, 2))
        return view, b.reshape(y, shape=(-1, 4)), b.conv(y, b.constant(normal(8, 1, 1, 4)))

    x = normal(1, 6, 12, 4)
    model = model_of(build, x=x)
    found = OpenDevice(cpu).context().prepare(graph_of(model)).run([x])
    for ours, expected in zip(found, on("reference", model)(x), strict=True):
        assert_close(ours, expected)


def test_weights_may_be_used_both_ways_round(cpu):
    def build(b, x):
        weights = b.constant(normal(20, 20))
        return b.linear(b.mat_mul(x, weights), weights)

    x = normal(3, 20)
    model = model_of(build, x=x)
    (found,) = OpenDevice(cpu).context().prepare(graph_of(model)).run([x])
    assert_close(found, x @ normal(20, 20) @ normal(20, 20).T)


@pytest.mark.parametrize("depth", [64, 128, 192])
def test_masked_attention_is_right_for_wide_heads(cpu, depth):
    shapes = dict.fromkeys("qkv", (1, 2, 70, depth)) | {"mask": (1, 1, 70, 70)}
    b = nnhal.Builder()
    inputs = [b.input(name, "float32", shape) for name, shape in shapes.items()]
    b.output("y", b.attention(*inputs, scale=depth**-0.5))
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(shape, np.float32) for shape in shapes.values()]
    found, expected = (
        nnhal.compile(b.build(), options=nnhal.Options(devices=[name], fallback=False))(*arrays)
        for name in (cpu, "reference")
    )
    assert expected.std() > 0.1
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_volume_of_one_channel_is_dilated_rightly(cpu):
    def build(b, x):
        return b.conv(x, b.constant(normal(1, 3, 2, 3, 1)), dilations=(2, 2, 1))

    x = normal(2, 10, 5, 10, 1)
    agrees(cpu, model_of(build, x=x), {"x": x})


def test_a_product_with_a_scalar_rounds_its_ties_to_even(cpu):
    stored, three, result = (nnhal.Quantization((2.0**-n,), (0,)) for n in (5, 6, 3))
    b = nnhal.Builder()
    x = b.dequantize(b.input("x", "int8", [256], quantization=stored))
    factor = b.dequantize(b.constant(np.array(96, np.int8), quantization=three))
    b.output("y", b.quantize(b.mul(x, factor), dtype="int8", quantization=result))
    steps = np.arange(-128, 128, dtype=np.int8)
    assert on(cpu, b.build())(steps).tolist() == np.rint(steps * 0.375).tolist()


@pytest.mark.parametrize(("largest", "order"), [(True, [0, 3, 1]), (False, [2, 1, 0])])
def test_top_k_tells_nan_from_infinity(cpu, largest, order):
    x = np.array([np.nan, np.inf, 2, np.nan], np.float32)
    model = model_of(lambda b, x: b.top_k(x, k=3, axis=0, largest=largest)[1], x=x)
    assert on(cpu, model)(x).tolist() == order


def test_a_narrow_constant_that_ends_a_page_gets_room_for_the_gather():
    page = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE), np.float16)
    page[-1] = 7
    moved = _with_slack(page)
    assert moved.base.nbytes >= page.nbytes + 3 and moved.tolist() == page.tolist()
    assert np.shares_memory(_with_slack(page[:-2]), page)
