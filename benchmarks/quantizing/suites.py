"""The tables of docs/quantization.md."""

import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import nnhal
from benchmarks import runtimes
from benchmarks.bench import Bench
from benchmarks.quantizing import peers
from benchmarks.quantizing.subjects import SAMPLES, Subject, subject_of

_MAX_ERROR = 0.02


def _quantized(subject: Subject, **arguments: Any) -> tuple[Path, Any]:
    model = nnhal.load(subject.folder / "float.nnhal")
    quantized = nnhal.quantize(
        model, activations="int8", calibration=subject.calibration, **arguments
    )
    quantized.save(path := subject.folder / "quantized.nnhal")
    return path, quantized.report


def _longest(subject: Subject) -> runtimes.Inputs:
    return max(subject.tests, key=lambda inputs: sum(x.size for x in inputs.values()))


def _share_of_bytes(path: Path) -> float:
    return path.stat().st_size / path.with_name("float.nnhal").stat().st_size


def defaults(bench: Bench) -> None:
    """nnhal.quantize against ONNX Runtime's quantize_static and NNCF: error, bytes and time"""
    rows = []
    for name in bench.among(SAMPLES):
        subject = subject_of(name, bench.folder)
        theirs, path = peers.onnxruntime_errors(subject), _quantized(subject)[0]
        best = min(theirs, key=theirs.__getitem__)
        timed = {best, *(other for other in theirs if other.stem.endswith(" int8"))}
        runners = {other.stem: runtimes.onnxruntime(other, bench.threads) for other in timed}
        runners["nnhal"] = runtimes.nnhal(path, bench.threads)
        times = {key: t.p10 for key, t in bench.time(runners, _longest(subject)).items()}
        own = times.pop("nnhal")
        rows.append(
            {
                "model": name,
                "error, %": 100 * subject.error(runners["nnhal"]),
                "onnxruntime's best, %": 100 * theirs[best],
                "nncf's best, %": 100 * min(peers.nncf_errors(subject).values()),
                "bytes / float": _share_of_bytes(path),
                "ms": own,
                "time / onnxruntime's best": own / times[best.stem],
                "time / its fastest": own / min(times.values()),
            }
        )
    bench.show("quantize", rows)


def max_error(bench: Bench) -> None:
    """nnhal.quantize with max_error=0.02: the error on other samples, and what it costs"""
    rows = []
    for name in bench.among(SAMPLES):
        subject = subject_of(name, bench.folder)
        path, report = _quantized(subject, max_error=_MAX_ERROR)
        runners = {
            "float": runtimes.nnhal(subject.folder / "float.nnhal", bench.threads),
            "quantized": runtimes.nnhal(path, bench.threads),
        }
        times = bench.time(runners, _longest(subject))
        precisions = [layer.precision for layer in report.layers]
        rows.append(
            {
                "model": name,
                "error held apart, %": 100 * report.error,
                "error in the test, %": 100 * subject.error(runners["quantized"]),
                "layers": len(precisions),
                **{f"in {kind}": precisions.count(kind) for kind in ("int16", "float")},
                "bytes / float": _share_of_bytes(path),
                "time / float": times["quantized"].p10 / times["float"].p10,
            }
        )
    bench.show("max_error", rows)


def _by_nnhal(subject: Subject, count: int) -> None:
    samples = islice(cycle(subject.calibration), count)
    model = nnhal.load(subject.folder / "float.nnhal")
    nnhal.quantize(model, activations="int8", calibration=samples).save(
        subject.folder / "timed.nnhal"
    )


def _by_onnxruntime(subject: Subject, count: int) -> None:
    samples, setting = (
        list(islice(cycle(subject.calibration), count)),
        next(iter(peers.ONNXRUNTIME)),
    )
    peers.quantize_static(
        subject.folder / "float.onnx", subject.folder / "timed.onnx", samples, setting
    )


def _cost(tool: Callable[[Subject, int], None], folder: Path, count: int) -> dict[str, float]:
    subject = subject_of("resnet50", folder)
    start, busy = time.perf_counter(), time.process_time()
    tool(subject, count)
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    seconds, busy = time.perf_counter() - start, time.process_time() - busy
    return {"seconds": seconds, "core-seconds": busy, "peak memory, MB": int(peak) * 1024 / 1e6}


def calibration(bench: Bench) -> None:
    """the time and memory that quantizing ResNet-50 takes, against ONNX Runtime's fastest method"""
    subject_of("resnet50", bench.folder)
    rows = []
    for tool, count in ((_by_onnxruntime, 100), (_by_nnhal, 100), (_by_nnhal, 300)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            cost = pool.submit(_cost, tool, bench.folder, count).result()
        rows.append({"tool": tool.__name__.removeprefix("_by_"), "samples": count, **cost})
    bench.show("calibration", rows)
