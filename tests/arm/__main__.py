import argparse
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from nnhal_conformance.cases.catalog import select
from tests.arm import models, toolchain
from tests.arm.batch import examine

_BATCH = 120
# The types that have kernels for each instruction set. The others run portable loops.
_VECTORIZED = ("float32", "float16", "qint8", "quint8", "qint16")


def chosen(args):
    specs = select(not args.full, args.op, args.dtype, args.case)
    specs = [spec for spec in specs if spec.mode in ("", "relaxed")]
    if args.full or args.op or args.dtype or args.case:
        return specs
    return [
        spec
        for spec in specs
        if not spec.mode and spec.theme != "huge" and (spec.type in _VECTORIZED or not spec.index)
    ]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.arm")
    for name in ("op", "dtype", "case"):
        split = partial(str.split, sep=",")
        parser.add_argument(f"--{name}", type=split, default=[], help="as in `nnhal conform`")
    parser.add_argument("--full", action="store_true", help="the cases of a full conformance run")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=min(4, os.cpu_count() or 1))
    parser.add_argument("--build", type=Path, default=toolchain.ROOT / "build" / "arm")
    args = parser.parse_args()
    if absent := toolchain.missing():
        parser.error(
            f"{', '.join(absent)} not found. On Debian, install cmake, gcc-aarch64-linux-gnu, "
            "libc6-dev-arm64-cross, musl-tools and qemu-user."
        )
    specs, processors = chosen(args), toolchain.processors()
    library, program = toolchain.build_for_arm(args.build, args.jobs)
    programs = dict.fromkeys(processors, program)
    programs[toolchain.MUSL] = toolchain.build_for_musl(args.build.with_name("musl"), args.jobs)
    with tempfile.TemporaryDirectory() as folder:
        saved = models.save_all(Path(folder))
        ran = [models.run_all(saved, *pair) for pair in programs.items()]
    count = -(-len(specs) // _BATCH)
    job = partial(examine, seed=args.seed, library=library, processors=processors)
    verdicts = []
    with ProcessPoolExecutor(args.jobs) as pool:
        for batch in pool.map(job, (specs[start::count] for start in range(count))):
            verdicts += batch
            for verdict in batch:
                if verdict.problem:
                    print(f"FAILED {verdict.case}, {verdict.processor}: {verdict.problem}")
    for processor in processors:
        own = [verdict for verdict in verdicts if verdict.processor == processor.label]
        passed = sum(not verdict.problem for verdict in own)
        print(f"{processor.label}: {passed} passed, {len(own) - passed} failed")
    return int(not all(ran) or not verdicts or any(verdict.problem for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
