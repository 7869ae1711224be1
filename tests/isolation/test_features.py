"""What a model can do in this process, it can do in a worker."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import nnhal
from nnhal.cli.main import main
from nnhal.driver import NativeDriver, Signal, register, unregister
from nnhal_cpu import driver as cpu_driver
from tests.custom.definitions import blended
from tests.hal.graphs import as_built, assert_close, model_of, normal, on
from tests.isolation.driver import Faulty
from tests.isolation.watching import check, eventually, isolated, layer, workers


def test_threads_shapes_buffers_and_profiles():
    with isolated(layer(), "cpu", preference="throughput", profile=True) as compiled:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda rows: check(compiled, rows, "cpu"), [*range(80), 70_000, 1]))
        buffer = np.zeros((3, 5), np.float32)
        check(compiled, device="cpu", outputs={"y0": buffer})
        assert np.ptp(buffer) > 1 and any(t.milliseconds > 0 for t in compiled.report.profile)


def test_state_survives_a_restart_and_a_bad_index_names_its_operator():
    b = nnhal.Builder()
    total = b.state("total", b.constant(np.float32([100])))
    picked = b.gather(np.float32([1, 2, 4]), b.input("i", "int64", [1]), axis=0)
    b.update(total, after := b.add(total, picked))
    b.output("after", after)
    with isolated(b.build(), "cpu") as compiled:
        assert compiled([2]) == 104
        with pytest.raises(nnhal.InvalidArgumentError, match=r"gather_0 on device 'cpu'.*7"):
            compiled([7])
        workers()[0].kill()
        assert compiled([1]) == 106


def test_caches_and_tuning_are_shared_with_models_in_this_process(tmp_path):
    weights, x = normal(64, 3, 3, 16), normal(1, 12, 12, 16)
    model = model_of(lambda b, x: b.conv(x, weights), x=[*x.shape])
    folders = {"cache_dir": tmp_path / "a", "tuning_cache_dir": tmp_path / "b"}
    options = {"tuning_mode": "auto", "tuning_budget": 20, **folders}
    isolated(model, "cpu", **options).close()
    with nnhal.compile(model, options=on("cpu", **options)) as local:
        assert (local.report.cache, local.report.tuning) == ("hit", "hit")
        local.save(tmp_path / "shipped.nnhal")
    with isolated(tmp_path / "shipped.nnhal", "cpu") as compiled:
        assert compiled.report.cache == "hit"
        workers()[0].kill()
        assert_close([compiled(x)], as_built(model, x))


def test_a_custom_operator_runs_whole_and_decomposed():
    model, x = blended(), normal(4, 3)
    for device in ("reference", "cpu"):
        with isolated(model, device) as compiled:
            mixed, count = compiled(x)
            assert compiled.report.partitions[0].device == device
        assert_close([mixed, count], [np.minimum(x / 2, 3) + 1, (x > 0).sum(1, np.int32)])


@pytest.mark.slow
@pytest.mark.parametrize("device", ["onnxruntime:CPU", "openvino:CPU", "opencl:0"])
def test_a_vendor_driver_gets_its_typed_options(device):
    name = device.partition(":")[0]
    with pytest.raises(nnhal.InvalidArgumentError, match=rf"driver_options\['{name}'\]: nonsense"):
        isolated(layer(), device, driver_options={name: {"nonsense": 1}})
    with isolated(layer(), device) as compiled:
        check(compiled, device=device)


def test_a_registered_c_driver_travels():
    driver = NativeDriver(cpu_driver().library)
    driver.name = "renamed"
    register(driver)
    try:
        with isolated(layer(), "renamed") as compiled:
            check(compiled, device="renamed")
    finally:
        unregister("renamed")


class Polite(Faulty):
    """A low run notes each signal that it sees, until it is cancelled."""

    def traits(self, device, settings):
        return replace(super().traits(device, settings), interruptible=True)

    def execute(self, partition, inputs, outputs, execution):
        while execution.priority < 0 and not self.armed("CANCEL"):
            self.arm(Signal(execution.signal.item()).name, "seen")
        if execution.priority > 0:
            eventually(lambda: self.armed("YIELD"))
        super().execute(partition, inputs, outputs, execution)


def test_yielding_and_cancelling_reach_the_driver(faulty, tmp_path):
    register(Polite(tmp_path))
    with (
        isolated(layer(), "faulty", priority="low") as low,
        isolated(layer(), "faulty", priority="high") as high,
    ):
        running = low.submit({"x": normal(3, 4)})
        eventually(lambda: faulty.armed("NONE"))
        check(high)
        assert running.cancel()
        eventually(lambda: (tmp_path / "CANCEL").exists())


def test_the_command_line_has_the_option(faulty, tmp_path, capsys):
    layer(3).save(path := tmp_path / "layer.nnhal")
    faulty.arm("execute", "segfault")
    assert main(["run", str(path), "--device", "faulty", "--isolation", "process"]) != 0
    assert "died of signal 11" in capsys.readouterr().err
