"""A model to isolate, and ways to watch its worker."""

import time

import numpy as np
import psutil

import nnhal
from tests.hal.graphs import model_of, normal

WEIGHTS = normal(5, 4)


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
            found += [child] * ("nnhal.driver.isolation.server" in " ".join(child.cmdline()))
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
