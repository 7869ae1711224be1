"""On cpu, a run stops or gives way in the middle of an operator."""

import threading
import time

import numpy as np
import pytest

import nnhal
from _nnhal import is_idle
from nnhal.driver import Execution, OpenDevice, Settings, Signal, graph_of
from tests.hal.graphs import assert_close, model_of, normal, on
from tests.scheduling.subjects import PATIENCE, eventually, tower_model


def one_product(threads, rows):
    weights = normal(1024, 1024)
    weights[0, 0] = 1
    graph = graph_of(model_of(lambda b, x: b.linear(x, weights), x=[rows, 1024]))
    partition = OpenDevice("cpu", Settings(threads=threads)).context().prepare(graph)
    return partition, normal(rows, 1024), np.full((rows, 1024), np.nan, np.float32), weights


@pytest.mark.parametrize("threads", [1, 2])
def test_cancelling_leaves_an_operator_half_done(threads):
    partition, x, y, _ = one_product(threads, 8192)
    # The signal is the start of the output, so the run's own first result cancels it.
    x[0] = 0
    x[0, 0] = np.int32(Signal.CANCEL).view(np.float32)

    def left_undone():
        y[...], y[0, 0] = np.nan, 0
        try:
            partition.execute([x], [y], Execution(signal=y[0, :1].view(np.int32)))
        except nnhal.DeadlineExceededError as error:
            assert "cancelled" in str(error)
            return 0 < np.isnan(y).mean() < 1
        return False

    # A second thread may do all the rest while the first is kept from its core.
    assert any(left_undone() for _ in range(1 if threads == 1 else 10))


LONG = 1 << 18


def sort(b, x):
    return b.top_k(x, axis=1, k=LONG)[0]


def scatter(b, x):
    rows = np.random.default_rng(0).integers(LONG, size=(2, LONG))
    return b.scatter_elements(x, rows, x, axis=1, combine="add")


def gru(b, x):
    weights, bias = normal(3, 1), normal(3)
    steps = b.reshape(x, shape=(LONG // 32, 64, 1))
    return b.gru(steps, weights, weights, bias, bias, normal(64, 1))[0]


@pytest.mark.parametrize("network", [sort, scatter, gru])
def test_a_long_serial_operator_is_left_half_done_too(network):
    graph = graph_of(model_of(network, x=[2, LONG]))
    # With a second thread, this one's time would depend on how much of the work fell to it.
    partition = OpenDevice("cpu", Settings(threads=1)).context().prepare(graph)
    x = normal(2, LONG)
    whole, cut = (np.zeros(graph.outputs[0].shape, np.float32) for _ in range(2))
    partition.execute([x], [whole])
    start = time.thread_time_ns()
    partition.execute([x], [whole])
    # However loaded the machine is, the run needs at least its time on the processor.
    execution = Execution(deadline_ns=time.monotonic_ns() + (time.thread_time_ns() - start) // 8)
    with pytest.raises(nnhal.DeadlineExceededError):
        partition.execute([x], [cut], execution)
    assert not np.array_equal(cut, whole)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_run_that_must_always_yield_pauses_but_ends(threads):
    partition, x, y, weights = one_product(threads, 4)
    start = time.monotonic()
    execution = Execution(signal=np.int32([Signal.YIELD]))
    # A new thread, since each keeps count of how long it has yielded.
    thread = threading.Thread(target=partition.execute, args=([x], [y], execution))
    thread.start()
    thread.join(PATIENCE)
    assert time.monotonic() - start > 0.25
    assert_close([y], [x @ weights.T])


def test_high_priority_overtakes_a_run_in_progress():
    (long, _), (short, matrix) = tower_model(2000), tower_model(20)
    low = nnhal.compile(long, options=on("cpu", priority="low"))
    high = nnhal.compile(short, options=on("cpu", priority="high"))
    x, buffer = normal(256, 256), np.zeros((16384, 256), np.float32)
    slow = low.submit({"x": normal(*buffer.shape)}, outputs={"y0": buffer})
    eventually(slow.running)
    for _ in range(3):
        assert_close([high(x)], [x @ matrix], 1e-4)
    assert slow.cancel()
    eventually(lambda: is_idle("cpu"))
    assert not buffer.any()


def test_overtaken_runs_give_the_same_bits():
    model, matrix = tower_model(20)
    x = normal(512, 256)
    models = [
        nnhal.compile(model, options=on("cpu", priority=priority, preference=preference))
        for priority, preference in zip(nnhal.Priority, nnhal.Preference, strict=True)
    ]
    expected = models[0](x)
    assert_close([expected], [x @ matrix], 1e-4)
    futures = []
    for compiled in models * 5:
        futures.append(compiled.submit({"x": x}))
        time.sleep(0.003)
    for future in futures:
        np.testing.assert_array_equal(future.result(PATIENCE)["y0"], expected)


@pytest.mark.parametrize("own_buffer", [False, True])
def test_a_deadline_frees_the_device(own_buffer):
    model, matrix = tower_model(2000)
    compiled = nnhal.compile(model, options=on("cpu"))
    x = normal(16384, 256)
    compiled.prepare([x.shape])
    with pytest.raises(nnhal.DeadlineExceededError):
        compiled.run({"x": x}, outputs={"y0": x * 0} if own_buffer else None, deadline=0.05)
    assert_close([compiled(x[:1])], [x[:1] @ matrix], 1e-3)
    assert is_idle("cpu")
