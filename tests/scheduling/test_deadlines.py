"""The host enforces deadlines, whatever the driver does."""

import math
import threading
import time

import numpy as np
import pytest

import nnhal
from nnhal import ops
from nnhal.driver import Signal
from nnhal.scheduling.scheduler import scheduler_of
from tests.hal.graphs import model_of, on
from tests.scheduling.subjects import (
    PATIENCE,
    answer,
    counting_model,
    eventually,
    numbered,
    total_model,
)


@pytest.fixture(params=["run", "submit"])
def call(request):
    if request.param == "run":
        return lambda model, inputs, **more: model.run(inputs, **more)
    return lambda model, inputs, **more: model.submit(inputs, **more).result(PATIENCE)


def miss_inside_the_driver(gate, call, model, **more):
    """A loaded machine may miss a short deadline before the driver has the call."""
    for seconds in (0.05, 0.5, 5):
        start = time.monotonic_ns()
        with pytest.raises(nnhal.DeadlineExceededError):
            call(model, numbered(1), deadline=seconds, **more)
        if gate.order:
            execution, *_ = gate.arrival()
            assert start + seconds * 1e9 - 1 <= execution.deadline_ns <= time.monotonic_ns()
            return execution
    raise AssertionError("the driver was never called")


def test_a_driver_that_ignores_the_deadline_is_left_behind(gate, call):
    model = gate.compile(total_model())
    assert miss_inside_the_driver(gate, call, model).signal[0] == Signal.CANCEL
    following = model.submit(numbered(2))
    gate.arrival()
    gate.let()
    assert answer(following) == 2
    assert call(model, numbered(3), deadline=PATIENCE)["y0"][0] == 23


def test_a_driver_that_is_left_behind_cannot_reach_the_callers_buffer(gate, call):
    model, late, timely = gate.compile(), np.zeros(2, np.float32), np.zeros(2, np.float32)
    miss_inside_the_driver(gate, call, model, outputs={"y0": late})
    gate.let()
    assert call(model, numbered(2), outputs={"y0": timely}, deadline=PATIENCE)["y0"] is timely
    assert (late.tolist(), timely.tolist()) == ([0, 0], [-2, -2])


def test_abandoned_runs_do_not_pile_up(gate):
    model = gate.compile()
    for _ in range(12):
        with pytest.raises(nnhal.DeadlineExceededError):
            model.run(numbered(1), deadline=0.02)
    assert len(gate.order) <= 4
    gate.let()
    assert model.run(numbered(2))["y0"][0] == -2


@pytest.mark.parametrize("stateful", [False, True])
def test_time_in_the_queue_counts(gate, call, stateful):
    model = gate.compile(total_model() if stateful else None)
    first = model.submit(numbered(1))
    with pytest.raises(nnhal.DeadlineExceededError):
        call(model, numbered(2), deadline=0.02)
    gate.let()
    assert abs(answer(first)) == 1
    model.run(numbered(3))
    assert len(gate.order) == 2


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_loop_ends_at_the_deadline(call, device):
    model = nnhal.compile(counting_model(), options=on(device))
    for _ in range(2):
        with pytest.raises(nnhal.DeadlineExceededError):
            call(model, {"x": 2**62}, deadline=0.02)
        assert call(model, {"x": 2}, deadline=PATIENCE)["y0"] == 2


@pytest.mark.parametrize("own_buffer", [False, True])
def test_a_host_operator_that_turns_slow_is_left_behind(call, monkeypatch, own_buffer):
    def network(b, x):
        negated = b.neg(x)
        return negated, b.non_zero(negated, count=b.new_symbol())

    model = nnhal.compile(model_of(network, x=[2]), options=on("cpu"))
    for _ in range(5):
        model.run(numbered(1))
    let, ended, real = threading.Event(), threading.Event(), ops.NonZero.reference

    def slow(self, x):
        let.wait(PATIENCE / 10)
        ended.set()
        return real(self, x)

    monkeypatch.setattr(ops.NonZero, "reference", slow)
    outputs = {"y0": np.zeros(2, np.float32)} if own_buffer else None
    with pytest.raises(nnhal.DeadlineExceededError):
        call(model, numbered(1), outputs=outputs, deadline=0.2)
    assert not ended.is_set()
    let.set()


def test_a_run_that_has_been_brief_still_brings_its_deadline(monkeypatch):
    model = nnhal.compile(model_of(lambda b, x: b.neg(x), x=[2]), options=on("cpu"))
    eventually(lambda: model.run(numbered(1)) and model._engine.shortcut)
    eventually(lambda: not scheduler_of("cpu").running)
    shortcut, buffer = model._engine.shortcut, np.zeros(2, np.float32)
    execute = shortcut._execute
    monkeypatch.setattr(shortcut, "_execute", lambda: time.sleep(0.1) or execute())
    with pytest.raises(nnhal.DeadlineExceededError):
        model.run(numbered(1), outputs={"y0": buffer}, deadline=0.05)
    assert not buffer.any()
    assert shortcut.run(numbered(2), None)["y0"][0] == -2


@pytest.fixture(scope="module")
def negation():
    model = nnhal.compile(model_of(lambda b, x: b.neg(x), x=[2]), options=on("cpu"))
    for _ in range(20):
        model.run(numbered(0))
    return model


@pytest.mark.parametrize("deadline", [0, -1, -math.inf, 1e-9])
def test_a_deadline_that_has_passed_is_missed(negation, call, deadline):
    with pytest.raises(nnhal.DeadlineExceededError):
        call(negation, numbered(1), deadline=deadline)


@pytest.mark.parametrize("deadline", [None, math.inf, 10**400, 1e7, np.float16(60), np.int8(60)])
def test_a_distant_deadline_is_met(negation, call, deadline):
    assert call(negation, numbered(1), deadline=deadline)["y0"][0] == -1


@pytest.mark.parametrize("deadline", [math.nan, "1", True, [1]])
def test_a_deadline_must_be_a_number(negation, call, deadline):
    with pytest.raises(nnhal.InvalidArgumentError, match="seconds from now"):
        call(negation, numbered(1), deadline=deadline)
