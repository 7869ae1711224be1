"""How `cpu` would scale to more cores than the machine has, modelled from a trace.

The driver plans for so many threads, and `trace.c` plays them all on one core. The model counts
serial work, idle threads, work that threads repeat, and the cost of starting a loop. It leaves out
the bandwidth of memory, and the caches' traffic between cores.
"""

import ctypes
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import nnhal
from benchmarks import float_models
from benchmarks.bench import Bench, checked_error
from nnhal.driver import (
    Execution,
    Graph,
    NativeDriver,
    OpenDevice,
    Settings,
    register,
    unregister,
)
from nnhal.model.model import network_of
from nnhal.model.passes.pipeline import simplify

_ROOT = Path(__file__).parents[1]
_THREADS = (8, 32)
# From publishing a loop until its caller knows that it is over, among cores that share a cache.
_HANDOVER_NS = 2000
# Of what one thread does. More threads do no less, so a lower share means a disturbed trace.
_LEAST_WORK = 0.8


@dataclass(frozen=True)
class Trace:
    """In nanoseconds. `work` and `spans` have an element for each loop that threads share."""

    serial: float
    work: Any
    spans: Any

    @property
    def modelled(self) -> float:
        return float(self.serial + (self.spans + _HANDOVER_NS).sum())


def _build(folder: Path) -> Path:
    """The driver's library, with `trace.c` in place of its thread pool."""
    for arguments in (["-S", _ROOT, "-B", folder], ["--build", folder, "-t", "nnhal_cpu", "-j2"]):
        subprocess.run(["cmake", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    objects = [
        path
        for source in _ROOT.glob("drivers/nnhal_cpu/native/**/*.c")
        if source.name != "thread_pool.c"
        for path in folder.glob(f"CMakeFiles/*/{source.relative_to(_ROOT)}.o")
    ]
    headers = [f"-I{_ROOT / part}" for part in ("drivers/nnhal_cpu/native", "hal/nnhal/include")]
    library, source = folder / "libtraced.so", Path(__file__).with_name("trace.c")
    flags = ["-O2", "-shared", "-fPIC", "-pthread", *headers]
    subprocess.run(["cc", *flags, source, *objects, "-lm", "-o", library], check=True)
    return library


def trace(library: Path, graph: Graph, inputs: Any, threads: int, runs: int) -> tuple[Trace, Any]:
    """The least time of each part over several runs, and the outputs."""
    symbols = ctypes.CDLL(str(library))
    length = ctypes.c_int64.in_dll(symbols, "trace_length")
    partition = OpenDevice("cpu", Settings(threads=threads)).context().prepare(graph)
    outputs = partition.run(inputs)
    serial, loops = [], []
    for _ in range(runs):
        length.value, steps = 0, np.zeros(len(graph.nodes), np.uint64)
        partition.execute(inputs, outputs, Execution(timings_ns=steps))
        times = (ctypes.c_int64 * (3 * length.value)).in_dll(symbols, "trace")
        loops.append(np.array(times, float).reshape(-1, 3))
        serial.append(steps.sum() - loops[-1][:, 2].sum())
    return Trace(min(serial), *np.min(loops, axis=0).T[:2]), outputs


def parallelism(bench: Bench) -> None:
    """the speed-up on 8 and 32 threads, modelled from a trace on one core"""
    library = _build(bench.folder.resolve() / "traced")
    register(NativeDriver(library))
    rows = []
    try:
        for name in bench.among(float_models.MODELS):
            rows.append(_row(name, library, bench))
    finally:
        unregister("cpu")
    bench.show("modelled speed-up", rows)


def _check(name: str, outputs: Any, expected: Any) -> None:
    checked_error(name, lambda _: outputs, {}, expected)


def _row(name: str, library: Path, bench: Bench) -> dict[str, Any]:
    subject = float_models.subject_of(name, bench.folder)
    graph = simplify(network_of(nnhal.load(subject.nnhal)).graph, {})
    inputs, runs = list(subject.inputs.values()), max(bench.rounds // 4, 1)
    alone = trace(library, graph, inputs, 1, runs)[0].modelled
    row: dict[str, Any] = {"model": name, "1 thread, ms": alone / 1e6}
    for threads in _THREADS:
        found, outputs = trace(library, graph, inputs, threads, runs)
        _check(name, outputs, subject.expected)
        work = (found.serial + found.work.sum()) / alone
        if work < _LEAST_WORK:
            raise SystemExit(f"{name} was slowed while it was traced: it needs a quiet machine")
        row |= {
            f"{threads}: serial": f"{found.serial / alone:.1%}",
            f"{threads}: balance": f"{found.work.sum() / found.spans.sum() / threads:.0%}",
            f"{threads}: work": f"{work:.0%}",
            f"{threads}: speed-up": alone / found.modelled,
        }
    return row
