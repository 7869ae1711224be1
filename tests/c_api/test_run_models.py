"""Whole models give through `nnhal-run`, bit for bit, what they give in Python."""

import os
import warnings
from pathlib import Path

import numpy as np
import pytest

import nnhal
from benchmarks import keras_models, public_files, quantized_models
from fuzz.seeds.models import models as small_models
from nnhal.model.model import network_of
from tests.c_api.toolchain import run_in_c
from tests.onnx_adapter.oracle import normal, parse

# TensorFlow's own formats take long to read.
PUBLIC = [
    pytest.param(path.name, marks=[pytest.mark.slow] * (runtime == "tensorflow"))
    for path in sorted(public_files.folder().glob("*"))
    if (runtime := public_files.runtime_of(path))
]
FLOAT_MODELS = (
    *("resnet50", "mobilenet_v2", "efficientnet_b0", "unet", "minilm"),
    *("distilbert", "vit", "distilgpt2", "whisper"),
)
# `make bench` leaves its models there.
EXPORTED = Path(os.environ.get("NNHAL_TEST_BENCHMARKS", "build/benchmarks"))


def bits(outputs):
    return [(name, array.dtype, array.shape, array.tobytes()) for name, array in outputs.items()]


def compare(model, feeds, folder):
    """Gives the size of the unprepared file. Each run starts from the first state."""
    with nnhal.compile(
        model, options=nnhal.Options(devices=["cpu"], threads=2, seed=0)
    ) as compiled:
        expected = [bits(compiled.instance().run(feed)) for feed in feeds]
        assert expected[0] != expected[1]
        for prepared in (True, False):
            with warnings.catch_warnings(action="error"):
                compiled.save(path := folder / "model.nnhal", prepared=prepared)
            for feed, wanted in zip(feeds, expected, strict=True):
                outputs, report = run_in_c(path, feed, folder)
                assert bits(outputs) == wanted
                assert {part["device"] for part in report["partitions"]} == {"cpu"}
                assert (report["cache"] != "off") == prepared
    size = path.stat().st_size
    path.unlink()
    return size


def bytes_of_weights(model):
    """Each constant once, with the scales and zero points of a quantized one."""
    values = {v for node in network_of(model).graph.walk() for v in node.inputs}
    return sum(
        value.data.nbytes + 8 * len(value.quantization.scales if value.quantization else ())
        for value in values
        if value.data is not None
    )


@pytest.mark.parametrize("index", range(len(list(small_models()))))
def test_symbolic_sizes_state_control_flow_and_quantized_ports(index, tmp_path):
    model, random = list(small_models())[index], np.random.default_rng(0)

    def draw(tensor, size):
        shape = [size if isinstance(dim, str) else dim for dim in tensor.shape]
        if tensor.dtype == bool:
            return np.full(shape, size % 2, bool)
        return (random.normal(size=shape) * (20 if tensor.quantization else 1)).astype(tensor.dtype)

    compare(model, [{t.name: draw(t, size) for t in model.inputs} for size in (4, 7)], tmp_path)


@pytest.mark.parametrize("name", PUBLIC)
def test_public_model(name, models, tmp_path):
    model = public_files.converted(models / name)
    compare(model, public_files.feeds(models / name, model)[:2], tmp_path)


def test_random_numbers_and_transforms(tmp_path):
    b = nnhal.Builder()
    x = b.input("x", "float32", ["length"])
    b.output("y", b.hypot(*b.real_fft(b.add(x, b.random().normal(x.shape)))))
    compare(b.build(), [{"x": np.ones(length, np.float32)} for length in (12, 67)], tmp_path)


def test_old_and_new_operators_of_onnx(tmp_path):
    text = """g (float[n, 2, 4, 5] x) => (y, bits) {
        scaled = ImageScaler<scale = 0.5, bias = [1.0, 2.0]>(x)
        y = Crop<border = [1, 0, 1, 2]>(scaled)
        bits = BitCast<to = 6>(y)
    }"""
    compare(
        nnhal.convert(parse(text, opset=26)), [{"x": normal(n, 2, 4, 5)} for n in (1, 3)], tmp_path
    )


@pytest.mark.slow
def test_piper_speaks_as_on_onnx_runtime(tmp_path):
    from benchmarks import audio, runtimes

    path = audio.voice_file()
    model, peer = nnhal.convert(path), runtimes.onnxruntime(path, 2)
    quiet, noisy = (audio.piper_inputs(audio.SENTENCE, noisy) for noisy in (False, True))
    compare(model, [quiet, noisy], tmp_path)
    voice = nnhal.compile(model, options=nnhal.Options(devices=["cpu"], fallback=False))
    (expected,) = peer(quiet)
    assert expected.size > 3 * 22050 and expected.std() > 0.01
    np.testing.assert_allclose(voice(**quiet), expected, atol=1e-4 * np.abs(expected).max())
    first, second, (theirs,) = voice(**noisy), voice(**noisy), peer(noisy)
    assert not np.array_equal(first, second)
    assert 0.7 < first.std() / theirs.std() < 1.4 and 0.7 < first.size / theirs.size < 1.4


@pytest.mark.slow
@pytest.mark.parametrize("name", FLOAT_MODELS)
def test_float_model_of_the_benchmark(name, tmp_path):
    from benchmarks import float_models

    assert tuple(float_models.MODELS) == FLOAT_MODELS
    path = EXPORTED / f"{name}.nnhal"
    model = nnhal.load(path if path.exists() else float_models.subject_of(name, tmp_path).nnhal)
    arrays = float_models.MODELS[name][1](2).values()
    feeds = [
        {tensor.name: array[[row]] for tensor, array in zip(model.inputs, arrays, strict=True)}
        for row in (0, 1)
    ]
    assert compare(model, feeds, tmp_path) <= 1.1 * bytes_of_weights(model)


@pytest.mark.slow
@pytest.mark.parametrize("name", keras_models.APPLICATIONS)
def test_int8_model_of_the_benchmark(name, tmp_path):
    model = nnhal.convert(quantized_models.int8_file(name, EXPORTED))
    (tensor,) = model.inputs
    pictures = tensor.quantization.quantize(keras_models.pictures(2), tensor.dtype)
    size = compare(model, [{tensor.name: picture[None]} for picture in pictures], tmp_path)
    assert size <= 1.1 * bytes_of_weights(model)


@pytest.mark.slow
def test_decoder_of_the_benchmark(tmp_path):
    import transformers

    from benchmarks import decoding as decode

    step = decode.Step(transformers.AutoModelForCausalLM.from_pretrained(decode.MODEL)).eval()
    model = nnhal.convert(step, step.example(), dynamic_shapes=step.dynamic_shapes())
    names, feeds = [tensor.name for tensor in model.inputs], []
    with nnhal.compile(model) as compiled:

        def call(*arrays):
            feeds.append(dict(zip(names, arrays, strict=True)))
            return list(compiled.run(feeds[-1]).values())

        decode.generate(call, step.empty_past(), list(range(1000, 1008)), 3)
    assert compare(model, feeds, tmp_path) <= 1.1 * bytes_of_weights(model)
