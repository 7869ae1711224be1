"""What loading a model costs, in memory and in time."""

from benchmarks import float_models, footprint
from benchmarks.bench import Bench


def memory(bench: Bench) -> None:
    """peak resident memory of a fresh process that loads a model and runs it"""
    rows = []
    for name in bench.among(float_models.MODELS):
        subject = float_models.subject_of(name, bench.folder)
        files = {"nnhal": subject.nnhal, "onnxruntime": subject.onnx, "openvino": subject.onnx}
        costs = {
            key: footprint.measure(key, path, subject.inputs, bench.threads)
            for key, path in files.items()
        }
        straight = footprint.measure("nnhal", subject.onnx, subject.inputs, bench.threads)
        rows.append(
            {
                "model": name,
                "nnhal / onnxruntime": costs["nnhal"].peak_mb / costs["onnxruntime"].peak_mb,
            }
            | {f"{key}, MB": cost.peak_mb for key, cost in costs.items()}
            | {"nnhal from .onnx, MB": straight.peak_mb}
            | {f"{key}, ms": cost.ready_ms for key, cost in costs.items()}
            | {"nnhal from .onnx, ms": straight.ready_ms}
        )
    bench.show("memory and compile time", rows)
