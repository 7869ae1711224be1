import os
import signal
import threading
import time

import pytest

import nnhal
from tests.hal.graphs import normal
from tests.isolation.watching import check, ended, eventually, isolated, layer, workers

X = {"x": normal(3, 4)}


def test_a_crash_costs_one_call(faulty):
    with isolated(layer(), "faulty", fallback=True) as compiled:
        for fault, message in [
            ("raise", "ZeroDivisionError"),
            ("segfault", "device 'faulty': the worker died of signal 11 .* in execute"),
            ("exit", "exited with status 3"),
        ]:
            faulty.arm("execute", fault)
            with pytest.raises(nnhal.DriverError, match=message):
                compiled.run(X)
            check(compiled)


def test_a_device_that_keeps_crashing_gives_way(faulty):
    with isolated(layer(), "faulty", fallback=True) as compiled:
        faulty.arm("execute", *["segfault"] * 9)
        for _ in range(2):
            with pytest.raises(nnhal.DriverError):
                compiled.run(X)
        with pytest.warns(UserWarning, match="skipping device 'faulty'"):
            check(compiled, device="cpu")


@pytest.mark.parametrize(
    "call", [pytest.param("support", marks=pytest.mark.slow), "devices", "prepare"]
)
def test_a_crash_while_compiling_is_an_error_or_a_fallback(faulty, call):
    faulty.arm(call, "segfault", "segfault")
    with pytest.raises(nnhal.DriverError, match="signal 11"):
        isolated(layer(3), "faulty")
    with pytest.warns(UserWarning, match="signal 11"):
        compiled = isolated(layer(3), "faulty", fallback=True)
    check(compiled, device="cpu")
    compiled.close()


@pytest.mark.slow
@pytest.mark.parametrize("call", ["devices", "support", "prepare"])
def test_a_hang_while_compiling_ends_at_the_timeout(faulty, call):
    faulty.arm(call, "freeze")
    with pytest.warns(UserWarning, match="gave no answer"):
        compiled = isolated(layer(3), "faulty", fallback=True, isolation_timeout=3)
    check(compiled, device="cpu")
    compiled.close()


def test_a_hung_run_ends_at_the_timeout(faulty):
    with isolated(layer(), "faulty", isolation_timeout=3) as compiled:
        faulty.arm("execute", "sleep")
        with pytest.raises(nnhal.DriverError, match=r"gave no answer for 3.* in execute"):
            compiled.run(X)
        check(compiled)


@pytest.mark.parametrize(("call", "fault"), [("execute", "freeze"), ("prepare", "sleep")])
def test_a_hung_driver_misses_its_deadline_and_is_replaced(faulty, call, fault):
    with isolated(layer(), "faulty", fallback=True, isolation_timeout=3000) as compiled:
        check(compiled, 2)
        (worker,) = workers()
        faulty.arm(call, fault)
        while faulty.armed(call):
            with pytest.raises(nnhal.DeadlineExceededError):
                compiled.run(X, deadline=0.3)
        check(compiled)
        assert ended(worker)


def test_deadlines_shorter_than_a_restart_do_not_keep_it_from_ending(faulty):
    def in_time():
        try:
            check(compiled, deadline=0.1)
        except nnhal.DeadlineExceededError:
            return False
        return True

    with isolated(layer(), "faulty", fallback=True) as compiled:
        faulty.arm("prepare", *["dawdle"] * 1000)
        workers()[0].kill()
        eventually(in_time, 60)


def test_a_cancelled_hang_is_replaced_and_a_bystander_goes_on(faulty):
    with isolated(layer(), "faulty", preference="throughput") as compiled:
        check(compiled)
        faulty.arm("execute", "freeze")
        hung = compiled.submit(X)
        eventually(lambda: not faulty.armed("execute"))
        bystander = compiled.submit(X)
        time.sleep(0.05)
        assert hung.cancel()
        assert (bystander.result(60)["y0"] == compiled.run(X)["y0"]).all()


def test_a_c_driver_that_is_killed_or_stopped_between_calls_is_replaced():
    with isolated(layer(), "cpu", fallback=True) as compiled:
        check(compiled, device="cpu")
        workers()[0].kill()
        check(compiled, device="cpu")
        workers()[0].suspend()
        with pytest.raises(nnhal.DeadlineExceededError):
            compiled.run(X, deadline=0.05)
        check(compiled, 7, device="cpu")


def test_ctrl_c_frees_the_caller_from_a_hung_driver(faulty):
    def interrupt():
        eventually(lambda: not faulty.armed("execute"))
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with isolated(layer(), "faulty") as compiled:
        faulty.arm("execute", "freeze")
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=interrupt).start()
            compiled.run(X)
        check(compiled)
    signal.signal(signal.SIGINT, previous)
