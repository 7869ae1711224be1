"""Copies and work overlap, and so do independent partitions on different devices."""

import itertools
import statistics
import threading

import numpy as np
import pytest

import nnhal
from tests.device_memory.models import X, apply, assert_near, compiled_on, layer
from tests.hal.graphs import model_of, normal, on


def idle_share(spans):
    """Of an engine's time, by the median gap between its jobs, which a busy host cannot move."""
    gaps = [start - end for (_, end), (start, _) in itertools.pairwise(spans)]
    return statistics.median(gaps) / statistics.median(end - start for start, end in spans)


@pytest.mark.parametrize("slowest", ["upload", "compute", "download"])
def test_a_stream_of_submits_keeps_its_slowest_stage_busy(accelerator, slowest):
    npu = accelerator(**{"upload": 0.04, "compute": 0.04, "download": 0.04, slowest: 0.06})
    compiled = compiled_on(layer(0), "npu")
    futures = [compiled.submit({"x": X * i}) for i in range(1, 13)]
    for i, future in enumerate(futures, start=1):
        assert_near(future.result()["y0"], apply(X * i, 0))
    assert len(npu.spans[slowest]) == 12
    assert idle_share(npu.spans[slowest]) < 0.1


class Meeting(threading.Event):
    """As a fault of two engines: the work of each goes on only once both have begun."""

    def __init__(self):
        super().__init__()
        self.barrier, self.met = threading.Barrier(2), False

    def wait(self, timeout):
        if not self.met:
            self.barrier.wait(timeout / 4)
            self.met = True


def named(*names):
    return lambda node: node.op.name in names


def test_independent_partitions_run_at_one_time(accelerator):
    left, right = accelerator("left", takes=named("Sin")), accelerator("right", takes=named("Cos"))
    left.faults["compute"] = right.faults["compute"] = meeting = Meeting()
    model = model_of(lambda b, x: b.sub(b.sin(x), b.cos(x)), x=[50])
    compiled = nnhal.compile(model, options=on("left", "right", "cpu"))
    assert_near(compiled(x := normal(50)), np.sin(x) - np.cos(x))
    assert meeting.met


def test_a_partition_is_split_where_a_large_part_of_it_can_overlap(accelerator):
    left = accelerator("left", takes=named("Linear"))
    right = accelerator("right", takes=named("MatMul", "Sub"))
    left.faults["compute"] = right.faults["compute"] = meeting = Meeting()
    x, w = normal(300, 300), normal(300, 300, seed=1)
    model = model_of(lambda b, x: b.sub(b.linear(x, w), b.mat_mul(x, x)), x=[300, 300])
    compiled = nnhal.compile(model, options=on("left", "right"))
    assert [p.device for p in compiled.report.partitions] == ["left", "right", "right"]
    assert_near(compiled(x), x @ w.T - x @ x)
    assert meeting.met


@pytest.mark.parametrize("failing", ["left", "right"])
def test_the_failure_of_either_side_is_that_of_the_call(accelerator, failing):
    devices = {
        name: accelerator(name, takes=named(kind), compute=0.01)
        for name, kind in (("left", "Sin"), ("right", "Cos"))
    }
    model = model_of(lambda b, x: b.sub(b.sin(x), b.cos(x)), x=[50])
    compiled, x = nnhal.compile(model, options=on(*devices, "cpu")), normal(50)
    devices[failing].faults["compute"] = nnhal.DriverError("too hot")
    with pytest.raises(nnhal.DriverError, match=f"device '{failing}': too hot"):
        compiled(x)
    devices[failing].faults.clear()
    assert_near(compiled(x), np.sin(x) - np.cos(x))
