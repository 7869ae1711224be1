"""Tokens a second, memory and the time to the first token, beside llama.cpp and onnxruntime-genai.

Each runtime has a timer that works as timer.c does. They take turns, in fresh processes.
"""

import json
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench
from benchmarks.language import genai, llama_cpp, stand_ins
from benchmarks.language.programs import MODELS, compile_c

_GGUF = {4: "Q4_0", 8: "Q8_0", 16: "F16"}
_FIRST, _SHORT, _LONG, _NEW = 16, 128, 1024, 64
_THROUGH_GENERATE = "nnhal's generate"
_FIRST_TOKEN, _PEAK = "first token, ms", "peak, MB"
_RATES = [f"{what} {size}" for size in (_SHORT, _LONG) for what in ("prompt of", "decoding after")]

Samples = dict[str, list[float]]


def _token(position: int) -> int:
    """As in timer.c."""
    return 1000 + position % 61 * 37


def _timers(bench: Bench, model: str, bits: int) -> dict[str, list[Any]]:
    """Each runtime's program, and the path of its model."""
    folder = bench.folder / "language"
    ours = stand_ins.saved(folder, model, bits, bench.threads) / "decoder.nnhal"
    timers: dict[str, list[Any]] = {
        "nnhal": [stand_ins.timer(folder), ours],
        "llama.cpp": [llama_cpp.timer(folder), llama_cpp.gguf_file(folder, model, _GGUF[bits])],
    }
    if bits < 16:
        path = genai.model_folder(folder, model, f"int{bits}")
        timers["onnxruntime-genai"] = [*genai.timer(folder), path]
    return timers


def _record(samples: Samples, name: str, prompt: int, result: dict[str, Any]) -> None:
    """After 16 periods of its prompt, a model that works goes on with them, at least at first."""
    tokens, periodic = result["tokens"], [_token(prompt + i) for i in range(4)]
    if len(tokens) != _NEW + 1 or (prompt == _LONG and tokens[:4] != periodic):
        raise SystemExit(f"{name} does not continue its prompt: {tokens}")
    samples[f"prompt of {prompt}"].append(prompt / result["prompt"])
    samples[f"decoding after {prompt}"].append(_NEW / result["decoding"])


def _run_timer(samples: Samples, name: str, timer: Sequence[Any], threads: int) -> None:
    for prompts in ((_SHORT, _SHORT), (_LONG,)):
        pairs = [_FIRST, 0, *(size for prompt in prompts for size in (prompt, _NEW))]
        command = [str(part) for part in (*timer, threads, prompts[0] + _NEW + 1, *pairs)]
        first, *rest = map(json.loads, subprocess.check_output(command).splitlines())
        for prompt, result in zip(prompts, rest, strict=True):
            _record(samples, name, prompt, result)
        if prompts[0] == _SHORT:
            samples[_FIRST_TOKEN].append(first["prompt"] * 1e3)
            samples[_PEAK].append(rest[0]["peak_kb"] * 1024 / 1e6)


def _megabytes(path: Path) -> float:
    return sum(file.stat().st_size for file in [path, *path.glob("*.onnx*")]) / 1e6


def _bandwidth(bench: Bench, size: float) -> float:
    program = compile_c(bench.folder / "language/bandwidth", "bandwidth.c")
    return float(subprocess.check_output([str(program), str(bench.threads), f"{size * 1e6:.0f}"]))


def _compare(bench: Bench, model: str, bits: int) -> None:
    timers = _timers(bench, model, bits)
    sizes = {name: _megabytes(timer[-1]) for name, timer in timers.items()}
    generate = stand_ins.Generating(timers["nnhal"][-1].parent, bench.threads)
    samples: dict[str, Samples] = {name: defaultdict(list) for name in (*timers, _THROUGH_GENERATE)}
    bandwidth = 0.0
    for _ in range(max(bench.rounds // 6, 1)):
        for name, timer in timers.items():
            _run_timer(samples[name], name, timer, bench.threads)
        for prompt in (_SHORT, _SHORT, _LONG):
            result = generate(list(map(_token, range(prompt))), _NEW)
            _record(samples[_THROUGH_GENERATE], _THROUGH_GENERATE, prompt, result)
        bandwidth = max(bandwidth, _bandwidth(bench, sizes["nnhal"]))

    rows: dict[str, dict[str, Any]] = {}
    for name, found in samples.items():
        rows[name] = {"runtime": name, "file, MB": sizes.get(name, "")}
        rows[name] |= {key: max(found[key]) for key in _RATES}
        rows[name] |= {key: min(found[key], default="") for key in (_FIRST_TOKEN, _PEAK)}
    peers = [rows[name] for name in timers if name != "nnhal"]
    ratios = [
        {"runtime": f"{name} over the faster peer"}
        | {key: f"{rows[name][key] / max(peer[key] for peer in peers):.2f}" for key in _RATES}
        for name in ("nnhal", _THROUGH_GENERATE)
    ]
    read = sizes["nnhal"] * rows["nnhal"][f"decoding after {_SHORT}"] / 1e3
    bench.show(
        f"{model} in {bits} bits, tokens a second. Decoding from C reads {read:.1f} GB/s, which is "
        f"{read / bandwidth:.0%} of the memory's {bandwidth:.1f}.",
        [*rows.values(), *ratios],
    )


def four_bits(bench: Bench) -> None:
    """SmolLM2 in 4 bits, against llama.cpp and onnxruntime-genai, in a sixth of the rounds"""
    for model in bench.among(MODELS):
        _compare(bench, model, 4)


def more_bits(bench: Bench) -> None:
    """the same in 8 and 16 bits"""
    for model in bench.among(MODELS):
        for bits in (8, 16):
            _compare(bench, model, bits)
