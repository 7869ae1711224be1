"""submit: order, priority, cancelling, asyncio and state."""

import asyncio
import concurrent.futures
import gc
import threading
import time
import weakref

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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


def test_queued_work_goes_by_priority_then_by_arrival(gate):
    low, medium, high = (gate.compile(priority=name) for name in ("LOW", "medium", "high"))
    futures = [low.submit(numbered(0))]
    execution, *_ = gate.arrival()
    assert (execution.priority, execution.signal[0]) == (-1, Signal.NONE)
    for number, model in enumerate([low, medium, high, low, high, medium], start=1):
        futures.append(model.submit(numbered(number)))
    assert [future.running() for future in futures] == [True] + [False] * 6
    assert execution.signal[0] == Signal.YIELD
    gate.let()
    assert [answer(future) for future in futures] == [-number for number in range(7)]
    assert gate.order == [0, 3, 5, 2, 6, 1, 4]


def test_a_plain_call_overtakes_too(gate):
    low, high = gate.compile(priority="low"), gate.compile(priority="high")
    futures = [low.submit(numbered(number)) for number in range(3)]
    execution, *_ = gate.arrival()
    caller = threading.Thread(target=high.run, args=[numbered(9)])
    caller.start()
    eventually(lambda: execution.signal[0] == Signal.YIELD)
    gate.let()
    caller.join()
    concurrent.futures.wait(futures)
    assert gate.order == [0, 9, 1, 2]


def test_low_priority_gets_a_turn_in_a_flood_of_high(gate):
    low, high = gate.compile(priority="low"), gate.compile(priority="high")
    futures = [high.submit(numbered(1)) for _ in range(60)] + [low.submit(numbered(2))]
    gate.let(1)
    gate.arrival(), gate.arrival()
    # It has been passed once, and must have waited this long since.
    time.sleep(0.31)
    gate.let()
    concurrent.futures.wait(futures)
    assert 8 < gate.order.index(2) < 30


def test_a_device_is_shared_only_for_throughput(gate):
    model = gate.compile(preference="throughput")
    futures = [model.submit(numbered(number)) for number in range(3)]
    for _ in futures:
        gate.arrival()
    alone = gate.compile().submit(numbered(3))
    assert [future.running() for future in (*futures, alone)] == [True, True, True, False]
    gate.let()
    assert [answer(future) for future in (*futures, alone)] == [0, -1, -2, -3]


def test_a_busy_device_holds_up_no_other(gate):
    def network(b, x):
        return b.neg(b.exp(x))

    split = gate.compile(model_of(network, x=[2]), op_devices={"Exp": "cpu"})
    future = split.submit(numbered(0))
    gate.arrival()
    other = nnhal.compile(model_of(network, x=[2]), options=on("cpu"))
    assert answer(other.submit(numbered(0))) == -1
    assert not future.done()


def test_a_long_queue_needs_few_threads(gate):
    model, before = gate.compile(), psutil.Process().num_threads()
    futures = [model.submit(numbered(number)) for number in range(500)]
    assert psutil.Process().num_threads() <= before + 1
    gate.let()
    assert [answer(future) for future in futures] == [-number for number in range(500)]


def test_futures_are_cancelled_while_they_wait_and_while_they_run(gate):
    model = gate.compile()
    running, waiting, last = (model.submit(numbered(number)) for number in range(3))
    execution, *_ = gate.arrival()
    assert waiting.cancel()
    assert running.cancel()
    assert execution.signal[0] == Signal.CANCEL
    assert concurrent.futures.wait([running, waiting], 0).not_done == set()
    with pytest.raises(concurrent.futures.CancelledError):
        running.result()
    gate.let()
    assert answer(last) == -2
    assert (last.cancel(), running.cancel(), gate.order) == (False, True, [0, 2])


def test_a_driver_that_cannot_stop_keeps_the_callers_buffer_to_the_end(gate):
    buffer = np.zeros(2, np.float32)
    future = gate.compile().submit(numbered(4), outputs={"y0": buffer})
    gate.arrival()
    assert not future.cancel()
    gate.let()
    assert future.result(PATIENCE)["y0"] is buffer
    assert buffer.tolist() == [-4, -4]


def test_an_endless_loop_lets_others_in_and_can_be_cancelled():
    model = nnhal.compile(counting_model(), options=on("cpu"))
    endless = model.submit({"x": 2**62})
    eventually(endless.running)
    assert model.submit({"x": 3}).result(PATIENCE)["y0"] == 3
    assert endless.cancel()
    eventually(lambda: is_idle("cpu"))


def test_a_driver_that_cannot_stop_holds_a_buffer_only_while_it_fills_it():
    def network(b, x):
        limit = b.neg(x)
        count = b.while_loop(lambda i: b.less(i, limit), lambda i: [b.add(i, 1)], [b.constant(0)])
        return limit, *count

    model = nnhal.compile(model_of(network, x=("int64", [])), options=on("reference"))
    buffer = np.zeros((), np.int64)
    endless = model.submit({"x": -(2**62)}, outputs={"y0": buffer})
    eventually(lambda: buffer == 2**62)
    eventually(endless.cancel)
    assert endless.cancelled()


def test_errors_of_the_arguments_come_at_once_and_others_through_the_future():
    table = np.float32([5, 6])
    network = model_of(lambda b, x: b.gather(table, x, axis=0), x=("int64", [1]))
    model = nnhal.compile(network, options=on("cpu"))
    with pytest.raises(nnhal.InvalidArgumentError, match="missing input"):
        model.submit({})
    assert isinstance(model.submit({"x": [2]}).exception(PATIENCE), nnhal.InvalidArgumentError)
    assert answer(model.submit({"x": [1]})) == 6


def test_asyncio_awaits_and_cancels(gate):
    model = gate.compile()

    async def main():
        stuck = model.submit(numbered(1))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(stuck), 0.01)
        await asyncio.sleep(0)
        assert stuck.cancelled()
        gate.let()
        return await asyncio.gather(*(model.submit(numbered(number)) for number in (2, 3)))

    assert [outputs["y0"][0] for outputs in asyncio.run(main())] == [-2, -3]


def test_a_callback_may_call_the_model(gate):
    model, results = gate.compile(total_model()), []
    model.submit(numbered(1)).add_done_callback(lambda _: results.append(model.run(numbered(2))))
    gate.let()
    eventually(lambda: results)
    assert results[0]["y0"][0] == 12


def test_a_callback_may_wait_for_the_next_call(gate):
    model, results = gate.compile(), []
    first, second = model.submit(numbered(1)), model.submit(numbered(2))
    first.add_done_callback(lambda _: results.append(answer(second)))
    gate.let()
    eventually(lambda: results)
    assert results == [-2]


def test_the_thread_of_one_call_goes_on_to_the_next(gate):
    model, execute, threads = gate.compile(), gate.execute, []
    gate.execute = lambda *args: (threads.append(threading.get_native_id()), execute(*args))
    futures = [model.submit(numbered(number)) for number in range(1, 5)]
    gate.let()
    assert [*map(answer, futures)] == [-1, -2, -3, -4]
    assert len(threads) >= 4 and len(set(threads)) == 1


def test_submitted_calls_outlive_close_and_then_free_the_model(gate):
    gc.disable()
    try:
        with gate.compile() as model:
            compilation = weakref.ref(model._instance.model.host)
            futures = [model.submit(numbered(number), deadline=3600) for number in range(3)]
        assert futures[2].cancel()
        with pytest.raises(nnhal.InvalidArgumentError, match="closed"):
            model.submit(numbered(0))
        gate.let()
        assert [answer(future) for future in futures[:2]] == [0, -1]
        eventually(lambda: compilation() is None)
    finally:
        gc.enable()


def test_only_a_run_that_succeeds_changes_the_state(gate):
    model = gate.compile(total_model(), preference="throughput")
    cancelled = model.submit(numbered(1))
    gate.arrival()
    kept, late = model.submit(numbered(2)), model.submit(numbered(3), deadline=0.01)
    assert isinstance(late.exception(PATIENCE), nnhal.DeadlineExceededError)
    assert cancelled.cancel()
    gate.let()
    assert model.run(numbered(4))["y0"][0] == 24
    assert answer(kept) == 2


@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from("sscdr"), st.integers(0, 1)), max_size=12))
def test_each_state_sees_its_successful_runs_in_order(calls):
    first = nnhal.compile(total_model(), options=on("cpu", preference="throughput"))
    instances, futures = [first, first.instance()], [[], []]
    for way, which in calls:
        digit = len(futures[which]) + 1
        if digit > 6:
            continue
        if way == "r":
            future = concurrent.futures.Future()
            future.set_result(instances[which].run(numbered(digit)))
        else:
            future = instances[which].submit(numbered(digit), deadline=2e-4 if way == "d" else None)
        if way == "c":
            future.cancel()
        futures[which].append(future)
    for instance, own in zip(instances, futures, strict=True):
        expected = 0
        for digit, future in enumerate(own, start=1):
            if not future.cancelled() and future.exception(PATIENCE) is None:
                expected = 10 * expected + digit
                assert answer(future) == expected
        assert instance.run(numbered(0))["y0"][0] == 10 * expected


def test_closing_leaves_the_drivers_to_the_calls_that_wait(gate, monkeypatch):
    """An isolated model's worker would be ended, only to be started again for them."""
    busy, model, rests = gate.compile(), gate.compile(), []
    drivers = model._instance.model.host.selection.drivers
    monkeypatch.setattr(drivers, "rest", lambda: rests.append(True))
    futures = busy.submit(numbered(1)), model.submit(numbered(2))
    model.close()
    assert not rests
    gate.let()
    assert [*map(answer, futures)] == [-1, -2]
    eventually(lambda: rests)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: x[::-1], memoryview])
def test_a_submitted_call_sees_its_inputs_as_they_were(gate, wrap):
    model, x, futures = gate.compile(), np.zeros(2, np.float32), []
    for number in range(8):
        x[:] = number
        futures.append(model.submit({"x": wrap(x)}))
    gate.let()
    assert [*map(answer, futures)] == [-number for number in range(8)]


def test_inputs_are_lent_only_on_request(gate):
    model, inputs = gate.compile(), numbered(1)
    gate.let()
    for copy in (True, False):
        assert answer(model.submit(inputs, copy=copy)) == -1
        _, (given,), _ = gate.arrival()
        assert np.shares_memory(given, inputs["x"]) != copy
