"""How soon an application in C can run a model, against ONNX Runtime."""

import json
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import nnhal
from benchmarks import float_models, footprint
from benchmarks.bench import Bench, checked_error

_FORMS = {"prepared": True, "unprepared": False}


def _run_in_c(path: Path, subject: float_models.Subject, threads: int) -> Any:
    """What `nnhal-run` prints, once its output has been checked."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        program = Path(sysconfig.get_path("scripts"), "nnhal-run")
        command = [str(program), str(path), f"--threads={threads}", f"--output={folder}", "--json"]
        for index, (name, array) in enumerate(subject.inputs.items()):
            np.save(source := f"{folder}/input{index}.npy", array)
            command.append(f"--input={name}={source}")
        printed = subprocess.check_output(command)
        checked_error(path.name, lambda _: [np.load(f"{folder}/0.npy")], {}, subject.expected)
    return json.loads(printed)


def ready(bench: Bench) -> None:
    """nnhal-run opening ResNet-50, against ONNX Runtime opening a session, in fresh processes"""
    subject = float_models.subject_of("resnet50", bench.folder)
    paths = {form: bench.folder / f"resnet50_{form}.nnhal" for form in _FORMS}
    options = nnhal.Options(devices=["cpu"], fallback=False, threads=bench.threads)
    with nnhal.compile(subject.nnhal, options=options) as compiled:
        for form, path in paths.items():
            compiled.save(path, prepared=_FORMS[form])
    ours: dict[str, list[tuple[float, float]]] = {form: [] for form in paths}
    peer = []
    for _ in range(bench.rounds):
        for form, path in paths.items():
            result = _run_in_c(path, subject, bench.threads)
            if (result["report"]["cache"] == "hit") != _FORMS[form]:
                raise SystemExit(f"{path.name}: prepared partitions: {result['report']['cache']}")
            ours[form].append((result["ready_ms"], result["first_run_ms"]))
        peer.append(footprint.measure("onnxruntime", subject.onnx, subject.inputs, bench.threads))
    theirs = float(np.percentile([cost.ready_ms for cost in peer], 10))
    for form, samples in ours.items():
        ready_ms, first_run_ms = np.percentile(samples, 10, axis=0).tolist()
        row = {
            "model": "resnet50",
            "file, MB": paths[form].stat().st_size / 1e6,
            "ready, ms": ready_ms,
            "first run, ms": first_run_ms,
            "onnxruntime ready, ms": theirs,
        }
        bench.show(f"ready in C, {form}", [row | {"nnhal / onnxruntime": ready_ms / theirs}])
