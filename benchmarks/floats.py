"""The `cpu` driver against the other runtimes, on float models."""

from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks import float_models, peak, runtimes
from benchmarks.bench import Bench, against, checked_error, error_of
from benchmarks.duel import Duel
from benchmarks.timing import Time

_PEERS = ("onnxruntime", "openvino")
_BATCH = 8
_RELAXED_TOLERANCE = 5e-2


def _duel(
    subject: float_models.Subject, threads: int, rounds: int, peers: Sequence[str] = _PEERS
) -> Duel:
    files = {"nnhal": subject.nnhal, **dict.fromkeys(peers, subject.onnx)}
    return Duel(files, subject.inputs, subject.expected, threads, max(rounds, 1))


def _row(name: str, times: Mapping[str, Time], peers: Sequence[str] = _PEERS) -> dict[str, Any]:
    ours = times["nnhal"]
    return {
        "model": name,
        "nnhal, ms": ours.p10,
        **against(times, peers),
        "medians, nnhal / fastest": ours.median / min(times[peer].median for peer in peers),
        f"{peers[-1]} / itself": times["again"].p10 / times[peers[-1]].p10,
    }


def standard(bench: Bench) -> None:
    """float32 models against ONNX Runtime, OpenVINO and PyTorch eager"""
    rows, peaks = [], []
    for name in bench.among(float_models.MODELS):
        subject = float_models.subject_of(name, bench.folder)
        eager = runtimes.eager(subject.module, bench.threads)
        times = _duel(subject, bench.threads, bench.rounds).fight([("eager", eager)])
        work = {"GFLOP": peak.gflop_of(subject.module, subject.inputs)}
        rows.append(_row(name, times) | against(times, ["eager"]) | work)
        peaks.append(peak.peak_gflops(bench))
    for row in rows:
        row["share of peak"] = f"{row['GFLOP'] / row['nnhal, ms'] * 1e3 / max(peaks):.0%}"
    bench.show("float32", rows)
    if peaks:
        print(f"\nThe peak of {bench.threads} threads is {max(peaks):.0f} GFLOP/s in float32.")


def single(bench: Bench) -> None:
    """the same on one thread"""
    rows = []
    for name in bench.among(float_models.MODELS):
        subject = float_models.subject_of(name, bench.folder)
        rows.append(_row(name, _duel(subject, 1, bench.rounds // 2).fight()))
    bench.show("float32, 1 thread", rows)


def batch(bench: Bench) -> None:
    """the same at batch 8"""
    rows = []
    for name in bench.among(float_models.MODELS):
        subject = float_models.subject_of(name, bench.folder, _BATCH)
        rows.append(_row(name, _duel(subject, bench.threads, bench.rounds // 2).fight()))
    bench.show(f"float32, batch {_BATCH}", rows)


def avx2(bench: Bench) -> None:
    """the same against OpenVINO, with both limited to AVX2"""
    if "avx2" not in peak.processor_flags():
        print("\nThis processor has no AVX2.")
        return
    rows, limits = [], {"NNHAL_CPU_ISA": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    for name in bench.among(float_models.MODELS):
        subject = float_models.subject_of(name, bench.folder)
        duel = _duel(subject, bench.threads, bench.rounds // 2, ["openvino"])
        rows.append(_row(name, duel.fight_under(limits), ["openvino"]))
    bench.show("float32, AVX2", rows)


def relaxed(bench: Bench) -> None:
    """precision="relaxed" against OpenVINO's bfloat16"""
    if "avx512_bf16" not in peak.processor_flags():
        print("\nThis processor has no AVX-512 BF16.")
        return
    rows = []
    for name in bench.among(float_models.MODELS):
        subject = float_models.subject_of(name, bench.folder)
        ours = runtimes.nnhal(subject.nnhal, bench.threads, precision="relaxed")
        peer = runtimes.openvino(subject.onnx, bench.threads, "bf16")
        error = checked_error(name, ours, subject.inputs, subject.expected, _RELAXED_TOLERANCE)
        times = bench.time({"nnhal": ours, "openvino": peer, "again": peer}, subject.inputs)
        errors = {"nnhal": error, "openvino": error_of(peer, subject.inputs, subject.expected)}
        spelled = {f"{key}'s error": f"{value:.1e}" for key, value in errors.items()}
        rows.append(_row(name, times, ["openvino"]) | spelled)
    bench.show("relaxed", rows)
