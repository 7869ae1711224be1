"""What running a driver in a worker costs, and how soon a caller is free of one that hangs."""

import time

import numpy as np

import nnhal
from benchmarks import float_models, runtimes
from benchmarks.bench import Bench, checked_error
from benchmarks.hanging import Hanging
from nnhal.driver import register, unregister

_DEADLINE_SECONDS = 0.05


def isolation(bench: Bench) -> None:
    """a model in a worker against the same in this process, and deadlines on a hung driver"""
    overhead(bench)
    hangs(bench)


def overhead(bench: Bench) -> None:
    rows = []
    for name in bench.among(["resnet50", "mobilenet_v2"]):
        subject = float_models.subject_of(name, bench.folder)
        kinds = {"local": "none", "isolated": "process", "again": "none"}
        runners = {
            key: runtimes.nnhal(subject.nnhal, bench.threads, isolation=kind)
            for key, kind in kinds.items()
        }
        checked_error(f"{name}, isolated", runners["isolated"], subject.inputs, subject.expected)
        times = {key: time.p10 for key, time in bench.time(runners, subject.inputs).items()}
        rows.append(
            {"model": name, "local, ms": times["local"], "isolated, ms": times["isolated"]}
            | {f"{key} / local": times[key] / times["local"] for key in ("isolated", "again")}
        )
    bench.show("isolation", rows)


def hangs(bench: Bench) -> None:
    b = nnhal.Builder()
    b.output("y", b.sqrt(b.input("x", "float32", [])))
    options = nnhal.Options(devices=["hanging"], fallback=False, isolation=nnhal.Isolation.PROCESS)
    lateness, recovery = [], []
    register(Hanging())
    with nnhal.compile(b.build(), options=options) as compiled:
        compiled(1)
        for _ in range(bench.rounds):
            start = time.perf_counter()
            try:
                compiled.run({"x": -1}, deadline=_DEADLINE_SECONDS)
            except nnhal.DeadlineExceededError:
                freed = time.perf_counter()
            else:
                raise SystemExit("the driver did not hang")
            if compiled(9) != 3:
                raise SystemExit("the call after a hang gave a wrong result")
            lateness.append((freed - start - _DEADLINE_SECONDS) * 1e3)
            recovery.append((time.perf_counter() - freed) * 1e3)
    unregister("hanging")
    row = {
        "hangs": bench.rounds,
        "late by, median ms": float(np.median(lateness)),
        "late by, most ms": max(lateness),
        "next call, median ms": float(np.median(recovery)),
    }
    bench.show("a deadline on a hung driver", [row])
