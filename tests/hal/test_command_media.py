"""Pictures and sound as inputs of commands, and the top results."""

import json
import wave

import numpy as np
import pytest
from PIL import Image
from scipy.io import wavfile

from nnhal import Builder, Quantization
from nnhal.cli.main import main
from tests.hal.graphs import model_of

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
TONE = 0.5 * np.sin(2 * np.pi * 440 * np.arange(800) / 8000)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("cat.png")
    wavfile.write("tone.wav", 8000, np.float32(TONE))


@pytest.fixture
def seen(capsys):
    """What a model with this input gets, and what the command says of it."""

    def run(line, shape, dtype="float32", quantization=None, status=0):
        b = Builder()
        b.output("y", b.input("x", dtype, shape, quantization))
        b.build().save("m.nnhal")
        assert main(["run", "m.nnhal", "-o", "y.npy", "--input", *line.split()]) == status
        said = capsys.readouterr().err
        return said if status else (np.load("y.npy"), said)

    return run


def test_a_picture_is_scaled_as_stated(seen):
    x, said = seen("cat.png", ["n", 3, 4, 6])
    np.testing.assert_allclose(x[0], PIXELS.transpose(2, 0, 1) / 255, rtol=1e-6)
    assert "x [1, 3, 4, 6] is cat.png: RGB pixels run from 0 to 1; if the model" in said
    x, said = seen("x=cat.png --white 255 --bgr --mean 1,2,3 --std 2", ["h", "w", 3])
    np.testing.assert_allclose(x, (PIXELS[..., ::-1] - [1, 2, 3]) / 2, rtol=1e-6)
    assert said.endswith("BGR pixels run from 0 to 255, less 1 2 3, over 2\n")
    x, said = seen("cat.png", [1, 4, 4, 3], "uint8")
    np.testing.assert_array_equal(x[0], PIXELS[:, 1:5])
    assert "scaled and cropped from 6x4 to 4x4" in said


def test_pixels_span_a_quantized_input_unless_told_otherwise(seen):
    tensor = [4, 6, 3], "int8", Quantization((1 / 128,), (0,))
    np.testing.assert_array_equal(seen("cat.png", *tensor)[0], PIXELS.astype(int) - 128)
    np.testing.assert_allclose(seen("cat.png --white 0.5", *tensor)[0], PIXELS / 255 * 64, atol=0.5)


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_every_sample_width_gives_the_same_sound(seen, width):
    stereo = np.rint(np.stack([TONE * 1.5, TONE / 2], 1) * 2 ** (8 * width - 1)).astype("<i4")
    data = (stereo + 128 * (width == 1)).view(np.uint8).reshape(-1, 4)[:, :width]
    with wave.open("no_suffix", "wb") as file:
        file.setparams((2, width, 8000, 0, "NONE", ""))
        file.writeframes(data.tobytes())
    x, said = seen("no_suffix", ["batch", "samples"])
    np.testing.assert_allclose(x, [TONE], atol=max(2.0 ** (-8 * width), 1e-7))
    assert "mixed from 2 to 1 channel: samples at 8000 Hz run from -1 to 1" in said
    np.testing.assert_allclose(seen("no_suffix", [1, 2, "t"])[0][0, 1], TONE / 2, atol=0.01)


def test_a_sound_is_resampled_and_fitted_to_the_input(seen):
    x, said = seen("tone.wav --rate 16000", [2000, 1])
    wanted = 0.5 * np.sin(2 * np.pi * 440 * np.arange(1600) / 16000)
    np.testing.assert_allclose(x[50:1550, 0], wanted[50:1550], atol=2e-3)
    assert not x[1600:].any()
    assert "resampled from 8000 Hz, padded with silence from 1600 to 2000 samples" in said
    x, said = seen("tone.wav", [100], "int16")
    np.testing.assert_allclose(x, TONE[:100] * 32768, atol=0.51)
    assert "cut from 800 to 100 samples" in said
    np.testing.assert_allclose(seen("tone.wav --full-scale 8", ["t"])[0], TONE * 8, atol=1e-6)


def test_media_that_do_not_fit_are_refused(seen, tmp_path):
    for shape in ([1, 49, 10, 1], ["n", "frames", 80]):
        assert "takes features" in seen("tone.wav", shape, status=2)
    assert "is a picture, but" in seen("cat.png", [1, 100], status=2)
    assert "--rate must be" in seen("tone.wav --rate 0", ["t"], status=2)
    assert "must not be 0" in seen("cat.png --std 0", [4, 6, 3], status=2)
    whole = (tmp_path / "tone.wav").read_bytes()
    for length in (0, 3, 12, 30, 44):
        (tmp_path / "cut.wav").write_bytes(whole[:length])
        assert "cut.wav" in seen("cut.wav", ["t"], status=2)
    (tmp_path / "page.jpg").write_text("<html>")
    assert "cannot read the picture page.jpg" in seen("page.jpg", [4, 6, 3], status=2)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "rød\r\ngreen\r\nblue\r\n\r\n".encode("utf-8-sig")),
        ("labels.txt", "rød\ngreen\nblue".encode("utf-16")),
        ("config.json", b'{"id2label": {"2": "blue", "0": "r\\u00f8d", "1": "green"}}'),
    ],
)
def test_the_top_results_have_their_labels(capsys, tmp_path, name, content):
    Image.new("RGB", (5, 5), (102, 0, 204)).save("violet.png")
    model_of(lambda b, x: [b.reduce_mean(x, axes=[1, 2]), x], x=[1, 2, 2, 3]).save("m.nnhal")
    (tmp_path / name).write_bytes(content)
    line = ["run", "m.nnhal", "--input", "violet.png"]
    assert main([*line, "--labels", name, "--top", "2", "--json"]) == 0
    outputs = json.loads(capsys.readouterr().out)["outputs"]
    assert [(*x.values(),) for x in outputs["y0"]["top"]] == [
        (2, pytest.approx(0.8), "blue"),
        (0, pytest.approx(0.4), "rød"),
    ]
    assert "top" not in outputs["y1"]
    assert main(line) == 0
    assert (
        "top of y0  score\n2          0.8\n0          0.4\n1          0\n"
        in capsys.readouterr().out
    )
    (tmp_path / "two.txt").write_text("a\nb\n")
    assert main([*line, "--labels", "two.txt"]) == 2
    assert "2 labels, but 'y0' has 3 scores" in capsys.readouterr().err
