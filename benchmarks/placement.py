"""What the layer costs: vendor drivers, tuned placement and caches."""

import itertools
import statistics
import tempfile
from pathlib import Path

from benchmarks import float_models, footprint, quantized_models, runtimes
from benchmarks.bench import Bench, checked_error, error_of

_LIBRARIES = ("onnxruntime", "openvino")
_STARTS = 5


def drivers(bench: Bench) -> None:
    """the onnxruntime and openvino drivers against their libraries used directly"""
    rows = []
    for name in bench.among(["resnet50", "minilm"]):
        subject = float_models.subject_of(name, bench.folder)
        runners = {}
        for library in _LIBRARIES:
            runners[library] = getattr(runtimes, library)(subject.onnx, bench.threads)
            ours = runtimes.nnhal(subject.nnhal, bench.threads, devices=[f"{library}:CPU"])
            checked_error(f"{name} on {library}", ours, subject.inputs, subject.expected)
            runners[f"{library} driver"] = ours
        times = bench.time(runners, subject.inputs)
        ratios = {f"driver / {k}": times[f"{k} driver"].p10 / times[k].p10 for k in _LIBRARIES}
        rows.append({"model": name, **ratios})
    bench.show("vendor drivers", rows)


def drivers_int8(bench: Bench) -> None:
    """the same on int8 models, with weights of 8 bits and of 7, which no kernel saturates on"""
    rows = []
    for name, bits in itertools.product(bench.among(["resnet50", "mobilenet_v2"]), (8, 7)):
        subject = float_models.subject_of(name, bench.folder)
        path = quantized_models.qdq_file(subject.onnx, subject.inputs, bits)
        row: dict[str, object] = {"model": f"{name}, {bits} bits"}
        rows.append(row | int8_ratios(bench, path, subject.inputs))
    bench.show("vendor drivers, int8", rows)


def int8_ratios(bench: Bench, path: Path, inputs: runtimes.Inputs) -> dict[str, object]:
    """Errors are against `cpu`, whose sums are exact."""
    runners = {"exact onnxruntime": runtimes.onnxruntime(path, bench.threads, exact_int8=True)}
    for library in _LIBRARIES:
        runners[library] = getattr(runtimes, library)(path, bench.threads)
        runners[f"{library} driver"] = runtimes.nnhal(
            path, bench.threads, devices=[f"{library}:CPU"]
        )
    expected, times = runtimes.nnhal(path, bench.threads)(inputs)[0], bench.time(runners, inputs)
    peers = ("onnxruntime", "exact onnxruntime", "openvino")
    ratios = {f"driver / {k}": times[f"{k.split()[-1]} driver"].p10 / times[k].p10 for k in peers}
    return ratios | {f"error of {k}": error_of(run, inputs, expected) for k, run in runners.items()}


def tuning(bench: Bench) -> None:
    """a measured placement against the best single device"""
    rows, devices = [], [*(f"{library}:CPU" for library in _LIBRARIES), "cpu"]
    for name in bench.among(["resnet50", "mobilenet_v2", "minilm", "vit", "distilgpt2", "whisper"]):
        subject = float_models.subject_of(name, bench.folder)
        tuned = runtimes.nnhal(
            subject.nnhal, bench.threads, devices=devices, tuning_mode="heterogeneous"
        )
        checked_error(f"{name}, tuned", tuned, subject.inputs, subject.expected)
        runners = {
            d: runtimes.nnhal(subject.nnhal, bench.threads, devices=[d], fallback=True)
            for d in devices
        }
        times = bench.time({**runners, "tuned": tuned}, subject.inputs)
        best = min(devices, key=lambda device: times[device].p10)
        rows.append(
            {
                "model": name,
                "best device": best,
                "tuned / best": times["tuned"].p10 / times[best].p10,
            }
        )
    bench.show("tuned placement", rows)


def startup(bench: Bench) -> None:
    """a second process, which finds both caches, against ONNX Runtime loading ResNet-50"""
    subject = float_models.subject_of("resnet50", bench.folder)
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        caches = {"cache_dir": folder, "tuning_cache_dir": folder, "tuning_mode": "auto"}
        ours, peer = [], []
        for _ in range(1 + _STARTS):
            ours.append(
                footprint.measure("nnhal", subject.nnhal, subject.inputs, bench.threads, **caches)
            )
            peer.append(
                footprint.measure("onnxruntime", subject.onnx, subject.inputs, bench.threads)
            )
    warm, direct = (
        statistics.median(cost.ready_ms for cost in costs[1:]) for costs in (ours, peer)
    )
    row = {
        "model": "resnet50",
        "first, ms": ours[0].ready_ms,
        "cached, ms": warm,
        "onnxruntime, ms": direct,
    }
    bench.show("start-up", [row | {"cached / onnxruntime": warm / direct}])
