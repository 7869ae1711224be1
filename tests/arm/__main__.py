import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nnhal_conformance.cases.catalog import select
from tests.arm import models, toolchain

# The types that have kernels for each instruction set. The others run portable loops.
_VECTORIZED = ("float32", "float16", "qint8", "quint8", "qint16")
_PRODUCTS = ("Conv", "ConvTranspose", "DynamicConv", "Linear", "MatMul")


def sample(index, count):
    """Flags for a share of the quick cases. Only integer products differ by processor."""
    specs = [s for s in select(quick=True) if not s.mode and s.theme != "huge"]
    specs = [s for s in specs if s.type in _VECTORIZED or not s.index]
    both = {s for s in specs if s.subject in _PRODUCTS and s.type.startswith("q")}
    both |= {s for s in specs if s.subject == "BlockLinear"}
    own = [s for i, s in enumerate(specs) if i % count == index or s in both]
    return [f"--case={spec}" for spec in own]


def conform(processor, agent, flags):
    """Prints each failure and a total, and gives whether all passed."""
    remote = shlex.join(["env", f"NNHAL_CPU_ISA={processor.cap}", *processor.launcher, str(agent)])
    command = [sys.executable, "-m", "nnhal", "conform", "--json", "--remote", remote, *flags]
    finished = subprocess.run(command, stdout=subprocess.PIPE)
    if finished.returncode > 1:
        return False
    report = json.loads(finished.stdout)
    for failure in report["failures"]:
        print(f"FAILED {failure['case']}: {failure['message']}\n  {failure['command']}")
    fingerprint = report["precisions"]["exact"]["fingerprint"]
    totals = f"{report['passed']} passed, {len(report['failures'])} failed"
    print(f"{fingerprint} on {processor.name}: {totals} in {report['seconds']:.0f} s")
    return report["ok"] and fingerprint.split()[1] == processor.isa


def main():
    epilog = "Other flags go to `nnhal conform`, in the place of a sample of its quick cases."
    parser = argparse.ArgumentParser("python -m tests.arm", epilog=epilog, allow_abbrev=False)
    parser.add_argument("--certify", type=Path, metavar="FILE", help="only make a full run")
    parser.add_argument("--isa", help="only this instruction set: neondot or neon")
    parser.add_argument("--jobs", type=int, default=min(4, os.cpu_count() or 1))
    parser.add_argument("--build", type=Path, default=toolchain.ROOT / "build" / "arm")
    args, flags = parser.parse_known_args()
    if absent := toolchain.missing():
        parser.error(
            f"{', '.join(absent)} not found. On Debian, install cmake, gcc-aarch64-linux-gnu, "
            "libc6-dev-arm64-cross, musl-tools and qemu-user."
        )
    if not (processors := [p for p in toolchain.processors() if args.isa in (None, p.isa)]):
        parser.error(f"no processor here has {args.isa}")
    agent, program = toolchain.build_for_arm(args.build, args.jobs)
    if args.certify:
        flags += ["--certificate", args.certify, "--timeout", "3600"]
        return int(not conform(processors[0], agent, flags))
    programs = dict.fromkeys(processors, program)
    programs[toolchain.MUSL] = toolchain.build_for_musl(args.build.with_name("musl"), args.jobs)
    with tempfile.TemporaryDirectory() as folder:
        saved = models.save_all(Path(folder))
        passed = [models.run_all(saved, *pair) for pair in programs.items()]
    shares = [flags or sample(index, len(processors)) for index in range(len(processors))]
    with ThreadPoolExecutor(args.jobs) as pool:
        passed += pool.map(conform, processors, [agent] * len(processors), shares)
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
