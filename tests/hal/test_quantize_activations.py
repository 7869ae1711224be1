"""`nnhal.quantize` with calibration. The float model on `reference` is the truth."""

import json
import tracemalloc
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import nnhal
from nnhal import ops
from nnhal.cli.main import main
from nnhal.driver import graph_of
from nnhal.model.model import network_of
from tests.hal.graphs import model_of


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def weights(seed, *shape):
    return normal(seed, *shape) / np.float32(np.sqrt(np.prod(shape[1:])))


def samples(*shape, count=16, first=100):
    return [{"x": normal(first + i, *shape)} for i in range(count)]


def mlp(b, x):
    with b.source("first"):
        x = b.clamp(b.linear(x, weights(0, 64, 32), normal(1, 64)), low=0)
    with b.source("second"):
        return b.linear(x, weights(2, 16, 64))


def convolutions(b, x):
    same = {"before": (1, 1), "after": (1, 1)}
    x = b.clamp(b.conv(x, weights(0, 16, 3, 3, 3), normal(1, 16), **same), low=0)
    y = b.clamp(b.conv(x, weights(2, 16, 3, 3, 1), groups=16, **same), low=0, high=6)
    x = b.clamp(b.add(x, b.conv(y, weights(3, 16, 1, 1, 16))), low=0)
    x = b.max_pool(x, window=(2, 2), strides=(2, 2))
    x = b.concat(x, b.conv(x, weights(4, 8, 3, 3, 8), groups=2, **same), axis=3)
    x = b.conv_transpose(x, weights(5, 8, 2, 2, 24), strides=(2, 2))
    return b.linear(b.reduce_mean(x, axes=(1, 2)), weights(6, 16, 8))


def error(model, quantized, tests, **options):
    results = []
    for each, devices in ((model, {"devices": ["reference"]}), (quantized, options)):
        compiled = nnhal.compile(each, options=nnhal.Options(**{"devices": ["cpu"], **devices}))
        outputs = [y for x in tests for y in compiled.run(x).values()]
        results.append(np.concatenate([y.ravel() for y in outputs]).astype(float))
    assert results[0].std() > 0
    return np.linalg.norm(results[1] - results[0]) / np.linalg.norm(results[0])


def products(model):
    kinds = ops.Conv | ops.ConvTranspose | ops.Linear
    return [node for node in network_of(model).graph.walk() if isinstance(node.op, kinds)]


def input_types(model):
    return [str(node.inputs[0].dtype) for node in products(model)]


@pytest.mark.parametrize(("activations", "bound"), [("int8", 0.03), ("int16", 0.012)])
def test_a_network_computes_in_integers_between_two_conversions(activations, bound, tmp_path):
    model = model_of(convolutions, x=[1, 8, 8, 3])
    model.save(tmp_path / "before.nnhal")
    made = nnhal.quantize(model, activations=activations, calibration=iter(samples(1, 8, 8, 3)))
    made.save(tmp_path / "q.nnhal")
    quantized = nnhal.load(tmp_path / "q.nnhal")
    assert (quantized.inputs, quantized.outputs) == (model.inputs, model.outputs)
    assert input_types(quantized) == [activations] * 6
    assert all(node.inputs[1].quantization.axis == 0 for node in products(quantized))
    kinds = [op.type for op in quantized.ops]
    assert (kinds.count("Quantize"), kinds.count("Dequantize")) == (1, 0)
    tests = samples(1, 8, 8, 3, first=0)
    assert 0 < error(model, quantized, tests, fallback=False) < bound
    assert error(model, quantized, tests[:2], devices=["reference"]) < bound
    model.save(tmp_path / "after.nnhal")
    assert (tmp_path / "after.nnhal").read_bytes() == (tmp_path / "before.nnhal").read_bytes()


SPREAD = np.geomspace(0.01, 1, 32).astype(np.float32)
OUTLIERS = np.where(np.arange(32) % 16 == 3, 200, 1).astype(np.float32)


def after_a_norm(b, x):
    y = b.layer_norm(x, OUTLIERS, 20 * OUTLIERS, epsilon=1e-5)
    matrix = weights(0, 32, 32) / OUTLIERS
    return b.linear(y, matrix, -matrix @ (20 * OUTLIERS))


def after_a_function(b, x):
    return b.linear(b.mul(b.sin(x), b.mul(x, OUTLIERS)), weights(0, 32, 32) / OUTLIERS)


def depthwise(b, x):
    x = b.clamp(b.conv(x, weights(0, 32, 1, 1, 32) * SPREAD[:, None, None, None]), low=0, high=6)
    return b.conv(x, weights(1, 32, 3, 3, 1) / SPREAD[:, None, None, None], groups=32)


@pytest.mark.parametrize(
    ("network", "bound"), [(after_a_norm, 0.03), (after_a_function, 0.05), (depthwise, 0.07)]
)
def test_channels_of_very_different_sizes_keep_their_precision(network, bound):
    model = model_of(network, x=[1, 6, 6, 32])
    quantized = nnhal.quantize(model, activations="int8", calibration=samples(1, 6, 6, 32))
    assert set(input_types(quantized)) == {"int8"}
    assert error(model, quantized, samples(1, 6, 6, 32, first=0)) < bound


def test_a_range_serves_the_channels_that_matter_and_not_the_extreme():
    matrix = weights(0, 16, 32) * (np.arange(32) > 0)
    model = model_of(lambda b, x: b.conv(x, matrix.reshape(16, 1, 32)), x=[1, 4096, 32])
    data = samples(1, 4096, 32, count=2)
    data[1]["x"][0, 5, 0] = 7
    (layer,) = products(nnhal.quantize(model, activations="int8", calibration=data))
    (high,) = layer.inputs[0].quantization.dequantize(np.array([127]))
    assert 4 < high < 6


def test_the_bias_makes_up_for_the_rounding_of_weights():
    matrix = weights(0, 16, 256)
    model = model_of(lambda b, x: b.linear(x, matrix), x=[8, 256])
    data = [{"x": 50 + sample["x"] / 8} for sample in samples(8, 256)]
    (layer,) = products(nnhal.quantize(model, activations="int16", calibration=data))
    rounded, bias = (x.quantization.dequantize(x.data) for x in layer.inputs[1:])
    mean = np.mean([sample["x"] for sample in data], (0, 1), float)
    drift = (rounded - matrix) @ mean
    assert np.abs(drift + bias).max() < 0.01 * np.abs(drift).max()


@settings(max_examples=12)
@given(st.sampled_from([1e-12, 1e-3, 1, 1e8]), st.sampled_from([0, 1, 1e4]), st.integers(0, 99))
def test_any_magnitude_with_dead_channels_and_large_biases(size, bias, seed):
    matrix = weights(seed, 16, 64) * (np.arange(16) % 4 > 0)[:, None] * (np.arange(64) != 5)
    offsets = (bias * size * normal(seed, 16)).astype(np.float32)
    model = model_of(lambda b, x: b.linear(x, matrix.astype(np.float32), offsets), x=[4, 64])
    data = [{"x": s["x"] * (size * (np.arange(64) != 9)).astype("f4")} for s in samples(4, 64)]
    assert error(model, nnhal.quantize(model, activations="int8", calibration=data), data) < 0.025


def test_symbolic_sizes_state_and_control_flow(tmp_path):
    b = nnhal.Builder()
    x, flag = b.input("x", np.float32, ["n", 32]), b.input("flag", bool, [])
    state = b.state("h", np.zeros((1, 32), np.float32))
    x = b.add(x, b.linear(state, weights(0, 32, 32)))
    branches = [lambda seed=seed: [b.linear(b.sin(x), weights(seed, 32, 32))] for seed in (1, 2)]
    (y,) = b.cond(flag, *branches)
    _, y = b.while_loop(
        lambda i, v: b.less(i, 3),
        lambda i, v: [b.add(i, 1), b.tanh(b.linear(v, weights(3, 32, 32)))],
        [b.constant(0), y],
    )
    b.update(state, b.reduce_mean(y, axes=[0], keep_dims=True))
    b.output("y", y)
    model = b.build()
    data = [{"x": normal(i, 5 + i % 7, 32), "flag": np.array(i % 2 == 0)} for i in range(40)]
    nnhal.quantize(model, activations="int8", calibration=data[:30]).save(tmp_path / "q.nnhal")
    quantized = nnhal.load(tmp_path / "q.nnhal")
    assert input_types(quantized) == ["int8"] * 4
    assert quantized.inputs == model.inputs
    assert 0 < error(model, quantized, data[30:]) < 0.05
    assert (
        error(
            model,
            nnhal.quantize(model, activations="int8", calibration=data[:30], max_error=0.015),
            data[30:],
        )
        < 0.015
    )
    with pytest.warns(UserWarning, match="1 layers keep float activations"):
        partly = nnhal.quantize(model, activations="int8", calibration=data[:30:2])
    assert error(model, partly, data[30:]) < 0.05


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_other_floats_keep_their_inputs_and_outputs(dtype):
    b = nnhal.Builder()
    x = b.clamp(b.linear(b.input("x", dtype, [4, 32]), weights(0, 32, 32).astype(dtype)), low=0)
    b.output("y", b.linear(x, weights(1, 16, 32).astype(dtype)))
    model, data = b.build(), [{"x": s["x"].astype(dtype)} for s in samples(4, 32)]
    quantized = nnhal.quantize(model, activations="int8", calibration=data)
    assert (input_types(quantized), quantized.outputs) == (["int8"] * 2, model.outputs)
    assert error(model, quantized, data) < 0.03


def test_weights_of_4_bits_go_in_blocks_beside_integer_convolutions():
    def network(b, x):
        return b.linear(b.conv(x, weights(0, 32, 3, 3, 3)), weights(1, 32, 32))

    model, data = model_of(network, x=[1, 6, 6, 3]), samples(1, 6, 6, 3)
    quantized = nnhal.quantize(model, weights="int4", activations="int8", calibration=data)
    assert [layer.precision for layer in quantized.report.layers] == ["int8", "int4 weights"]
    assert error(model, quantized, data) < 0.12


def one_bad_layer(b, x):
    """The second takes small differences of large numbers."""
    x = b.linear(x, weights(0, 32, 32))
    with b.source("fragile"):
        both = b.concat(b.add(b.mul(b.sin(x), 20), x), b.mul(b.sin(x), 20), axis=1)
        x = b.linear(both, np.concatenate([np.eye(32), -np.eye(32)], 1).astype(np.float32))
    return b.linear(b.tanh(x), weights(1, 32, 32))


def test_max_error_raises_the_layer_that_hurts_most():
    model, data, tests = (
        model_of(one_bad_layer, x=[8, 32]),
        samples(8, 32, count=40),
        samples(8, 32, first=0),
    )
    assert error(model, nnhal.quantize(model, activations="int8", calibration=data), tests) > 0.04
    quantized = nnhal.quantize(model, activations="int8", calibration=data, max_error=0.04)
    assert error(model, quantized, tests) < 0.04
    assert input_types(quantized) == ["int8", "int16", "int8"]
    report = quantized.report
    assert max(report.layers, key=lambda layer: layer.output_error).source == "fragile"
    assert (report.samples, report.measured_samples) == (40, 10)
    assert report.error == pytest.approx(error(model, quantized, data[1::4]), rel=0.01)
    with pytest.raises(nnhal.UnsupportedError, match="max_error=1e-06 cannot be met"):
        nnhal.quantize(model, activations="int8", calibration=data, max_error=1e-6)


def test_max_error_for_weights_alone():
    model = model_of(mlp, x=[8, 32])
    quantized = nnhal.quantize(model, weights="int4", calibration=samples(8, 32), max_error=0.02)
    assert error(model, quantized, samples(8, 32, first=0)) < 0.02
    assert [layer.precision for layer in quantized.report.layers] == ["int8 weights"] * 2


def only(dtype, weights="int8", per_channel=True, symmetric=False, same_ranges=()):
    """What an NPU takes: no float, and neither Quantize nor Dequantize."""

    def takes(node):
        tensors = [*node.inputs, *node.outputs]
        if isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.Linear):
            x, w, *bias, y = tensors
            if w.dtype != weights or any(b.dtype != np.int32 for b in bias):
                return False
            if not per_channel and w.quantization.axis is not None:
                return False
            tensors = [x, y]
        if not all(x.dtype == dtype and x.quantization for x in tensors):
            return False
        if isinstance(node.op, same_ranges) and len({x.quantization for x in tensors}) > 1:
            return False
        return not (symmetric and any(x.quantization.zero_points[0] for x in tensors))

    return takes


def on_the_host(quantized):
    report = nnhal.compile(quantized, options=nnhal.Options(devices=["npu"])).report
    assert [entry.device for entry in report.partitions] == ["cpu", "npu", "cpu"]
    types = {op.name: op.type for op in quantized.ops}
    return [types[name] for entry in report.partitions[::2] for name in entry.ops]


@pytest.mark.parametrize(
    "takes",
    [
        only("int8", same_ranges=(ops.Concat, ops.MaxPool, ops.Clamp)),
        only("int8", symmetric=True, per_channel=False),
        only("uint8", "uint8", per_channel=False, same_ranges=(ops.ReduceMean,)),
        only("int16", symmetric=True),
    ],
)
def test_a_device_gets_the_scheme_that_it_claims(device, takes):
    device("npu", takes)
    model = model_of(lambda b, x: b.sigmoid(convolutions(b, x)), x=[1, 8, 8, 3])
    quantized = nnhal.quantize(model, calibration=samples(1, 8, 8, 3), device="npu")
    assert on_the_host(quantized) == ["Quantize", "Dequantize"]
    assert quantized.report.partitions == ["cpu", "npu", "cpu"]
    assert error(model, quantized, samples(1, 8, 8, 3, count=4, first=0), devices=["npu"]) < 0.02


def test_a_composite_that_the_device_lacks_is_quantized_in_parts(device):
    device("npu", lambda node: only("int8")(node) and not isinstance(node.op, ops.Silu))
    model = model_of(lambda b, x: b.linear(b.silu(mlp(b, x)), weights(3, 8, 16)), x=[32, 32])
    quantized = nnhal.quantize(model, activations="int8", calibration=samples(32, 32), device="npu")
    assert on_the_host(quantized) == ["Quantize", "Dequantize"]
    assert error(model, quantized, samples(32, 32, first=0), devices=["npu"]) < 0.04
    with pytest.raises(nnhal.UnsupportedError, match="Give activations='int8'"):
        nnhal.quantize(model, activations="int16", calibration=samples(32, 32), device="npu")
    with pytest.warns(UserWarning, match="layers stay in floats"):
        exact = nnhal.quantize(model, calibration=samples(32, 32), device="npu", max_error=0.02)
    assert error(model, exact, samples(32, 32, first=0), devices=["npu"]) < 0.02


def test_resnet_18_runs_whole_on_a_device_that_has_int8_alone(device):
    torch = pytest.importorskip("torch")
    from benchmarks.quantizing.resnet18 import resnet18

    device("npu", only("int8"))
    torch.manual_seed(0)
    model = nnhal.convert(resnet18(width=8), (torch.zeros(1, 3, 32, 32),))
    data = [torch.randn(1, 3, 32, 32) for _ in range(12)]
    quantized = nnhal.quantize(model, activations="int8", calibration=data[:10], device="npu")
    assert on_the_host(quantized) == ["Quantize", "Dequantize"]
    tests = [{model.inputs[0].name: x.numpy()} for x in data[10:]]
    assert error(model, quantized, tests, devices=["npu"]) < 0.03
    assert quantized.report.layers[1].source == "layer1.0.conv1"


GOOD = normal(0, 2, 32)


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        (None, "`activations` needs `calibration`"),
        ([], "`calibration` is empty: sample 0 should have the inputs 'x'"),
        ({"x": GOOD}, "must be an iterable of samples"),
        ([GOOD, GOOD[:, :31]], r"sample 1: input 'x'.*\[2, 31\]"),
        ([GOOD, GOOD[0]], r"sample 1: input 'x'.*\[32\]"),
        ([GOOD, GOOD[:0]], "sample 1: input 'x' is empty"),
        ([GOOD, {"y": GOOD}], "sample 1: missing input 'x'; unknown input 'y'"),
        ([GOOD, GOOD.astype(int)], "sample 1: input 'x': expected float32"),
        ([GOOD, None], "sample 1: input 'x'"),
        (
            [GOOD, GOOD, np.where(GOOD[1, 4] == GOOD, np.nan, GOOD)],
            r"2: input 'x' .* nan at \[1, 4",
        ),
        ([GOOD, GOOD + np.float32(np.inf)], "sample 1: input 'x' is not finite"),
        ([0 * GOOD + 2] * 3, "samples 0 to 2: input 'x' is constant, 2.0 throughout"),
    ],
)
@pytest.mark.parametrize("max_error", [None, 0.1])
def test_bad_calibration_names_the_sample_and_the_input(calibration, message, max_error):
    model = model_of(mlp, x=["n", 32])
    message = message.replace("`activations`", "`max_error`") if max_error else message
    with pytest.raises(nnhal.InvalidArgumentError, match=message):
        nnhal.quantize(model, activations="int8", calibration=calibration, max_error=max_error)


def test_a_mask_may_be_constant_but_not_the_input_of_a_layer():
    masked = model_of(lambda b, x, m: mlp(b, b.mul(x, m)), x=[2, 32], m=[2, 32])
    data = [{**sample, "m": np.ones((2, 32), np.float32)} for sample in samples(2, 32)]
    assert error(masked, nnhal.quantize(masked, activations="int8", calibration=data), data) < 0.03
    joined = model_of(lambda b, x, m: b.add(mlp(b, x), mlp(b, m)), x=[2, 32], m=[2, 32])
    with pytest.raises(nnhal.InvalidArgumentError, match="input 'm' is constant"):
        nnhal.quantize(joined, activations="int8", calibration=data)


def test_samples_stream_through_one_buffer_in_constant_memory():
    model, buffer = model_of(mlp, x=[256, 32]), np.empty((256, 32), np.float32)

    def stream(count):
        for seed in range(count):
            buffer[:] = normal(seed, 256, 32)
            yield {"x": buffer}

    peaks = []
    for count in (8, 8, 200):
        tracemalloc.start()
        quantized = nnhal.quantize(model, activations="int8", calibration=stream(count))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 20 * buffer.nbytes
    assert error(model, quantized, samples(256, 32, count=1)) < 0.03


def test_the_report_has_each_layers_error_and_keeps_names_as_text():
    name = '<script>alert("x")</script> & $rows'
    matrix = weights(0, 16, 32)

    def network(b, x):
        with b.source(name):
            return b.linear(x, matrix)

    model, data = model_of(network, x=[8, 32]), samples(8, 32, count=4)
    quantized = nnhal.quantize(model, activations="int8", calibration=data)
    report, texts, tags = quantized.report, [], []
    assert report.layers[0].error == pytest.approx(error(model, quantized, data), rel=0.01)
    assert (report.float_bytes, report.bytes) == (16 * 32 * 4, 16 * 32 + 16 * 4)
    assert name in str(report)
    parser = HTMLParser()
    parser.handle_data, parser.handle_starttag = texts.append, lambda tag, _: tags.append(tag)
    parser.feed(report.html())
    assert name in texts
    assert "script" not in tags


@pytest.mark.parametrize("side", [1, 3])
def test_the_weights_of_a_costly_layer_cannot_overflow_16_bit_sums(side):
    filters = np.abs(weights(0, 64, side, side, 64))
    model = model_of(lambda b, x: b.conv(x, filters, strides=(2, 2)), x=[1, 64, 64, 64])
    data = [{"x": s["x"].cumsum(2)} for s in samples(1, 64, 64, 64, count=1)]
    quantized = nnhal.quantize(model, activations="int8", calibration=data)
    codes = products(quantized)[0].inputs[1].data.astype(int).reshape(-1, 8)
    assert 120 < max(codes[:, [i, i + 1, i + 4, i + 5]].sum(1).max() for i in (0, 2)) <= 128
    assert error(model, quantized, data) < 0.02


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data" / "cats").mkdir(parents=True)
    model_of(convolutions, x=[1, 8, 8, 3]).save("m.nnhal")

    def run(line="", status=0):
        assert main(f"quantize m.nnhal --calibration data --json {line}".split()) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out)

    return run


def test_the_command_reads_arrays_as_people_save_them(command, tmp_path):
    assert "has no .npy, .npz, .wav or picture files" in command(status=2)
    np.save("data/one.npy", normal(0, 1, 8, 8, 3))
    np.save("data/no_batch.npy", normal(1, 8, 8, 3).astype(np.float64))
    np.savez("data/cats/many.npz", x=normal(2, 9, 8, 8, 3))
    np.savez("data/unnamed.npz", normal(3, 1, 8, 8, 3))
    (tmp_path / "data" / "._one.npy").write_bytes(b"a resource fork")
    (tmp_path / "data" / "labels.txt").write_text("cat")
    result = command("--max-error 5% --html report.html")
    assert (result["samples"], result["max_error"]) == (12, 0.05)
    assert error(nnhal.load("m.nnhal"), nnhal.load("m-int8.nnhal"), samples(1, 8, 8, 3)) < 0.05
    assert "conv_0" in (tmp_path / "report.html").read_text()
    assert "m.nnhal" in command("-o m.nnhal", status=2)
    np.save("data/wrong.npy", normal(0, 1, 8, 9, 3))
    assert "sample data/wrong.npy: input 'x'" in command(status=2)


def test_the_command_reads_pictures(command, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8)
    pixels[4, 5:7] = [[0] * 3, [255] * 3]
    kinds = {"a.PNG": "RGBA", "b.jpg": "CMYK", "cats/c.gif": "P", "d.bmp": "L"}
    for name, mode in kinds.items():
        Image.fromarray(pixels).convert(mode).save(f"data/{name}")
    Image.fromarray(pixels[..., 0].astype(np.uint16) * 257).save("data/deep.png")
    for line, ends in (("", (0, 1)), ("--white 255 --mean 100,100,100 --std 50", (-2, 3.1))):
        assert command(line)["samples"] == 5
        quantization = graph_of(nnhal.load("m-int8.nnhal")).nodes[0].output.quantization
        assert quantization.dequantize(np.array([-128, 127])) == pytest.approx(ends, abs=0.02)
    (tmp_path / "data" / "cut.png").write_bytes((tmp_path / "data" / "a.PNG").read_bytes()[:80])
    assert "cannot read the picture data/cut.png" in command(status=2)
