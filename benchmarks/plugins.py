"""Models through the provider and the delegate, against nnhal directly and the host alone."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks import float_models, public_files, runtimes
from benchmarks.bench import TOLERANCE, Bench
from benchmarks.runtimes import Inputs
from benchmarks.timing import interleaved
from nnhal_onnx import provider


def plugins(bench: Bench) -> None:
    """the float32 models and the public files, through ONNX Runtime's and LiteRT's own APIs"""
    rows = []
    for name in bench.among(float_models.MODELS):
        subject = float_models.subject_of(name, bench.folder)
        rows.append(_row(bench, name, subject.onnx, subject.inputs))
    bench.show("float32 models through the provider", rows)
    paths = [p for p in sorted(public_files.folder().glob("*")) if p.suffix in (".onnx", ".tflite")]
    rows = [
        _row(bench, path.name, path, public_files.feeds(path, public_files.converted(path))[0])
        for path in paths
        if bench.among([path.name])
    ]
    bench.show("public files through a plugin", rows)


def application(bench: Bench) -> None:
    """RapidOCR reading a page, with nothing changed but how it opens its sessions"""
    if not find_spec("rapidocr_onnxruntime"):
        print("\nThe suite `application` needs the package rapidocr-onnxruntime.")
        return
    import skimage.data
    from rapidocr_onnxruntime import RapidOCR
    from rapidocr_onnxruntime.utils import infer_engine

    def opened(path: str, sess_options: Any, providers: object) -> Any:
        return provider.session(path, options={"devices": ["cpu"]}, session_options=sess_options)

    page, readers = skimage.data.page(), {"host": RapidOCR(intra_op_num_threads=bench.threads)}
    with mock.patch.object(infer_engine, "InferenceSession", opened):
        readers["plugin"] = RapidOCR(intra_op_num_threads=bench.threads)
    texts = [[line[1] for line in reader(page)[0]] for reader in readers.values()]
    if texts[0] != texts[1] or len(set(texts[0])) < 2:
        raise SystemExit(f"RapidOCR reads {texts[1]} through the provider, and {texts[0]} alone")
    times = interleaved({name: partial(read, page) for name, read in readers.items()}, bench.rounds)
    row = {"application": "RapidOCR", "lines": len(texts[0]), "plugin, ms": times["plugin"].p10}
    bench.show(
        "an application", [row | {"plugin / host alone": times["plugin"].p10 / times["host"].p10}]
    )


def _row(bench: Bench, name: str, path: Path, inputs: Inputs) -> dict[str, Any]:
    host = runtimes.onnxruntime if path.suffix == ".onnx" else runtimes.litert
    runners = {
        "plugin": host(path, bench.threads, plugin=True),
        "direct": runtimes.nnhal(path, bench.threads),
        "host": host(path, bench.threads),
    }
    for found, wanted in zip(runners["plugin"](inputs), runners["direct"](inputs), strict=True):
        limit = max(TOLERANCE * np.abs(wanted).max(), 1e-6)
        if not np.abs(np.subtract(found, wanted, dtype=float)).max() <= limit:
            raise SystemExit(f"{name} gives other results through the plugin")
    times = {key: time.p10 for key, time in bench.time(runners, inputs).items()}
    return {
        "model": name,
        "plugin, µs": times["plugin"] * 1e3,
        "plugin / nnhal directly": times["plugin"] / times["direct"],
        "plugin / host alone": times["plugin"] / times["host"],
    }
