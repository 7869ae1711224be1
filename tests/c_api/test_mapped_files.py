"""An application's model does not depend on its file, although that is mapped."""

import fcntl
import os
import re
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

import nnhal
from tests.c_api.toolchain import compile_program
from tests.hal.graphs import model_of, normal, on

WEIGHTS = normal(4000, 300)
SUM = pytest.approx(WEIGHTS.sum(dtype=float), abs=0.05)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    source = Path(__file__).with_name("overwrite.c")
    return compile_program([source], tmp_path_factory.mktemp("program") / "overwrite")


@pytest.fixture
def path(tmp_path):
    model = model_of(lambda b, x: b.linear(x, WEIGHTS), x=[2, 300])
    nnhal.compile(model, options=on("cpu")).save(path := tmp_path / "a.nnhal")
    with path.open() as probe:
        try:
            fcntl.fcntl(probe, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError:
            pytest.skip("this file system grants no leases")
    return path


class Application(subprocess.Popen):
    def answer(self, line=None):
        if line is not None:
            print(line, file=self.stdin, flush=True)
        return self.stdout.readline()

    def read(self, name):
        return Path(f"/proc/{self.pid}/{name}").read_text()


@contextmanager
def started(program, path, **environment):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with Application([program, path], env=os.environ | environment, **pipes) as application:
        assert float(application.answer()) == SUM
        yield application
    assert application.returncode == 0


@pytest.mark.parametrize("kept", [1, 0], ids=["zeros", "empty"])
@pytest.mark.parametrize("room", [True, False], ids=["room", "no room"])
def test_it_is_copied_only_when_it_is_written(tmp_path, program, path, kept, room):
    with started(
        program, path, TMPDIR=str(tmp_path if room else tmp_path / "absent")
    ) as application:
        assert str(path) in application.read("maps")
        # The signals above 31 that have a handler are the C library's own.
        caught, blocked = (
            re.search(rf"{name}:\s(\w+)", application.read("status"))[1]
            for name in ("SigCgt", "SigBlk")
        )
        assert int(caught, 16) % 2**31 == int(blocked, 16) == 0
        path.write_bytes(bytes(kept * path.stat().st_size))
        assert str(path) not in application.read("maps")
        assert float(application.answer("run")) == SUM
        assert os.listdir(tmp_path) == [path.name]


def test_the_child_of_a_fork_outlives_it_too(program, path):
    with started(program, path) as application:
        assert float(application.answer("fork")) == SUM
        path.write_bytes(b"")
        assert float(application.answer("run")) == SUM


def test_one_that_is_open_for_writing_is_read(program, path):
    with path.open("r+b") as writer, started(program, path) as application:
        writer.truncate(0)
        assert float(application.answer("run")) == SUM


@pytest.mark.slow
def test_a_process_that_was_stopped_past_its_lease_refuses_to_run(program, path):
    with started(program, path) as application:
        application.send_signal(signal.SIGSTOP)
        os.waitpid(application.pid, os.WUNTRACED)
        # This waits for lease-break-time.
        path.write_bytes(b"")
        application.send_signal(signal.SIGCONT)
        assert "was overwritten; open it again" in application.answer("run")
