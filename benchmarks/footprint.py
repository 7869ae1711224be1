"""What it costs a fresh process to load a model and run it once."""

import importlib
import json
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import runtimes


@dataclass(frozen=True)
class Footprint:
    """`ready_ms` is from the file to a model that can run, imports aside."""

    ready_ms: float
    peak_mb: float


def measure(
    runtime: str, source: Path, inputs: runtimes.Inputs, threads: int, **options: Any
) -> Footprint:
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, allow_pickle=False, **inputs)
        job = json.dumps([runtime, source, file.name, threads, options], default=str)
        command = [sys.executable, "-m", "benchmarks.footprint", job]
        return Footprint(**json.loads(subprocess.check_output(command).splitlines()[-1]))


def _measure_here(runtime: str, source: str, inputs: str, threads: int, options: Any) -> Footprint:
    importlib.import_module(runtime)
    start = time.perf_counter()
    run = getattr(runtimes, runtime)(Path(source), threads, **options)
    ready = time.perf_counter() - start
    run(dict(np.load(inputs)))
    # Unlike getrusage, this figure does not carry over from the parent.
    (peak,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return Footprint(ready * 1e3, int(peak) * 1024 / 1e6)


if __name__ == "__main__":
    print(json.dumps(asdict(_measure_here(*json.loads(sys.argv[1])))))
