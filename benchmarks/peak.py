"""How much of the processor's float32 arithmetic a run uses."""

import re
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.bench import Bench
from benchmarks.runtimes import Inputs


def processor_flags() -> set[str]:
    lines = re.findall(r"^(?:flags|Features)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    return set(lines[0].split()) if lines else set()


@cache
def _peak_gflops(folder: Path, threads: int) -> float:
    program, source = folder.resolve() / "peak", Path(__file__).with_suffix(".c")
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
    subprocess.run(["cc", *flags, source, "-o", program], check=True)
    gflops = float(subprocess.check_output([program, str(threads)]))
    print(f"\nThe peak of {threads} threads is {gflops:.0f} GFLOP/s in float32.")
    return gflops


def share(module: Any, inputs: Inputs, milliseconds: float, bench: Bench) -> dict[str, Any]:
    """Counts direct convolutions, so a run that uses Winograd may pass 100%."""
    # The counter does not see into the fused attention of PyTorch's CPU.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        module(*map(torch.from_numpy, inputs.values()))
    gflop = counter.get_total_flops() / 1e9
    rate = gflop / milliseconds * 1e3 / _peak_gflops(bench.folder, bench.threads)
    return {"GFLOP": gflop, "share of peak": f"{rate:.0%}"}
