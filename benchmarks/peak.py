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
def _program(folder: Path) -> Path:
    program, source = folder.resolve() / "peak", Path(__file__).with_suffix(".c")
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
    subprocess.run(["cc", *flags, source, "-o", program], check=True)
    return program


def peak_gflops(bench: Bench) -> float:
    """As it is at this moment. Other work on the host can lower it for seconds on end."""
    return float(subprocess.check_output([_program(bench.folder), str(bench.threads)]))


def gflop_of(module: Any, inputs: Inputs) -> float:
    """Counts direct convolutions, so a run that uses Winograd may pass the peak."""
    # The counter does not see into the fused attention of PyTorch's CPU.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        module(*map(torch.from_numpy, inputs.values()))
    return float(counter.get_total_flops() / 1e9)
