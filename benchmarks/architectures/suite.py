"""The `cpu` driver against the other runtimes, on architectures that nobody has tuned it for."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import nnhal
from benchmarks import float_models, peak, runtimes
from benchmarks.architectures import drawing
from benchmarks.architectures.detections import matched
from benchmarks.architectures.samples import REALISTIC
from benchmarks.bench import Bench, acceptable, error_of

COUNTS = {"timm": 24, "transformers": 16}
_PEERS = ("onnxruntime", "openvino")
_MOST_GFLOP = 20
# A peer may approximate more than nnhal allows itself, and still be one to beat.
_PEER_TOLERANCE = 1e-2


def architectures(bench: Bench) -> None:
    """40 architectures that --seed draws from timm and transformers; --model takes a family"""
    rows: list[dict[str, Any]] = []
    left_out = []
    for library, count in COUNTS.items():
        folder = bench.folder / "architectures" / str(bench.seed) / library
        folder.mkdir(parents=True, exist_ok=True)
        wanted = len(rows) + count
        for family in bench.among(drawing.families(library, bench.seed)):
            record = prepared(library, family, bench.seed, folder)
            if "left out" in record:
                left_out.append({"family": family, "why": record["left out"]})
            else:
                rows.append(_row(bench, folder / family, record))
            if len(rows) == wanted:
                break
    bench.show(f"architectures of seed {bench.seed}", rows)
    bench.show("drawn, and left out", left_out)
    if wrong := [row["family"] for row in rows if not row["within tolerance"]]:
        raise SystemExit(f"nnhal is beyond the tolerance on {', '.join(wrong)}")


def prepared(library: str, family: str, seed: int, folder: Path) -> dict[str, Any]:
    """Writes the family's files unless they are there, and describes them."""
    path = folder / f"{family}.json"
    if not path.exists():
        path.write_text(json.dumps(_export(library, family, seed, folder / family)))
    return dict(json.loads(path.read_text()))


def _export(library: str, family: str, seed: int, stem: Path) -> dict[str, Any]:
    try:
        drawn = drawing.build(library, family, seed, REALISTIC)
    except drawing.NotBuiltError:
        return {"left out": "not built"}
    gflop = peak.gflop_of(drawn.module, {str(i): x.numpy() for i, x in enumerate(drawn.inputs)})
    if gflop > _MOST_GFLOP:
        return {"left out": f"{gflop:.0f} GFLOP"}
    drawn.module.train().eval()
    try:
        subject = float_models.export(drawn.module, drawn.inputs, stem)
    except torch.onnx.OnnxExporterError:
        return {"left out": "PyTorch cannot export it to ONNX"}
    except nnhal.UnsupportedError:
        return {"left out": "nnhal refuses it" if drawn.exports() else "PyTorch cannot export it"}
    arrays = {"expected": drawn.truth.double[0], **subject.inputs}
    np.savez(stem.with_suffix(".npz"), allow_pickle=False, **arrays)
    shape = drawing.spell_shape(drawn.inputs)
    checking = {"tolerance": drawn.truth.tolerance, "detects": drawn.truth.detects}
    return {"model": drawn.name, "input": shape, "GFLOP": gflop, **checking}


def _row(bench: Bench, stem: Path, record: dict[str, Any]) -> dict[str, Any]:
    inputs = dict(np.load(stem.with_suffix(".npz")))
    expected = inputs.pop("expected")
    ours = runtimes.nnhal(stem.with_suffix(".nnhal"), bench.threads)

    def ordered(run: runtimes.Runner) -> runtimes.Runner:
        return (lambda x: list(matched(run(x)[:1], [expected]))) if record.get("detects") else run

    def error(run: runtimes.Runner) -> float:
        return error_of(ordered(run), inputs, expected)

    def agrees(run: runtimes.Runner) -> bool:
        return error(run) <= _PEER_TOLERANCE

    our_error = error(ours)
    peers = {name: run for name in _PEERS if (run := _peer(name, bench, stem, agrees))}
    if not peers:
        raise SystemExit(f"no peer runs {stem}")
    last = list(peers)[-1]
    times = bench.time({"nnhal": ours, **peers, "again": peers[last]}, inputs)
    fastest = min(peers, key=lambda name: times[name].p10)
    return {
        "family": f"{stem.parent.name}/{stem.name}",
        **{key: record[key] for key in ("model", "input", "GFLOP")},
        "nnhal, ms": times["nnhal"].p10,
        "nnhal / fastest": times["nnhal"].p10 / times[fastest].p10,
        "fastest": fastest if len(peers) > 1 else f"{fastest}, alone",
        "peer / itself": times["again"].p10 / times[last].p10,
        "nnhal's error": f"{our_error:.1e}",
        "least error of a peer": f"{min(map(error, peers.values())):.1e}",
        "within tolerance": acceptable(our_error, expected, record["tolerance"]),
    }


def _peer(
    name: str, bench: Bench, stem: Path, agrees: Callable[[runtimes.Runner], bool]
) -> runtimes.Runner | None:
    """None if it cannot run the file, or gives another result."""
    try:
        runner: runtimes.Runner = getattr(runtimes, name)(stem.with_suffix(".onnx"), bench.threads)
        return runner if agrees(runner) else None
    except Exception:
        return None
