"""A voice and a mel front end, against the runtimes that they come from."""

# ruff: noqa: RUF001
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

import nnhal
from benchmarks import runtimes
from benchmarks.bench import Bench, against, checked_error
from benchmarks.runtimes import Inputs

_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# As eSpeak spells "The birch canoe slid on the smooth planks. Glue the sheet to the dark blue
# background."
SENTENCE = (
    "ðə bˈɜːtʃ kənˈuː slˈɪd ɔnðə smˈuːð plˈæŋks. ɡlˈuː ðə ʃˈiːt tə ðə dˈɑːɹk blˈuː bˈækɡɹaʊnd."
)
_TEXTS = {"a word": "həlˈoʊ.", "two sentences": SENTENCE}
# Samples a second, seconds, the frame's length and step, and mel bands.
_FRONT_ENDS = {
    "Whisper's, 30 s": (16000, 30, 400, 160, 80),
    "Whisper's, 1 s": (16000, 1, 400, 160, 80),
    "a vocoder's, 10 s": (22050, 10, 1024, 256, 80),
    "music, 10 s": (44100, 10, 2048, 512, 128),
}


def voice_file(suffix: str = "") -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("rhasspy/piper-voices", _VOICE + suffix))


def piper_inputs(phonemes: str, noisy: bool = False) -> Inputs:
    """Piper puts a pause after each phoneme. The scales are of noise, pace, and noise in timing."""
    table = json.loads(voice_file(".json").read_text())["phoneme_id_map"]
    ids = [table[mark][0] for mark in "_".join(f"^{phonemes}$")]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0.667 * noisy, 1, 0.8 * noisy], np.float32),
    }


class LogMel(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, length: int, hop: int, bands: int) -> None:
        super().__init__()
        self.length, self.hop = length, hop
        edges = torch.logspace(0, 1, bands + 2).sub(1).mul(length / 18)
        low, peak, high = (edges[i : i + bands, None] for i in range(3))
        bins = torch.arange(length // 2 + 1)
        slopes = torch.minimum((bins - low) / (peak - low), (high - bins) / (high - peak))
        self.register_buffer("filters", slopes.clamp(min=0))
        self.register_buffer("window", torch.hann_window(length))

    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        spectrum = torch.stft(
            samples, self.length, self.hop, window=self.window, return_complex=True
        )
        levels = (self.filters @ spectrum[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
        return (torch.maximum(levels, levels.max() - 8) + 4) / 4


def _row(name: str, bench: Bench, runners: dict[str, Any], inputs: Inputs) -> dict[str, Any]:
    times = bench.time(runners, inputs)
    peers = [key for key in runners if key != "nnhal"]
    return {"input": name, **{f"{k}, ms": t.p10 for k, t in times.items()}, **against(times, peers)}


def _piper(bench: Bench) -> None:
    path, rows = voice_file(), []
    runners = {
        "nnhal": runtimes.nnhal(path, bench.threads),
        "ONNX Runtime": runtimes.onnxruntime(path, bench.threads),
    }
    for name, phonemes in _TEXTS.items():
        inputs = piper_inputs(phonemes)
        checked_error("Piper", runners["nnhal"], inputs, runners["ONNX Runtime"](inputs)[0], 1e-3)
        rows.append(_row(name, bench, runners, inputs))
    rows.append(_row("the same, with noise", bench, runners, piper_inputs(SENTENCE, noisy=True)))
    bench.show("Piper, en_US-ljspeech-medium", rows)


def _mel(bench: Bench) -> None:
    rows = []
    for name, (rate, seconds, *geometry) in _FRONT_ENDS.items():
        module, path = LogMel(*geometry).eval(), bench.folder / "mel.nnhal"
        samples = np.random.default_rng(0).standard_normal((1, rate * seconds), np.float32)
        nnhal.convert(module, (torch.from_numpy(samples),)).save(path)
        runners = {
            "nnhal": runtimes.nnhal(path, bench.threads),
            "PyTorch": runtimes.eager(module, bench.threads),
        }
        inputs = {"samples": samples}
        checked_error(name, runners["nnhal"], inputs, runners["PyTorch"](inputs)[0])
        rows.append(_row(name, bench, runners, inputs))
    bench.show("Log-mel front ends from torch.stft", rows)


def audio(bench: Bench) -> None:
    """the models piper and mel, against ONNX Runtime and PyTorch"""
    for name in bench.among(("piper", "mel")):
        (_piper if name == "piper" else _mel)(bench)
