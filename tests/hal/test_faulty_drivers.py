"""Python drivers that break the contract. tests/abi has the C ones."""

import sys
from importlib.metadata import EntryPoint

import numpy as np
import pytest

import nnhal
from nnhal.driver import DeviceInfo, OpenDevice, graph_of, registry
from tests.hal.graphs import model_of, normal, on

MODEL = model_of(lambda b, x: b.neg(x), x=[2, 3])
WRONG = np.ones((3, 2), np.float32)


@pytest.mark.parametrize(
    ("fill", "cause"),
    [
        (lambda out: out.__setitem__(0, WRONG), r"not float32\[2, 3\]: it put float32\[3, 2\]"),
        (lambda out: out.clear(), "it put nothing"),
        (lambda out: [WRONG], r"it returned float32\[3, 2\], and did not fill"),
        (lambda out: out[0].resize(3, 2), r"changed the buffer to float32\[3, 2\]"),
        (lambda out: np.copyto(out[0], WRONG), r"shape \(3,2\) into shape \(2,3\)"),
        (lambda out: out[0][:1].fill(1), "wrong shape.* left the end unwritten"),
    ],
)
@pytest.mark.parametrize("own_buffer", [False, True])
def test_a_wrong_output_shape_names_the_device_and_the_cause(device, fill, cause, own_buffer):
    outputs = {"y0": np.zeros((2, 3), np.float32)} if own_buffer else None
    device("faulty", execute=lambda self, partition, inputs, outputs, execution: fill(outputs))
    with pytest.raises(nnhal.DriverError, match=f"device 'faulty'.*{cause}"):
        nnhal.compile(MODEL, options=on("faulty")).run({"x": normal(2, 3)}, outputs=outputs)


def test_direct_access_gives_a_driver_no_read_only_output():
    partition = OpenDevice("cpu").context().prepare(graph_of(MODEL))
    frozen = np.frombuffer(bytes(24), np.float32).reshape(2, 3)
    with pytest.raises(nnhal.InvalidArgumentError, match="writable"):
        partition.execute([normal(2, 3)], [frozen])
    assert not frozen.any()


def test_a_broken_driver_stops_no_other(device, monkeypatch):
    device("quits", devices=lambda self: sys.exit("no licence"))
    device("odd", devices=lambda self: [DeviceInfo("", "npu")])
    targets = {"gone": "no_such_module:Driver", "other": "builtins:dict", "cpu": "nnhal_cpu:driver"}
    targets["hollow"] = "nnhal_reference:ReferenceDriver"
    monkeypatch.setattr("nnhal_reference.ReferenceDriver.execute", None)
    entries = {name: EntryPoint(name, target, "") for name, target in targets.items()}
    monkeypatch.setattr(registry, "_entries", lambda: entries)
    usable, absent = registry.survey()
    assert [found.name for found in usable] == ["cpu"]
    causes = {"quits": "no licence", "odd": "'npu'", "gone": "no_such_module", "other": "a dict"}
    for name, cause in (causes | {"hollow": "no function for execute"}).items():
        assert f"driver '{name}'" in absent[name] and cause in absent[name]
