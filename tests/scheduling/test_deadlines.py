"""The host enforces deadlines, whatever the driver does."""

import math
import time

import numpy as np
import pytest

import nnhal
from _nnhal import is_idle
from nnhal.driver import Signal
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
def test_a_host_operator_that_turns_slow_stops_at_the_deadline(call, own_buffer):
    def network(b, x, limit):
        kept = b.non_max_suppression(x, np.ones(count, "f"), limit, 0.5, 0.0, count=b.new_symbol())
        return b.neg(limit), kept

    # No two of these boxes meet, so keeping them all takes minutes.
    count = 400_000
    boxes = np.float32(np.arange(count)[:, None] + [0, 0, 1, 1])
    source = model_of(network, x=[count, 4], limit=("int64", []))
    model = nnhal.compile(source, options=on("cpu"))
    for _ in range(2):
        assert model.run({"x": boxes, "limit": 3})["y1"].tolist() == [0, 1, 2]
    outputs = {"y0": np.zeros((), np.int64)} if own_buffer else None
    with pytest.raises(nnhal.DeadlineExceededError):
        call(model, {"x": boxes, "limit": count}, outputs=outputs, deadline=0.2)
    eventually(lambda: is_idle("cpu") and is_idle())


def test_a_run_that_has_been_brief_still_brings_its_deadline(gate):
    model, buffer = gate.compile(), np.zeros(2, np.float32)
    gate.let(20)
    for _ in range(20):
        model.run(numbered(1))
    with pytest.raises(nnhal.DeadlineExceededError):
        model.run(numbered(1), outputs={"y0": buffer}, deadline=0.05)
    gate.let()
    assert model.run(numbered(2))["y0"][0] == -2
    eventually(lambda: is_idle("gate"))
    assert not buffer.any()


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
