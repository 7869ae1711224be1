"""Published files, with the tolerances of whole models, on `cpu`."""

from functools import cache

import numpy as np
import pytest
import skimage.data
from PIL import Image

import nnhal
from tests.tflite_adapter.oracle import (
    assert_matches,
    assert_same,
    assert_within_quantized_tolerance,
    compiled_on,
    litert,
    results_of,
)

PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket", "motorcycle", "camera")


@cache
def photograph(name):
    pixels = (
        skimage.data.stereo_motorcycle()[0]
        if name == "motorcycle"
        else getattr(skimage.data, name)()
    )
    return Image.fromarray(pixels).convert("RGB")


def feed(tensor, number, random):
    shape = [size if isinstance(size, int) else 1 for size in tensor.shape]
    if len(shape) == 4 and shape[-1] == 3:
        pixels = np.asarray(photograph(PHOTOGRAPHS[number]).resize(shape[2:0:-1]), int)[None]
        return (pixels - 128 * (tensor.dtype == np.int8)).astype(tensor.dtype)
    if tensor.dtype.kind == "f":
        return random.standard_normal(shape).astype(tensor.dtype)
    limits = np.iinfo(tensor.dtype)
    spread = random.normal(tensor.quantization.zero_points[0], (limits.max - limits.min) / 8, shape)
    return np.clip(spread, limits.min, limits.max).astype(tensor.dtype)


def runs_of(content, count):
    random, inputs = np.random.default_rng(0), nnhal.convert(content).inputs
    return [[feed(tensor, number, random) for tensor in inputs] for number in range(count)]


def assert_wholly_on_cpu(compiled):
    assert {partition.device for partition in compiled.report.partitions} == {"cpu"}


@pytest.mark.parametrize("name", ["resnet8_float", "lstm_float"])
def test_float_model_matches_litert(name, models):
    content = (models / f"{name}.tflite").read_bytes()
    assert_wholly_on_cpu(assert_matches(content, runs_of(content, 4), "cpu"))


@pytest.mark.parametrize(
    "name",
    [
        "conv_16x8",
        "deeplab_uint8",
        "denoiser_dynamic_range",
        "kws_dynamic_range",
        "kws_int8",
        "lstm_int8",
        "micro_speech_int8",
        "mobilenet_v1_uint8",
        "resnet8_int8",
        "wake_words_int8",
    ],
)
def test_quantized_model_matches_litert(name, models):
    path = models / f"{name}.tflite"
    content, compiled = path.read_bytes(), compiled_on("cpu", path)
    runs = runs_of(content, 2 if name == "deeplab_uint8" else 6)
    assert_within_quantized_tolerance(content, runs, results_of(compiled, runs))
    assert_wholly_on_cpu(compiled)


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def detections(outputs, least):
    return [
        row for row in zip(*(output[0] for output in outputs[:3]), strict=True) if row[2] >= least
    ]


def test_detector_finds_what_litert_finds(models):
    content = (models / "traffic_detector.tflite").read_bytes()
    compiled = compiled_on("cpu", content)
    runs = runs_of(content, 6)
    found, expected = results_of(compiled, runs), litert(content, runs)
    assert sum(len(detections(outputs, 0.1)) for outputs in expected) > 3
    for one, other in [*zip(found, expected, strict=True), *zip(expected, found, strict=True)]:
        for box, label, score in detections(one, 0.1):
            assert any(
                label == their_label
                and overlap(box, their_box) > 0.6
                and abs(score - theirs) < 0.05
                for their_box, their_label, theirs in detections(other, 0.05)
            )
    assert_same([run[3:] for run in found], [run[3:] for run in expected])
    assert_wholly_on_cpu(compiled)


@pytest.mark.parametrize("name", ["kws_int8", "resnet8_float"])
def test_a_free_batch_takes_any_size(name, models):
    content = (models / f"{name}.tflite").read_bytes()
    batch = np.concatenate([feeds[0] for feeds in runs_of(content, 3)])
    compiled = compiled_on("cpu", content)
    assert isinstance(compiled.model.inputs[0].shape[0], str)
    rows = np.concatenate([compiled(row[None]) for row in batch])
    assert np.ptp(rows.astype(float), axis=0).max() > 0
    np.testing.assert_allclose(compiled(batch), rows, atol=1e-5)


def test_a_saved_model_keeps_its_state_and_results(models, tmp_path):
    content = (models / "lstm_float.tflite").read_bytes()
    nnhal.convert(content).save(tmp_path / "lstm.nnhal")
    runs = runs_of(content, 3)
    found = results_of(compiled_on("cpu", tmp_path / "lstm.nnhal"), runs)
    np.testing.assert_allclose(found, litert(content, runs), atol=1e-4)
