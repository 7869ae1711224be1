"""Whatever goes wrong on a device, the state is as it was."""

import threading
import time

import numpy as np
import pytest

import nnhal
from tests.device_memory.models import X, accumulator, apply, assert_near, compiled_on, layer
from tests.hal.graphs import on


def eventually(condition):
    end = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.002)


@pytest.mark.parametrize("engine", ["upload", "compute", "download"])
def test_a_fence_that_fails_is_a_driver_error(accelerator, engine):
    npu = accelerator()
    compiled = compiled_on(accumulator(), "npu")
    compiled(X)
    npu.faults[engine] = nnhal.DriverError("a parity error")
    with pytest.raises(nnhal.DriverError, match="device 'npu': a parity error"):
        compiled(X)
    npu.faults.clear()
    assert_near(compiled(X), apply(2 * X, 0))


@pytest.mark.parametrize("engine", ["upload", "compute", "download"])
def test_a_fence_that_never_fires_loses_the_device(accelerator, engine):
    npu = accelerator()
    compiled = compiled_on(accumulator(), "npu", device_timeout=0.3)
    compiled(X)
    npu.faults[engine] = stuck = threading.Event()
    with pytest.raises(nnhal.DeviceUnavailableError, match=r"not fired within 0\.3 s"):
        compiled(X)
    npu.faults.clear()
    stuck.set()
    assert_near(compiled.state["total"], X)
    compiled.close()
    eventually(lambda: npu.allocated == 0)


def test_with_fallback_the_state_moves_off_a_device_that_hangs(accelerator):
    npu = accelerator()
    compiled = nnhal.compile(accumulator(), options=on("npu", fallback=True, device_timeout=0.3))
    compiled(X)
    npu.faults["compute"] = stuck = threading.Event()
    with pytest.warns(UserWarning, match="skipping device 'npu'"):
        assert_near(compiled(X), apply(2 * X, 0))
    stuck.set()
    assert [partition.device for partition in compiled.report.partitions] == ["cpu"]


def test_a_deadline_does_not_wait_for_a_fence(accelerator):
    npu = accelerator()
    compiled = compiled_on(accumulator(), "npu")
    compiled(X)
    npu.faults["compute"] = stuck = threading.Event()
    result = nnhal.to_device(-X, "npu")
    with pytest.raises(nnhal.DeadlineExceededError):
        compiled.run({"x": X}, outputs={"y0": result}, deadline=0.1)
    npu.faults.clear()
    stuck.set()
    assert_near(compiled(X), apply(2 * X, 0))
    np.testing.assert_array_equal(result, -X)


def test_a_full_device_is_an_error_or_leaves_the_call_to_another(accelerator):
    npu = accelerator()
    alone = compiled_on(accumulator(), "npu")
    aided = nnhal.compile(accumulator(), options=on("npu", fallback=True))
    for compiled in (alone, aided):
        compiled.set_state({"total": X})
    npu.capacity = 600
    with pytest.raises(nnhal.DriverError, match=r"device 'npu'.*the device is full"):
        alone(X)
    with pytest.raises(nnhal.DriverError, match=r"device 'npu'.*the device is full"):
        nnhal.to_device(np.zeros(1000), "npu")
    with pytest.warns(UserWarning, match="a call goes to other devices"):
        assert_near(aided(X), apply(2 * X, 0))
    npu.capacity = 1 << 20
    assert_near(alone(X), apply(2 * X, 0))
    assert_near(aided(X), apply(3 * X, 0))


def test_a_run_keeps_its_arrays_and_has_them_to_itself(accelerator):
    npu = accelerator()
    compiled = compiled_on(layer(0), "npu")
    x, y = nnhal.to_device(X, "npu"), nnhal.to_device(X, "npu")
    npu.faults["compute"] = held = threading.Event()
    future = compiled.submit({"x": x}, outputs={"y0": y})
    with pytest.raises(nnhal.InvalidArgumentError, match="a call that reads"):
        x.write(-X)
    with pytest.raises(nnhal.InvalidArgumentError, match="a call that writes"):
        y.numpy()
    x.close()
    held.set()
    assert_near(future.result()["y0"], apply(X, 0))
