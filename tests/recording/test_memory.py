"""Memory, fences and outputs in place, recorded and replayed."""

import gc
import shutil
from pathlib import Path

import numpy as np
import pytest

import nnhal
from nnhal.driver import Execution, Graph, Node, OpenDevice, Settings, Signal, TensorType, Value
from nnhal_conformance.cases.catalog import select
from nnhal_conformance.cases.device_checks import DEVICE_CHECKS
from nnhal_conformance.replay.recording import Recording
from nnhal_conformance.replay.schema import ARGUMENTS
from nnhal_conformance.running.checker import Checker
from nnhal_conformance.running.results import Target

FIXTURE = Path(__file__).parent / "version_2"
X = np.arange(1, 6, dtype=np.int8)
x, y = (Value(TensorType(X.dtype, X.shape, nnhal.Quantization([0.5], [0]))) for _ in range(2))
GRAPH = Graph((x,), (Node(nnhal.ops.Add(), (x, x), (y,)),), (y,))
RUNS = 4


def record(folder):
    """Doubles `X` four times on `sample`, by way of each function."""
    device = OpenDevice("saver", Settings(options={"output_dir": folder, "forward": "sample"}))
    partition, first = device.context().prepare(GRAPH), device.allocate(X.nbytes)
    assert partition.traits().in_place == {0: 0}
    first.map()[:] = X.view(np.uint8)
    first.unmap()
    shared, second = device.import_memory(first.export()), device.allocate(X.nbytes)
    fences = [partition.enqueue([shared], [shared])]
    fences.append(device.copy(shared, second, fences))
    y = device.host_buffers.empty(X.shape, X.dtype)
    fences.append(partition.enqueue([second], [y], waits=fences))
    assert fences[-1].wait()
    partition.execute([y], [y])
    partition.execute([y], [second])
    cancelled = partition.enqueue([y], [first], Execution(signal=np.int32([Signal.CANCEL])))
    with pytest.raises(nnhal.DeadlineExceededError):
        device.copy(first, second, [cancelled]).wait()
    assert device.to_host(second, X.shape, X.dtype).tolist() == (16 * X).tolist()


@pytest.fixture
def recorded(folder):
    record(folder)
    gc.collect()
    return Recording(folder)


def test_each_call_is_recorded_with_the_data_that_it_found(recorded):
    calls = recorded.calls.values()
    assert {call.entry for call in calls} >= set(list(ARGUMENTS)[-10:])
    runs = [call for call in calls if call.runs][:RUNS]
    data = [recorded.raw(call.inputs[0]).view(X.dtype).tolist() for call in runs]
    assert data == [(factor * X).tolist() for factor in (1, 2, 4, 8)]
    assert [call.in_place for call in runs] == [[0], [], [0], []]
    assert [list(map(bool, call.memories)) for call in runs] == [[1, 1], [1, 0], [], [0, 1]]
    assert [recorded.calls[number].entry for number in runs[1].waits] == ["enqueue", "copy"]


@pytest.mark.parametrize("device", ["sample", pytest.param("cpu", marks=pytest.mark.slow)])
def test_a_recording_of_version_2_replays_with_memory_or_without(replay, device):
    status, report = replay(device, "--compare", "reference", source=FIXTURE)
    found = [m["identical"] for call in report["calls"] for m in call["against_recording"]]
    assert (status, found) == (0, [True] * RUNS)
    copies = {call["status"] for call in report["calls"] if call["function"] == "copy"}
    assert copies == {"ok" if device == "sample" else "skipped"}
    assert [call["status"] for call in report["calls"]].count("interrupted") == 1


@pytest.mark.slow
def test_a_replay_shows_a_faulty_copy(replay):
    driver = "tests.mutants.memory:CopiesNothingWithinTheDevice"
    status, report = replay("mutant", "--driver", driver, source=FIXTURE)
    failed = [(c["function"], c["message"]) for c in report["calls"] if c["status"] == "failed"]
    assert status == 1 and [function for function, _ in failed] == ["copy"], failed


def test_the_program_plays_them_with_memory_or_without(recorded, program):
    launcher = ["valgrind", "-q", "--error-exitcode=9"] * bool(shutil.which("valgrind"))
    for device, done in (("sample", "NNHAL_OK"), ("cpu", "skipped")):
        result = program(device, launcher=launcher * (device == "sample"))
        assert result.returncode == 0, result.stdout + result.stderr
        assert result.stdout.count("identical to the recording") == RUNS
        for function in ("copy", "map_memory", "unmap_memory", "export_memory", "allocate"):
            assert f"{function}: {done}" in result.stdout


@pytest.mark.slow
def test_a_model_whose_state_stays_on_the_device(saving, replay, folder):
    b = nnhal.Builder()
    total = b.state("total", np.zeros(5, np.float16))
    b.update(total, b.add(total, b.input("x", "float16", [5])))
    b.output("y", b.mul(total, total))
    with saving(b.build(), forward="sample") as compiled:
        found = [compiled(X.astype(np.float16)).tolist() for _ in range(3)]
    assert found == [((turn * X.astype(int)) ** 2).tolist() for turn in range(3)]
    assert any(call.memories for call in Recording(folder).calls.values() if call.runs)
    status, report = replay("sample")
    matches = [m["identical"] for call in report["calls"] for m in call["against_recording"]]
    assert status == 0 and len(matches) >= 3 and all(matches)


@pytest.mark.slow
def test_a_target_is_recorded_for_its_own_driver(folder, program):
    options = {"output_dir": folder, "forward": "sample"}
    OpenDevice("saver", Settings(options=options, target="r2")).traits()
    assert [c.settings.target for c in Recording(folder).calls.values() if c.settings] == ["r2"]
    assert "revision 2" in program("sample").stdout


@pytest.mark.slow
def test_the_saver_passes_the_checks_of_the_device_that_it_forwards_to(folder):
    checker = Checker(Target("saver", options={"output_dir": folder, "forward": "sample"}))
    assert not checker.facts.unchecked
    specs = select(quick=True, subjects=list(DEVICE_CHECKS))
    results = [checker.check(spec.draw(0)[0]) for spec in specs]
    assert [result.message for result in results if result.faulty] == []
