"""A driver that goes wrong on request, and a model for it."""

import ctypes
import os
import time

import numpy as np
import psutil

import nnhal
from nnhal.driver import DeviceInfo
from nnhal_reference import ReferenceDriver
from tests.hal.graphs import model_of, normal

WEIGHTS = normal(5, 4)
FAULTS = {
    "segfault": lambda: ctypes.string_at(0),
    "exit": lambda: os._exit(3),
    "sleep": lambda: time.sleep(3600),
    # Nothing in the worker's Python runs any more.
    "freeze": lambda: ctypes.PyDLL(None).sleep(3600),
    "dawdle": lambda: time.sleep(0.3),
    "raise": lambda: 1 / 0,
}


class Faulty(ReferenceDriver):
    """A file in `folder` is named for a call, and holds the faults of its next uses."""

    name = "faulty"

    def __init__(self, folder):
        self.folder = folder

    def arm(self, call, *faults):
        (draft := self.folder / f"draft-{os.getpid()}").write_text(" ".join(faults))
        draft.replace(self.folder / call)

    def armed(self, call):
        return (self.folder / call).exists() and (self.folder / call).read_text().split()

    def _meet(self, call):
        if faults := self.armed(call):
            self.arm(call, *faults[1:])
            FAULTS[faults[0]]()

    def devices(self):
        self._meet("devices")
        return [DeviceInfo("", "tool")]

    def support(self, device, settings, graph):
        self._meet("support")
        return super().support(device, settings, graph)

    def prepare(self, context, graph):
        self._meet("prepare")
        return super().prepare(context, graph)

    def execute(self, partition, inputs, outputs, execution):
        self._meet("execute")
        super().execute(partition, inputs, outputs, execution)


def layer(rows="rows"):
    return model_of(lambda b, x: b.tanh(b.linear(x, WEIGHTS)), x=[rows, 4])


def isolated(model, *devices, fallback=False, **options):
    chosen = {"devices": list(devices) or None, "fallback": fallback, "isolation": "process"}
    return nnhal.compile(model, options=nnhal.Options(**chosen, **options))


def check(compiled, rows=3, device="faulty", **keywords):
    x = normal(rows, 4)
    found = compiled.run({"x": x}, **keywords)["y0"]
    np.testing.assert_allclose(found, np.tanh(x.astype(float) @ WEIGHTS.T), atol=1e-5)
    assert [partition.device for partition in compiled.report.partitions] == [device]


def workers(parent=None):
    found = []
    for child in psutil.Process(parent).children():
        try:
            found += [child] * ("nnhal.isolation" in " ".join(child.cmdline()))
        except psutil.NoSuchProcess:
            continue
    return found


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def eventually(condition, seconds=30):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)
