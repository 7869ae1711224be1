"""The `cpu` driver against each public model file's own runtime."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

import nnhal
from benchmarks import public_files, runtimes
from benchmarks.bench import TOLERANCE, Bench
from benchmarks.runtimes import Inputs, Runner

# For each output, its values over several runs.
Results = list[npt.NDArray[np.float64]]

# ONNX Runtime's sigmoid is off by this much, which may be all there is of a score near 0.
_LEAST_ERROR = 3e-7


def small(bench: Bench) -> None:
    """the files in NNHAL_TEST_MODELS, each against its own runtime"""
    folder = public_files.folder()
    paths = {path.name: path for path in sorted(folder.glob("*")) if public_files.runtime_of(path)}
    rows, untimed = [], [] if paths else [{"model": str(folder), "reason": "it holds no models"}]
    for name in bench.among(paths):
        try:
            model = public_files.converted(paths[name])
            feeds = public_files.feeds(paths[name], model)
            peer = public_files.own_runtime(paths[name], model, bench.threads, bench.folder)
            theirs = _results(peer, feeds)
            model.save(file := bench.folder / f"{name}.nnhal")
            runner = runtimes.nnhal(file, bench.threads)
            ours = _results(runner, feeds)
        except Exception as error:  # Each runtime has errors of its own.
            reason = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            untimed.append({"model": name, "reason": reason})
            continue
        if not _agrees(paths[name], model, feeds, ours, theirs):
            raise SystemExit(f"{name} is beyond the tolerance, or has constant outputs")
        times = bench.time({"nnhal": runner, "peer": peer, "again": peer}, feeds[0])
        rows.append(
            {
                "model": name,
                "peer": public_files.runtime_of(paths[name]),
                "nnhal, µs": times["nnhal"].p10 * 1e3,
                "nnhal / peer": times["nnhal"].p10 / times["peer"].p10,
                "peer / itself": times["again"].p10 / times["peer"].p10,
            }
        )
    bench.show("small models", rows)
    bench.show("small models that were not timed", untimed)


def _results(runner: Runner, feeds: Sequence[Inputs]) -> Results:
    runs = [[np.array(output, np.float64) for output in runner(feed)] for feed in feeds]
    return [np.stack(output) for output in zip(*runs, strict=True)]


def _agrees(
    path: Path, model: nnhal.Model, feeds: Sequence[Inputs], ours: Results, theirs: Results
) -> bool:
    """Float models are held to the peer. Quantized ones are held to LiteRT's reference kernels:
    the mean error is at most twice that of its default kernels, plus half a step."""
    if not any(np.ptp(output, axis=0).any() for output in theirs):
        return False
    if all(map(_is_close, ours, theirs)):
        return True
    if path.suffix != ".tflite":
        return False
    exact = _results(runtimes.litert(path, 1, reference=True), feeds)
    # An SSD detector gives boxes, classes, scores and their count.
    if len(ours) == 4 and any(op.type == "NonMaxSuppression" for op in model.ops):
        return _finds(ours, exact) and _finds(exact, ours)
    for tensor, found, default, wanted in zip(model.outputs, ours, theirs, exact, strict=True):
        slack = TOLERANCE * np.abs(wanted).max() if tensor.dtype.kind == "f" else 0.5
        if not np.abs(found - wanted).mean() <= 2 * np.abs(default - wanted).mean() + slack:
            return False
    return True


def _is_close(found: Any, wanted: Any) -> bool:
    limit = max(TOLERANCE * np.abs(wanted).max(), _LEAST_ERROR)
    return found.shape == wanted.shape and bool(np.abs(found - wanted).max() <= limit)


def _finds(seeker: Results, shown: Results) -> bool:
    """Whether each confident detection has a like one, of the same class and nearby."""
    for run in range(len(shown[0])):
        boxes, labels, scores = (output[run, 0] for output in seeker[:3])
        for box, label, score in zip(*(output[run, 0] for output in shown[:3]), strict=True):
            near = np.abs(boxes - box).max(axis=1) < 0.25 * np.max(box[2:] - box[:2])
            if score >= 0.1 and not any(near & (labels == label) & (abs(scores - score) < 0.05)):
                return False
    return True
