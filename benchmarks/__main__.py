"""Runs benchmark suites, and prints their tables as Markdown."""

import argparse
import json
import logging
import re
import warnings
from importlib.metadata import version
from pathlib import Path

from benchmarks import (
    audio,
    calls,
    decoding,
    floats,
    int8,
    isolation,
    memory,
    parallelism,
    placement,
    plugins,
    ready,
    scaling,
    scheduling,
    small_models,
)
from benchmarks.architectures.suite import architectures
from benchmarks.bench import Bench
from benchmarks.language import against_pytorch, rates
from benchmarks.language.divergence import divergence
from benchmarks.quantizing import suites as quantizing

SUITES = {
    "float": floats.standard,
    "single": floats.single,
    "batch": floats.batch,
    "avx2": floats.avx2,
    "relaxed": floats.relaxed,
    "architectures": architectures,
    "parallelism": parallelism.parallelism,
    "int8": int8.int8,
    "quantize": quantizing.defaults,
    "max_error": quantizing.max_error,
    "calibration": quantizing.calibration,
    "small": small_models.small,
    "decode": decoding.decoding,
    "language": rates.four_bits,
    "language-wide": rates.more_bits,
    "plugins": plugins.plugins,
    "divergence": divergence,
    "compiling": against_pytorch.compiling,
    "speech": against_pytorch.speech,
    "audio": audio.audio,
    "application": plugins.application,
    "calls": calls.calls,
    "scheduling": scheduling.scheduling,
    "memory": memory.memory,
    "drivers": placement.drivers,
    "drivers-int8": placement.drivers_int8,
    "tuning": placement.tuning,
    "isolation": isolation.isolation,
    "startup": placement.startup,
    "ready": ready.ready,
    "scaling": scaling.scaling,
}
_PACKAGES = ("nnhal", "onnxruntime", "openvino", "ai-edge-litert", "torch")


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name}: {suite.__doc__}" for name, suite in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="by default all of them")
    parser.add_argument("--model", action="append", default=[], help="only this one; repeatable")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="draws the architectures")
    parser.add_argument("--folder", type=Path, default=Path("build/benchmarks"), help="for files")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the tables here")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"unknown suite {', '.join(unknown)}; choose from {', '.join(SUITES)}")
    # The exporters have much to say that is not about the measurement.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    args.folder.mkdir(parents=True, exist_ok=True)
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1]
    packages = (f"{package} {version(package)}" for package in _PACKAGES)
    print(", ".join([*processor, f"{args.threads} threads", *packages]))
    bench = Bench(args.folder, args.threads, args.rounds, args.model, args.seed)
    for name in args.suites or SUITES:
        SUITES[name](bench)
        if args.json:
            args.json.write_text(json.dumps(bench.tables, indent=2))


if __name__ == "__main__":
    main()
