import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import psutil
import pytest

import nnhal
from nnhal.driver import register, unregister
from tests.isolation.driver import Faulty
from tests.isolation.watching import check, ended, eventually, isolated, layer, workers

ROOT = Path(__file__).parents[2]
OLD_LIBC = """
import fcntl, mmap, os, re, signal
NEW = "SEAL|MADV_FREE|MFD_|memfd|(?i:pidfd)|RWF_|copy_file_range"
for module in (fcntl, mmap, os, signal):
    for name in filter(re.compile(NEW).search, dir(module)):
        delattr(module, name)

def posix_spawn(*args, setsid=False, real=os.posix_spawn, **keywords):
    if setsid:
        raise NotImplementedError("posix_spawn: setsid unavailable on this platform")
    return real(*args, **keywords)

os.posix_spawn = posix_spawn
"""


def script(tmp_path, code):
    """With no guard around its main code."""
    path = tmp_path / "script.py"
    path.write_text("from tests.isolation.watching import *\n" + textwrap.dedent(code))
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{ROOT}"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-u", path], env=environment, text=True, **pipes)


def shared_memory(process):
    folder = Path(f"/proc/{process.pid}")
    links = [os.readlink(link) for link in (folder / "fd").iterdir() if link.exists()]
    return [x for x in [*links, *(folder / "maps").read_text().splitlines()] if "memfd:nnhal" in x]


def test_a_frozen_worker_dies_with_a_killed_host_that_has_forked(tmp_path):
    code = f"""
        import os, pathlib, sys
        from tests.isolation.driver import Faulty
        nnhal.driver.register(driver := Faulty(pathlib.Path({str(tmp_path)!r})))
        compiled = isolated(layer(), "faulty")
        check(compiled)
        driver.arm("execute", "freeze")
        compiled.submit({{"x": normal(3, 4)}})
        eventually(lambda: not driver.armed("execute"))
        worker = workers()[0]
        if not os.fork():
            print(worker.pid, os.getpid())
        sys.stdin.read()
        os._exit(0)
    """
    with script(tmp_path, code) as host:
        worker, child = (psutil.Process(int(x)) for x in host.stdout.readline().split())
        assert shared_memory(host) and shared_memory(worker) and not shared_memory(child)
        sockets = worker.net_connections("all") + psutil.Process(host.pid).net_connections("all")
        assert sockets and not any(s.laddr or s.status == psutil.CONN_LISTEN for s in sockets)
        host.kill()
        eventually(lambda: ended(worker))
        assert not ended(child)


def test_a_script_may_define_a_driver_and_an_operator_and_fork(tmp_path):
    code = """
        import os, sys
        from nnhal import ops
        from nnhal_reference import ReferenceDriver
        print("started")

        @ops.custom("script")
        class Twice(ops.Operator):
            def infer(self, x): return x
            def reference(self, x): return 2 * x

        class Mine(ReferenceDriver):
            name = "mine"

        nnhal.driver.register(Mine())
        twice = isolated(model_of(lambda b, x: b.apply(Twice(), x), x=[2]), "mine")
        print(twice([1, 2]), twice.report.partitions[0].device)
        (worker,) = workers()
        if not os.fork():
            print(twice([3, 4]), len(workers()))
            sys.exit()
        print(os.wait()[1], twice([5, 6]), workers() == [worker])
    """
    with script(tmp_path, code) as host:
        lines = host.communicate(timeout=120)[0].splitlines()
    assert lines == ["started", "[2. 4.] mine", "[6. 8.] 1", "0 [10. 12.] True"]
    assert host.returncode == 0


def test_a_worker_starts_on_a_python_that_was_built_against_an_old_c_library(tmp_path):
    """As conda-forge's is. The host and the worker both lose what that one lacks."""
    (tmp_path / "sitecustomize.py").write_text(OLD_LIBC)
    code = """
        import os
        with isolated(layer(), "cpu") as compiled:
            check(compiled, 5000, "cpu")
            print(len(workers()), hasattr(os, "memfd_create"))
    """
    with script(tmp_path, code) as host:
        assert host.communicate(timeout=120)[0] == "1 False\n"


def test_a_worker_outlives_the_thread_that_compiled_and_ends_with_the_last_instance():
    made, files = [], psutil.Process().num_fds()
    thread = threading.Thread(target=lambda: made.append(isolated(layer(), "cpu")))
    thread.start()
    thread.join()
    (worker,), instance = workers(), made[0].instance()
    with pytest.raises(nnhal.InvalidArgumentError) as held:
        made[0].run({})
    made[0].close()
    check(instance, device="cpu")
    assert workers() == [worker]
    instance.close()
    assert ended(worker)
    del held
    eventually(lambda: not worker.is_running() and not shared_memory(psutil.Process()))
    eventually(lambda: psutil.Process().num_fds() <= files)


@pytest.mark.slow
def test_no_driver_is_loaded_in_the_host(tmp_path):
    code = """
        weights = np.eye(4000, dtype="float32")
        big = model_of(lambda b, x: b.linear(x, weights), x=[8, 4000])
        x = normal(8, 4000)
        assert np.allclose(isolated(big, fallback=True)(x), x)
        maps = open("/proc/self/maps").read()
        print([n for n in ("nnhal_cpu", "onnxruntime", "openvino", "nnhal_opencl") if n in maps])
    """
    with script(tmp_path, code) as host:
        assert host.communicate(timeout=200)[0] == "[]\n"


def test_a_driver_that_cannot_travel_and_a_missing_interpreter_are_named(tmp_path, monkeypatch):
    register(Faulty(threading.Lock()))
    try:
        with pytest.raises(nnhal.DeviceUnavailableError, match="Make it picklable"):
            isolated(layer(), "faulty")
    finally:
        unregister("faulty")
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with pytest.raises(nnhal.DriverError, match="cannot start a worker"):
        isolated(layer(), "cpu")
