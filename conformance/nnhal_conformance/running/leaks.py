"""Checks that what a driver holds levels off over many cycles."""

import ctypes
import gc
import mmap
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from nnhal.driver import OpenDevice, RemoteDriver
from nnhal_conformance.running.trial import Trial
from nnhal_conformance.verification.comparison import Fault

# Caches and pools fill in the first rounds. A leak grows in every one.
_CYCLES, _ROUNDS = 6, 24
# The growth in each cycle that counts.
_LEAST = {
    "bytes of heap": 32,
    "bytes of address space": 2048,
    "Python objects": 1,
    "open files": 0.5,
    "threads": 0.5,
}


class _HeapInfo(ctypes.Structure):
    """The C library's `mallinfo2`."""

    _fields_ = (("counts", ctypes.c_size_t * 10),)


@cache
def _heap_info() -> Any:
    function = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if function is not None:
        function.restype = _HeapInfo
    return function


def _usage(device: OpenDevice) -> dict[str, int]:
    gc.collect()
    if isinstance(device.driver, RemoteDriver):
        return {kind: n for kind, n in device.driver.usage().items() if kind in _LEAST}
    usage = {"Python objects": sys.getallocatedblocks()}
    if _heap_info() is not None:
        counts = _heap_info()().counts
        # What is mapped for large blocks, and what small ones use.
        usage["bytes of heap"] = counts[4] + counts[7]
    with suppress(OSError):
        pages = int(Path("/proc/self/statm").read_bytes().split()[0])
        usage["bytes of address space"] = pages * mmap.PAGESIZE
        usage["open files"] = len(os.listdir("/proc/self/fd"))
        usage["threads"] = len(os.listdir("/proc/self/task"))
    return usage


def require_level(device: OpenDevice, cycle: Callable[[], object], what: str) -> None:
    cycle()
    before = _usage(device)
    growing = set(before)
    for _ in range(_ROUNDS):
        for _ in range(_CYCLES):
            cycle()
        after = _usage(device)
        rates = {kind: (after[kind] - before[kind]) / _CYCLES for kind in growing}
        growing, before = {kind for kind in growing if rates[kind] >= _LEAST[kind]}, after
        if not growing:
            return
    amounts = ", ".join(f"{rates[kind]:.0f} {kind}" for kind in sorted(growing))
    raise Fault(f"each {what} leaks {amounts}")


def leaks(trial: Trial) -> None:
    graph, inputs = trial.case.graph, trial.case.inputs
    context = trial.device.context()
    partition = context.prepare(graph)
    require_level(trial.device, lambda: partition.run(inputs), "run")
    require_level(trial.device, lambda: context.prepare(graph), "partition")

    def whole_life() -> None:
        fresh = trial.case.mapped(lambda _, data: data.copy())
        trial.device.context().prepare(fresh.graph).run(inputs)

    require_level(trial.device, whole_life, "context")
