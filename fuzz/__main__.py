"""Fuzzes what nnhal parses, one target after another, and fails if anything is found."""

import argparse
import hashlib
import os
import re
import shutil
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

# Each target's module in `fuzz.seeds`.
TARGETS = {
    "nnhal": "files",
    "cache": "entries",
    "onnx": "onnx_files",
    "tflite": "tflite_files",
    "mindir": "mindir_files",
    "arrays": "arrays",
    "cpu": "flat",
    "program": "programs",
    "application": "compiled_files",
    "certificate": "certificates",
    "requests": "requests",
    "replies": "replies",
    "options": "options",
}
_NATIVE = ("application", "arrays", "certificate", "cpu", "options", "program", "requests")
_QUICK_SEEDS, _ALL_SEEDS = 40, 1500
_QUICK_RUNS = {
    "application": 5000,
    "arrays": 20_000,
    "certificate": 20_000,
    "cpu": 5000,
    "options": 20_000,
    "program": 10_000,
    "requests": 5000,
    "cache": 200,
    "mindir": 150,
}
_USUAL_QUICK_RUNS = 500
_LEAST_EDGES = 100
# A large allocation fails, as it would on a small machine.
_ASAN_OPTIONS = "allocator_may_return_null=1:max_allocation_size_mb=256:handle_abort=1"


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=3600, help="for all targets together")
    parser.add_argument("--quick", action="store_true", help="a few seeded runs, from scratch")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run one input of one target")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"), help="for the corpus")
    parser.add_argument("--native", type=Path, default=Path("build/sanitized"))
    args = parser.parse_args()
    if set(args.targets) - set(TARGETS) or (args.replay and len(args.targets) != 1):
        parser.error(f"choose from {', '.join(TARGETS)}, and just one to replay")
    return args


def _write_seeds(target: str, corpus: Path, most: int) -> None:
    corpus.mkdir(parents=True, exist_ok=True)
    for seed in import_module(f"fuzz.seeds.{TARGETS[target]}").seeds(most):
        (corpus / hashlib.sha1(seed, usedforsecurity=False).hexdigest()).write_bytes(seed)


def _fuzz(target: str, program: list[str], folder: Path, seconds: int | None) -> bool:
    """Prints the target's row, and tells whether it came through. No `seconds` means quick."""
    corpus, findings, log = (folder / name for name in ("corpus", "findings", "log"))
    shutil.rmtree(findings if seconds else folder, ignore_errors=True)
    if not corpus.exists():
        _write_seeds(target, corpus, _ALL_SEEDS if seconds else _QUICK_SEEDS)
    findings.mkdir()
    runs = _QUICK_RUNS.get(target, _USUAL_QUICK_RUNS)
    flags = [f"-max_total_time={seconds}"] if seconds else [f"-runs={runs}", "-seed=1"]
    # The targets limit their own processor time, which a busy machine does not stretch.
    flags += ["-timeout=600", "-report_slow_units=600", "-rss_limit_mb=3000", "-max_len=65536"]
    flags += ["-print_final_stats=1", f"-artifact_prefix={findings}/"]
    start, used = time.monotonic(), os.times()
    with log.open("w") as output:
        status = subprocess.call([*program, *flags, corpus], stdout=output, stderr=output)
    processor = sum(os.times()[2:4]) - sum(used[2:4])
    text, found = log.read_text(errors="replace"), sorted(findings.iterdir())
    executions = "".join(re.findall(r"number_of_executed_units: (\d+)", text)[-1:])
    edges = "".join(re.findall(r" cov: (\d+)", text)[-1:])
    cells = (target, f"{time.monotonic() - start:.0f}", f"{processor:.0f}", executions, edges)
    print(f"| {' | '.join(cells)} | {len(found)} |", flush=True)
    if status or found:
        print(*re.findall("^finding: .*", text, re.M), text[-4000:] * bool(status), sep="\n")
        for path in found:
            print(f"python -m fuzz {target} --replay {path}")
    if blind := int(edges or 0) < _LEAST_EDGES:
        print(f"{target} was fuzzed with no coverage to guide it; see {log}")
    return not (status or found or blind) and bool(executions)


def main() -> int:
    args = _arguments()
    os.environ.update(ASAN_OPTIONS=_ASAN_OPTIONS, UBSAN_OPTIONS="print_stacktrace=1")
    os.environ.update(PYTHONHASHSEED="0", OPENBLAS_NUM_THREADS="1")
    programs = {
        name: [str(args.native / f"fuzz_{name}")]
        if name in _NATIVE
        else [sys.executable, "-m", "fuzz.guided", name]
        for name in args.targets or TARGETS
    }
    if args.replay:
        return subprocess.call([*programs[args.targets[0]], args.replay])
    print("| target | s | processor, s | executions | edges | findings |\n" + "|---" * 6 + "|")
    seconds = None if args.quick else max(args.seconds // len(programs), 1)
    folder = args.folder / "quick" if args.quick else args.folder
    passed = [_fuzz(name, program, folder / name, seconds) for name, program in programs.items()]
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
