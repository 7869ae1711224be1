"""What a model does by default with an accelerator that nobody named or certified."""

import os
import signal
import threading
import time

import numpy as np
import pytest

import nnhal
from nnhal.compiler import selection
from nnhal.driver import Traits
from nnhal_reference import ReferenceDriver
from tests.hal.graphs import as_built, assert_close, model_of, normal, on

X = normal(4, 8)
WEIGHTS = normal(8, 8)


def layer(b, x):
    return b.tanh(b.mat_mul(x, WEIGHTS))


@pytest.fixture
def install(device, monkeypatch):
    """Installs accelerators beside a `cpu` that takes 30 ms, and lets small models leave that.

    A driver that cannot be pickled is tried in this process, which is quicker.
    """
    monkeypatch.setattr(selection, "_WORTH_A_TRANSFER", 0)
    monkeypatch.setattr(selection.Drivers, "devices", lambda _: list(map(describe, installed)))
    monkeypatch.setattr("nnhal.compiler.tuning.stopwatch._PAUSE_SECONDS", 0)
    installed = []

    def describe(name):
        return nnhal.driver.OpenDevice(name).info

    def install(name="npu", seconds=0, after=None, kind="accelerator", worker=False, **methods):
        def execute(self, graph, inputs, outputs, execution):
            self.runs += 1
            time.sleep(seconds)
            ReferenceDriver.execute(self, graph, inputs, outputs, execution)
            if after:
                after(self, inputs, outputs)

        driver = device(name, kind=kind, execute=execute, runs=0, **methods)
        driver.lock = None if worker else threading.Lock()
        installed.append(name)
        return driver

    install("cpu", 0.03, kind="cpu", worker=True)
    return install


def chosen(model=None, **options):
    """The device that gets the model, and the verdict on `npu`."""
    model = model or model_of(layer, x=[4, 8])
    report = nnhal.compile(model, options=nnhal.Options(**options)).report
    (name,) = {partition.device for partition in report.partitions}
    verdict = report.trials.get("npu")
    if verdict:
        assert verdict.reason in str(report)
        assert ("npu" in report.skipped_devices) != verdict.used
    return name, verdict


def scale(driver, inputs, outputs):
    outputs[0][...] *= 1.001


def test_a_right_and_faster_accelerator_is_used(install):
    driver = install(worker=True)
    model = model_of(layer, x=[4, 8])
    compiled = nnhal.compile(model)
    verdict = compiled.report.trials["npu"]
    assert verdict.used and verdict.milliseconds < 30 <= verdict.cpu_milliseconds
    assert_close([compiled(X)], as_built(model, X))
    assert driver.runs == 1


def test_a_wrong_one_is_left_out(install):
    install(after=scale)
    name, verdict = chosen()
    assert (name, verdict.outcome) == ("cpu", "wrong")
    assert "'y0' differs from cpu's by 0.001, where 0.0001 is allowed" in verdict.reason
    assert chosen(precision="relaxed")[0] == "npu"


@pytest.mark.parametrize("fallback", [True, False])
def test_a_slower_one_is_left_out(install, fallback):
    install(seconds=0.12)
    name, verdict = chosen(fallback=fallback)
    assert (name, verdict.outcome) == ("cpu", "slower")
    assert verdict.milliseconds >= 120


def test_of_two_that_beat_cpu_the_faster_is_used(install):
    install(seconds=0.008)
    install("other")
    name, verdict = chosen()
    assert (name, verdict.outcome) == ("other", "slower") and "on other" in verdict.reason


def test_a_named_one_is_used_as_asked(install):
    driver = install(after=scale)
    assert chosen(devices=["npu"]) == ("npu", None)
    assert driver.runs == 0


def test_a_certified_one_needs_no_trial(install, monkeypatch):
    install(seconds=1)
    monkeypatch.setattr(selection.Certificates, "permit", lambda *_: lambda node: None)
    assert chosen() == ("npu", None)


def test_a_tool_or_a_small_model_gets_no_trial(install, monkeypatch):
    install(kind="tool")
    assert chosen() == ("cpu", None)
    install()
    monkeypatch.setattr(selection, "_WORTH_A_TRANSFER", 50_000_000)
    assert chosen() == ("cpu", None)
    assert chosen(model_of(lambda b, x: b.mat_mul(x, x), x=[400, 400]))[1] is not None


@pytest.mark.parametrize(
    ("fault", "budget", "reason"),
    [
        (lambda *_: os.kill(os.getpid(), signal.SIGTERM), 60, "signal 15 (Terminated) in a run on"),
        (lambda *_: time.sleep(1000), 1.5, "tuning_budget"),
    ],
    ids=["crash", "hang"],
)
def test_one_that_crashes_or_hangs_costs_only_its_trial(install, fault, budget, reason):
    install(after=fault, worker=True)
    name, verdict = chosen(tuning_budget=budget)
    assert (name, verdict.outcome) == ("cpu", "failed") and reason in verdict.reason


def test_one_that_takes_no_operator_says_why(install):
    install(takes=lambda node: False)
    assert chosen()[1].reason == "it takes no operator of this model: not on the list"


@pytest.mark.parametrize("folder", ["cache_dir", "tuning_cache_dir"])
@pytest.mark.parametrize(("after", "name"), [(None, "npu"), (scale, "cpu")])
def test_the_verdict_is_kept_with_the_caches(install, tmp_path, folder, after, name):
    driver, options = install(after=after), {folder: tmp_path}
    _, first = chosen(**options)
    driver.runs = 0
    assert chosen(**options) == (name, first.model_copy(update={"cached": True}))
    assert driver.runs == 0 and not first.cached
    assert not chosen(model_of(layer, x=[5, 8]), **options)[1].cached
    driver.traits = lambda *_: Traits("new firmware")
    assert not chosen(**options)[1].cached


def test_a_device_that_was_full_is_tried_again(install, tmp_path):
    def full(*_):
        raise MemoryError

    install(after=full)
    assert chosen(cache_dir=tmp_path)[1].outcome == "unavailable"
    install()
    assert chosen(cache_dir=tmp_path)[0] == "npu"


def test_a_fault_in_the_state_shows_in_the_next_call(install):
    b = nnhal.Builder()
    x, total = b.input("x", "float32", [4]), b.state("total", b.constant(np.zeros(4, "f")))
    b.output("y", b.tanh(total))
    b.update(total, b.add(total, x))
    model = b.build()

    def spoil_state(driver, inputs, outputs):
        outputs[1][...] = 0

    install(after=spoil_state)
    assert "in call 2" in chosen(model)[1].reason
    install()
    assert not nnhal.compile(model)(X[0, :4]).any()


def test_a_symbolic_model_is_tried_at_two_sizes(install):
    def first_row_only(driver, inputs, outputs):
        outputs[0][1:] = 0

    install(after=first_row_only)
    assert "in call 3" in chosen(model_of(layer, x=["batch", 8]))[1].reason


def test_tokens_come_from_all_of_their_table(install):
    def short_indices(driver, inputs, outputs):
        outputs[0][inputs[0] > 255] = 0

    install(after=short_indices)
    model = model_of(
        lambda b, i: b.gather(b.constant(normal(999, 4)), i, axis=0), i=("int64", [20])
    )
    assert chosen(model)[1].outcome == "wrong"


@pytest.mark.parametrize(
    ("build", "spec"),
    [
        (lambda b, x: b.log(b.reduce_min(x, axes=[1])), [4, 80]),
        (lambda b, x: b.div(b.constant(np.arange(40)), x), ("int64", [40])),
    ],
    ids=["only NaN", "a divisor of 0"],
)
def test_other_inputs_serve_a_model_that_cannot_take_noise(install, build, spec):
    def shift(driver, inputs, outputs):
        outputs[0][...] += 1

    install()
    assert chosen(model_of(build, x=spec))[0] == "npu"
    install(after=shift)
    assert chosen(model_of(build, x=spec))[1].outcome == "wrong"


def test_constant_results_prove_nothing(install):
    install()
    name, verdict = chosen(model_of(lambda b, x: b.clamp(b.tanh(x), low=2), x=[4]))
    assert (name, verdict.outcome) == ("cpu", "untried")


def test_heterogeneous_tuning_never_gets_a_wrong_device(install):
    install(after=scale)
    assert chosen(tuning_mode="heterogeneous")[0] == "cpu"


@pytest.mark.slow
def test_a_custom_operator_of_this_process_reaches_the_worker(install):
    @nnhal.ops.custom("trial.test")
    class Twice(nnhal.ops.Operator):
        def infer(self, x):
            return x

        def reference(self, x):
            return 2 * x

    install(worker=True)
    model = model_of(lambda b, x: b.apply(Twice(), x)[0], x=[4])
    assert chosen(model)[0] == "npu"
    assert nnhal.compile(model, options=on("npu"))(X[0, :4]) == pytest.approx(2 * X[0, :4])
