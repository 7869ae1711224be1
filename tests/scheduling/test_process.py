"""What calls do to a process: threads, forks, Ctrl-C, and its end."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nnhal
from tests.hal.graphs import assert_close, normal, on
from tests.scheduling.subjects import PATIENCE, tower_model
from tests.vendor_drivers.subjects import in_new_process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

START = f"""
import os, signal, sys, threading, time
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import numpy as np
import nnhal
from nnhal.driver import register
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from tests.scheduling.subjects import *

def tower(layers, **options):
    return nnhal.compile(tower_model(layers)[0], options=on("cpu", **options))

def tasks():
    return len(os.listdir("/proc/self/task"))

x = normal(64, 256)
expected = x @ tower_model(20)[1]

def right(outputs):
    return np.allclose(outputs["y0"], expected, atol=1e-3)
"""


@pytest.mark.parametrize("preference", nnhal.Preference)
@pytest.mark.parametrize("rows", [1, 64])
def test_eight_threads_run_and_submit_until_the_model_is_closed(preference, rows):
    model, matrix = tower_model(2)
    compiled = nnhal.compile(model, options=on("cpu", preference=preference))
    all_warm = threading.Barrier(9)

    def work(seed):
        x = normal(rows, 256, seed=seed)
        expected = x @ matrix
        for count in range(10**9):
            if count == 20:
                all_warm.wait(PATIENCE)
            try:
                found = compiled(x) if count % 4 else compiled.submit({"x": x}).result()["y0"]
            except nnhal.InvalidArgumentError as error:
                return str(error)
            assert_close([found], [expected])
        return None

    with ThreadPoolExecutor(8) as pool:
        endings = pool.map(work, range(8))
        with compiled:
            all_warm.wait(PATIENCE)
            compiled(np.zeros((rows, 256), np.float32))
        assert all("closed" in ending for ending in endings)


def test_there_are_no_more_workers_than_cores_and_they_rest_when_idle():
    code = f"""{START}
cores, before = sorted(os.sched_getaffinity(0)), tasks()
for mask in (cores[:1], cores[:2]):
    os.sched_setaffinity(0, mask)
    model = tower(20, threads=8)
    assert right(model.run(dict(x=x))) and right(model.submit(dict(x=x), deadline=60).result())
    eventually(lambda: tasks() <= before + len(mask) - 1)

def asleep():
    # No other thread has been on a core, or is waiting for one, over a pause.
    def states():
        others = set(os.listdir("/proc/self/task")) - {{str(threading.get_native_id())}}
        text = "".join(open(f"/proc/self/task/{{task}}/status").read() for task in sorted(others))
        return [line for line in text.splitlines() if line.startswith(("State", "vol", "nonvol"))]
    first = states()
    time.sleep(0.3)
    return first == states() and not any("running" in line for line in first)

eventually(asleep)
print(tasks() - before == len(mask) - 1)
"""
    assert in_new_process(code) == "True"


def test_ctrl_c_stops_a_long_run_and_the_model_lives_on():
    code = f"""{START}
from _nnhal import is_idle
signal.signal(signal.SIGINT, signal.default_int_handler)

def interrupt(call):
    def press():
        eventually(lambda: not is_idle("cpu"))
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGINT)
    threading.Thread(target=press).start()
    try:
        call()
    except KeyboardInterrupt:
        eventually(lambda: is_idle("cpu"))
        print("stopped")

model, counter = tower(2000), nnhal.compile(counting_model(), options=on("cpu"))
small, large, buffer = x[:1], normal(16384, 256), np.zeros((16384, 256), "float32")
first = model(small)
interrupt(lambda: model.run(dict(x=large), outputs=dict(y0=buffer)))
interrupt(lambda: counter(2**62))
print(np.array_equal(model(small), first), buffer.any(), counter(3))
"""
    assert in_new_process(code).split() == ["stopped", "stopped", "True", "False", "3"]


def test_interrupts_at_random_moments_leave_every_turn_free():
    code = f"""{START}
import random
from _nnhal import is_idle
model, total = tower(20), nnhal.compile(total_model(), options=on("cpu"))
calls = [
    lambda: model.submit(dict(x=x)),
    lambda: model.submit(dict(x=x), deadline=0.001).cancel(),
    lambda: model.run(dict(x=x), deadline=60),
    lambda: total.submit(numbered(0)).result(),
    lambda: total.run(numbered(0)),
    total.reset_state,
]
signal.signal(signal.SIGALRM, signal.default_int_handler)
dice, interrupts = random.Random(0), 0
while interrupts < 400:
    try:
        signal.setitimer(signal.ITIMER_REAL, dice.uniform(1e-6, 3e-4))
        # Python drops an interrupt that comes in a finalizer.
        for _ in range(30):
            dice.choice(calls)()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        interrupts += 1
    except RuntimeError as error:
        # Python's own Condition.wait gives this for an interrupt just after it frees its lock.
        assert "un-acquired" in str(error) and isinstance(error.__context__, KeyboardInterrupt)
eventually(lambda: is_idle("cpu"))
print(right(model.submit(dict(x=x)).result(PATIENCE)), answer(total.submit(numbered(7))))
"""
    assert in_new_process(code) == "True 7.0"


def test_a_fork_in_the_midst_of_calls_leaves_both_sides_working():
    code = f"""{START}
register(gate := Gate())
held, model = gate.compile(total_model()), tower(20)
brief = nnhal.compile(model_of(lambda b, x: b.neg(x), x=[2]), options=on("cpu"))
assert [brief.run(numbered(1))["y0"][0] for _ in range(50)] == [-1] * 50
stuck = [held.submit(numbered(digit), deadline=600) for digit in (1, 2)]
gate.arrival()
for _ in range(3):
    futures = [model.submit(dict(x=x)) for _ in range(8)]
    if os.fork() == 0:
        signal.alarm(120)
        assert right(model.run(dict(x=x))) and right(model.submit(dict(x=x)).result())
        assert brief.run(numbered(2))["y0"][0] == -2
        late = held.submit(numbered(3), deadline=0.01)
        assert isinstance(late.exception(), nnhal.DeadlineExceededError)
        gate.let()
        assert held.run(numbered(4))["y0"][0] == 4
        sys.exit()
    assert all(right(future.result()) for future in futures) and os.wait()[1] == 0
gate.let()
print(*map(answer, stuck))
"""
    assert in_new_process(code) == "1.0 12.0"


def test_a_fork_while_another_thread_compiles_leaves_the_child_able_to():
    code = f"""{START}
from nnhal.compiler import compilation
real, inside, let = compilation.simplify, threading.Event(), threading.Event()
compilation.simplify = lambda *arguments: inside.set() or let.wait() and real(*arguments)
threading.Thread(target=tower, args=(20,)).start()
inside.wait()
compilation.simplify = real
if os.fork() == 0:
    signal.alarm(30)
    os._exit(not right(tower(20).run(dict(x=x))))
let.set()
print(os.wait()[1])
"""
    assert in_new_process(code) == "0"


def test_the_process_ends_while_calls_are_under_way():
    code = f"""{START}
register(gate := Gate())
model, counter = gate.compile(), nnhal.compile(counting_model(), options=on("cpu"))
futures = [model.submit(numbered(1)), model.submit(numbered(2)), counter.submit(dict(x=2**62))]
gate.arrival()
futures[1].add_done_callback(lambda future: print(future.cancelled()))
"""
    assert in_new_process(code) == "True"
