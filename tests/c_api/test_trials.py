"""A file that got an accelerator by default must win it again where it runs."""

import subprocess
import sys
import time

import pytest

import nnhal
from tests.c_api.binding import Model, ffi, lib
from tests.c_api.networks import mixed
from tests.c_api.test_devices import assert_on_cpu, failing, replace, sound_drivers  # noqa: F401


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """As from a machine on which `sample` is an accelerator, and has won."""
    path = tmp_path_factory.mktemp("trial") / "m.nnhal"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nnhal.compiler.selection._accelerators", lambda *_: ["sample"])
        patch.setattr("nnhal.compiler.compilation.hold_trials", lambda *_: {})
        nnhal.compile(mixed(), options=nnhal.Options(precision="relaxed")).save(path)
    return path


def slow_cpu():
    """Slow only in what the accelerator would take from it."""
    products = set()

    def prepare(original, context, graph, partition, error):
        status = original(context, graph, partition, error)
        numbers = (graph.operations[i].number for i in range(graph.operation_count))
        (products.add if lib.NNHAL_OP_LINEAR in numbers else products.discard)(partition[0])
        return status

    def execute(original, partition, *rest):
        time.sleep(0.03 * (partition in products))
        return original(partition, *rest)

    replace("cpu", prepare=prepare, execute=execute)


def replace_run(execute):
    """On a `sample` that has no memory or queue of its own."""
    replace(
        "sample", struct_size=ffi.offsetof("nnhal_driver", "describe_partition"), execute=execute
    )


def spoil(original, partition, execution, error):
    status = original(partition, execution, error)
    ffi.cast("uint16_t *", execution.outputs[0].data)[0] = 0x5000
    return status


def test_a_right_and_faster_accelerator_is_used_and_tried_once(path, tmp_path):
    slow_cpu()
    for trial in ("a trial", "a cached trial"):
        with Model(path, cache_dir=tmp_path) as model:
            assert f"using 'sample' by {trial}: it is right and faster" in model.notes
            assert model.devices == {"sample", "cpu"}


@pytest.mark.parametrize("fallback", [0, 1])
def test_a_slower_one_is_left_out_unless_it_is_named(path, fallback):
    slow = [("sample", "latency_us", 10_000)]
    with Model(path, driver_options=slow, fallback=fallback) as model:
        assert "left out 'sample' by a trial: it is slower" in model.notes
        assert_on_cpu(model)
    with Model(path, ["sample", "cpu"], slow, fallback=fallback) as model:
        assert model.devices == {"sample", "cpu"} and model.notes == ""


@pytest.mark.parametrize(
    ("execute", "reason", "kept"),
    [
        (spoil, "it is wrong: in call 1, 'y0' differs", True),
        (failing(lib.NNHAL_FAILED), "the card is on fire", True),
        (failing(lib.NNHAL_OUT_OF_MEMORY), "the card is on fire", False),
    ],
)
def test_a_wrong_or_failing_one_is_left_out(path, tmp_path, execute, reason, kept):
    replace_run(execute)
    for cached in (False, kept):
        with Model(path, tuning_cache_dir=tmp_path) as model:
            assert reason in model.notes and ("cached" in model.notes) == cached
            assert_on_cpu(model)


def test_the_build_does_not_wait_for_one_that_hangs(path):
    ended = []
    replace_run(lambda original, *rest: time.sleep(1.5) or ended.append(1) or original(*rest))
    with Model(path, tuning_budget=0.5) as model:
        assert "within the tuning budget" in model.notes and not ended
        assert_on_cpu(model)
    time.sleep(1.2)


@pytest.mark.slow
def test_one_that_crashes_does_so_only_once(path, tmp_path):
    script = f"""
import os, pathlib
from tests.c_api.test_trials import *
replace_run(lambda *_: os._exit(77))
with Model(pathlib.Path({str(path)!r}), cache_dir=pathlib.Path({str(tmp_path)!r})) as model:
    print(model.devices, model.notes)"""
    first, second = (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True) for _ in "ab"
    )
    assert first.returncode == 77
    assert second.stdout.startswith("{'cpu'}") and "never ended" in second.stdout
