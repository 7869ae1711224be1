"""The `cpu` driver against the other runtimes."""

from functools import partial

import numpy as np
import torch
import transformers

import nnhal
from benchmarks import float_models, footprint, keras_models, quantized_models, runtimes
from benchmarks.bench import Bench, checked_error
from benchmarks.timing import interleaved
from examples import decode

_NEW_TOKENS = 64


def floats(bench: Bench) -> None:
    """float32 models against ONNX Runtime, OpenVINO and PyTorch eager"""
    ratios, details = [], []
    for name in bench.among(float_models.MODELS):
        subject = float_models.subject_of(name, bench.folder)
        sources = {"nnhal": subject.nnhal, "onnxruntime": subject.onnx, "openvino": subject.onnx}
        runners = {
            key: getattr(runtimes, key)(path, bench.threads) for key, path in sources.items()
        }
        runners["eager"] = runtimes.eager(subject.module, bench.threads)
        expected = runners["eager"](subject.inputs)[0]
        errors = {
            k: checked_error(f"{name} on {k}", r, subject.inputs, expected)
            for k, r in runners.items()
        }
        times = bench.time({**runners, "again": runners["onnxruntime"]}, subject.inputs)
        ours, peer = times["nnhal"].p10, times["onnxruntime"].p10
        ratios.append(
            {"model": name, "nnhal, ms": ours}
            | {f"nnhal / {key}": ours / times[key].p10 for key in list(runners)[1:]}
            | {"onnxruntime / itself": times["again"].p10 / peer}
        )
        for key in runners:
            cost = footprint.measure(key, sources.get(key, name), subject.inputs, bench.threads)
            details.append(
                {
                    "model": name,
                    "runtime": key,
                    "p10, ms": times[key].p10,
                    "median, ms": times[key].median,
                    "spread": f"{times[key].spread:.0%}",
                    "error": f"{errors[key]:.0e}",
                    "compile, ms": cost.ready_ms,
                    "peak, MB": cost.peak_mb,
                }
            )
    bench.show("float32", ratios)
    bench.show("float32, by runtime", details)


def int8(bench: Bench) -> None:
    """int8 .tflite models against LiteRT"""
    rows = []
    for name in bench.among(keras_models.APPLICATIONS):
        path = quantized_models.int8_file(name, bench.folder)
        (tensor,) = nnhal.convert(path).inputs
        assert tensor.quantization is not None
        pictures = tensor.quantization.quantize(keras_models.pictures(3), tensor.dtype)
        feeds = [{tensor.name: picture[None]} for picture in pictures]
        runners = {key: getattr(runtimes, key)(path, bench.threads) for key in ("nnhal", "litert")}
        reference = runtimes.litert(path, 1, reference=True)
        expected = np.array([reference(feed)[0] for feed in feeds], int)
        errors = {
            key: float(np.abs([run(feed)[0] for feed in feeds] - expected).mean())
            for key, run in runners.items()
        }
        if errors["nnhal"] > 2 * errors["litert"] + 0.5 or not np.ptp(expected, axis=0).any():
            raise SystemExit(f"{name}: mean errors of {errors} steps, or a constant output")
        times = bench.time({**runners, "again": runners["litert"]}, feeds[0])
        rows.append(
            {
                "model": name,
                "nnhal, ms": times["nnhal"].p10,
                "nnhal / litert": times["nnhal"].p10 / times["litert"].p10,
                "litert / itself": times["again"].p10 / times["litert"].p10,
                "nnhal's error, steps": errors["nnhal"],
                "litert's error, steps": errors["litert"],
            }
        )
    bench.show("int8", rows)


def decoding(bench: Bench) -> None:
    """greedy decoding of distilgpt2 against ONNX Runtime, with a new length for every token"""
    model = transformers.AutoModelForCausalLM.from_pretrained(decode.MODEL).eval()
    step = decode.Step(model).eval()
    subject = float_models.export(
        step, step.example(), bench.folder / "decode", step.dynamic_shapes()
    )
    prompt = list(range(1000, 1008))

    def generate(run: runtimes.Runner) -> list[int]:
        def call(*arrays: object) -> object:
            return run(dict(zip(subject.inputs, arrays, strict=True)))  # type: ignore[arg-type]

        return decode.generate(call, step.empty_past(), prompt, _NEW_TOKENS)

    # More lengths than nnhal keeps prepared, so it meets each as a new one in every round.
    runners = {
        "nnhal": runtimes.nnhal(subject.nnhal, bench.threads),
        "onnxruntime": runtimes.onnxruntime(subject.onnx, bench.threads),
    }
    torch.set_num_threads(bench.threads)
    expected = decode.generate_in_pytorch(model, prompt, _NEW_TOKENS)
    if any(generate(run) != expected for run in runners.values()) or len(set(expected)) < 2:
        raise SystemExit("decoding gave other tokens than PyTorch does, or only one token")
    jobs = {key: partial(generate, run) for key, run in runners.items()}
    times = interleaved(jobs, max(bench.rounds // 2, 1))
    ours, peer = (times[key].p10 / _NEW_TOKENS for key in runners)
    row = {"model": "distilgpt2", "nnhal, ms": ours, "onnxruntime, ms": peer}
    bench.show("decoding, for each token", [row | {"nnhal / onnxruntime": ours / peer}])
