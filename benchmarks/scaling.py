"""How the cost of a compilation grows with the number of operators."""

import gc
import json
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import nnhal
from benchmarks.bench import Bench
from nnhal import Builder, Value

SMALL, LARGE = 2_000, 20_000
_WIDTH = 8


def _layer(b: Builder, x: Value, seed: int) -> Value:
    """Two operators that no pass can remove."""
    weights = np.random.default_rng(seed).normal(0, 0.5, (_WIDTH, _WIDTH)).astype(np.float32)
    return b.tanh(b.linear(x, b.constant(weights)))


def _chain(b: Builder, x: Value, count: int) -> list[Value]:
    for seed in range(count // 2):
        x = _layer(b, x, seed)
    return [x]


def _fusing(b: Builder, x: Value, count: int) -> list[Value]:
    """Each operator merges with the one before."""
    for step in range(count):
        x = b.clamp(x, low=-1 / (2 + step))
    return [x]


def _fan_out(b: Builder, x: Value, count: int) -> list[Value]:
    return [b.concat(*(_layer(b, x, seed) for seed in range(count // 2)), axis=1)]


def _outputs(b: Builder, x: Value, count: int) -> list[Value]:
    return [_layer(b, x, seed) for seed in range(count // 2)]


def _residual(b: Builder, x: Value, count: int) -> list[Value]:
    """Each layer's result is added at once, and again after the last, as in a U-Net."""
    skips = []
    for seed in range(count // 4):
        skips.append(x := b.add(x, _layer(b, x, seed)))
    for skip in reversed(skips):
        x = b.add(x, skip)
    return [x]


def _data_dependent(b: Builder, x: Value, count: int) -> list[Value]:
    """Each block reads a size off its data, and computes a mask from that size."""
    for seed in range(count // 10):
        (size,) = b.dims(b.cast(b.reduce_max(b.abs(x), axes=(0, 1)), dtype=np.int64), 0)
        ramp = b.cast(b.iota(count=size), dtype=np.float32)
        x = b.add(_layer(b, x, seed), b.reduce_sum(ramp, axes=(0,)))
    return [x]


# The graph, the input's first size, and whether every second operator is pinned elsewhere.
SHAPES: dict[str, tuple[Callable[[Builder, Value, int], list[Value]], int | str, bool]] = {
    "chain": (_chain, 2, False),
    "chain that fuses": (_fusing, 2, False),
    "fan-out": (_fan_out, 2, False),
    "many outputs": (_outputs, 2, False),
    "residual": (_residual, 2, False),
    "alternating devices": (_chain, 2, True),
    "dynamic sizes": (_residual, "batch", False),
    "sizes from data": (_data_dependent, 2, False),
}


def build(shape: str, count: int) -> tuple[nnhal.Model, nnhal.Options]:
    graph, rows, alternates = SHAPES[shape]
    b = Builder()
    for index, y in enumerate(graph(b, b.input("x", np.float32, [rows, _WIDTH]), count)):
        b.output(f"y{index}", y)
    model = b.build()
    pins = {op.name: "reference" for op in model.ops if alternates and op.type == "Tanh"}
    return model, nnhal.Options(devices=["cpu"], op_devices=pins, threads=1)


def _peak_mb() -> float:
    (peak,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(peak) * 1024 / 1e6


def _cost(shape: str, count: int, folder: str) -> dict[str, float]:
    """From the builder, through a file, to the end of the first run and a file to ship."""
    collecting = [0.0]

    def collection(phase: str, _: object) -> None:
        collecting[0] += time.process_time() * (-1 if phase == "start" else 1)

    gc.collect()
    gc.callbacks.append(collection)
    memory, start = _peak_mb(), time.process_time()
    model, options = build(shape, count)
    model.save(path := Path(folder, "model.nnhal"))
    with nnhal.compile(path, options=options) as compiled:
        y = compiled.run({"x": np.linspace(-1, 1, 2 * _WIDTH, dtype=np.float32).reshape(2, -1)})
        if not np.ptp(y["y0"]) > 0 or "cpu" not in {p.device for p in compiled.report.partitions}:
            raise SystemExit(f"{shape}: the output is constant, or did not come from cpu")
        compiled.save(Path(folder, "shipped.nnhal"))
    seconds = time.process_time() - start
    gc.callbacks.remove(collection)
    return {
        "s": seconds,
        "s less collections": seconds - collecting[0],
        "MB": _peak_mb() - memory,
    }


def scaling(bench: Bench) -> None:
    """processor time and memory of compiling 2,000 and 20,000 operators; linear growth is 10"""
    rows = []
    for shape in bench.among(SHAPES):
        command = [sys.executable, "-m", "benchmarks.scaling", shape]
        small, large = (
            json.loads(subprocess.check_output([*command, str(count)])) for count in (SMALL, LARGE)
        )
        row: dict[str, Any] = {"graph": shape}
        for unit in small:
            row[f"{unit}, 20,000"] = large[unit]
            row[f"{unit}, 20,000 / 2,000"] = large[unit] / small[unit]
        rows.append(row)
    bench.show("growth with the number of operators", rows)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".* needs Python")
    with tempfile.TemporaryDirectory() as scratch:
        # Imports and first uses are no part of the growth.
        _cost(sys.argv[1], 20, scratch)
        print(json.dumps(_cost(sys.argv[1], int(sys.argv[2]), scratch)))
