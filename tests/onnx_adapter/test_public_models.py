"""Published files, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
import skimage.data

import nnhal
from tests.onnx_adapter.oracle import (
    OPTIONS,
    assert_close,
    assert_heavy_on_cpu,
    check,
    expected,
    normal,
    types_in,
)


def picture(height, width):
    return skimage.data.astronaut()[:height, 64 : 64 + width].transpose(2, 0, 1)[None].astype("f4")


def run_well(model, *feeds):
    compiled = check(model, *feeds)
    assert_heavy_on_cpu(compiled)
    assert all(np.ptp(y) > 0 for y in compiled.run(feeds[-1]).values())
    return compiled


def test_mnist(models):
    compiled = run_well(models / "mnist.onnx", {"Input3": normal(1, 1, 28, 28)})
    assert [tensor.name for tensor in compiled.model.inputs] == ["Input3"]


def test_face_detector(models):
    run_well(models / "face_rfb.onnx", {"input": picture(240, 320) / 128 - 1})


def test_face_detector_of_any_size(models):
    feeds = [{"input": picture(256, 224)}, {"input": np.tile(picture(64, 96), (2, 1, 1, 1))}]
    model = onnx.load(models / "yunet_dynamic.onnx")
    compiled = nnhal.compile(model, options=OPTIONS)
    assert compiled.model.inputs[0].shape == ("batch", 3, "height", "width")
    for actual, wanted in zip(compiled(**feeds[0]), expected(model, feeds[0]), strict=True):
        # ONNX Runtime's sigmoid is off by up to 2e-7, which is all there is of a score near 0.
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=max(1e-4 * wanted.max(), 3e-7))
    for node in model.graph.node:
        node.op_type = node.op_type.replace("Sigmoid", "Identity")
    run_well(model, *feeds)


def test_denoiser_over_several_frames(models):
    path = models / "gtcrn.onnx"
    mix, *caches = nnhal.convert(path).inputs
    feeds, state = [], [np.zeros(cache.shape, np.float32) for cache in caches]
    for frame in range(3):
        feeds.append({mix.name: normal(*mix.shape, seed=frame)})
        feeds[-1].update(zip((cache.name for cache in caches), state, strict=True))
        _, *state = expected(path, feeds[-1])
    assert "Gru" in types_in(run_well(path, *feeds))


def test_voice_detector(models, tmp_path):
    time = np.arange(576) / 16000
    voice = sum(np.sin(2 * np.pi * 140 * k * time) / k for k in range(1, 20)).astype("f4") / 4
    feed = {
        "input": np.stack([voice, voice[::-1] / 2]),
        "state": normal(2, 2, 128) / 4,
        "sr": np.array(16000),
    }
    compiled = run_well(models / "silero_vad.onnx", feed)
    assert "Lstm" in types_in(compiled)
    compiled.model.save(tmp_path / "vad.nnhal")
    assert_close(nnhal.compile(tmp_path / "vad.nnhal")(**feed)[1], compiled(**feed)[1])
    with pytest.raises(nnhal.InvalidArgumentError):
        compiled.run(feed | {"input": normal(2, 1600)})


@pytest.mark.slow
def test_sentence_encoder():
    from huggingface_hub import hf_hub_download

    def tokens(batch, length):
        ids = np.random.default_rng(length).integers(1000, 20000, (batch, length))
        mask = np.arange(length) < length - 2 * np.arange(batch)[:, None]
        return {"input_ids": ids, "attention_mask": mask.astype("i8"), "token_type_ids": ids * 0}

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    run_well(path, tokens(1, 1), tokens(3, 37))
