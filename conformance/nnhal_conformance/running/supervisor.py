"""Keeps a worker process alive, and turns its death or silence into a result."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import nnhal
from nnhal_conformance.cases.case import Case
from nnhal_conformance.cases.catalog import Spec
from nnhal_conformance.running.results import Cell, Facts, Result, Target

_BATCH = 256
_TICK = 0.25
_STARTUP_SECONDS = 300
_LAST_WORDS = 600

_Answer = TypeVar("_Answer")


class Lost(Exception):
    """The worker has died or does not answer."""

    def __init__(self, result: Result) -> None:
        self.result = result


class _Worker:
    def __init__(self, target: Target) -> None:
        ours, theirs = socket.socketpair()
        # Whatever the driver prints must not mix with a report.
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        path = os.pathsep.join(entry or os.curdir for entry in sys.path)
        # The current folder is searched only for a driver that is named by its module.
        python = [sys.executable] if ":" in (target.driver or "") else [sys.executable, "-P"]
        with theirs:
            self._process = subprocess.Popen(
                [*python, "-m", "nnhal_conformance.running.worker", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env={"OPENBLAS_NUM_THREADS": "1", **os.environ, "PYTHONPATH": path},
            )
        self._connection = Connection(ours.detach())

    def send(self, message: object) -> None:
        # The next `receive` reports a worker that has died.
        with suppress(OSError):
            self._connection.send(message)

    def receive(self, timeout: float) -> Any:
        # Counting ticks leaves out the time for which the machine was suspended.
        for _ in range(max(1, int(min(timeout, 1e9) / _TICK))):
            try:
                if self._connection.poll(_TICK):
                    return self._connection.recv()
            except (EOFError, OSError):
                raise Lost(self._death()) from None
            if self._process.poll() is not None and not self._connection.poll():
                raise Lost(self._death())
        raise Lost(Result("hung", f"no answer within {timeout:g} s", seconds=timeout))

    def _death(self) -> Result:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(10)
        status = self._process.returncode or 0
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LAST_WORDS))
        words = self._log.read().decode(errors="replace").strip()
        return Result("crashed", f"the worker died: {cause}" + f"\n{words}" * bool(words))

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()
        self._log.close()


class Supervisor:
    """Runs cases on the target. The driver is never loaded in this process."""

    def __init__(self, target: Target, timeout: float) -> None:
        self.target, self.timeout = target, timeout
        self._worker: _Worker | None = None
        self.facts = self._start()

    def __enter__(self) -> Supervisor:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()
            self._worker = None

    def _start(self) -> Facts:
        self._worker = _Worker(self.target)
        try:
            self._worker.send(self.target)
            greeting: Facts | nnhal.Error = self._worker.receive(
                max(self.timeout, _STARTUP_SECONDS)
            )
            if isinstance(greeting, nnhal.Error):
                raise greeting
        except BaseException as error:
            self.close()
            if isinstance(error, Lost):
                problem = f"cannot open device '{self.target.device}': {error.result.message}"
                raise nnhal.DriverError(problem) from None
            raise
        return greeting

    def run(
        self, items: Sequence[Spec | Case], barred: frozenset[Cell] = frozenset()
    ) -> Generator[Result, None, None]:
        """A result for each item, in order. The worker runs ahead of the reader.

        Graphs are drawn without the `barred` operators, whose known faults would hide others.
        """
        done = 0
        try:
            while done < len(items):
                worker = self._ready()
                end = min(done + _BATCH, len(items))
                worker.send((items[done:end], barred))
                while done < end and worker is self._worker:
                    try:
                        result, spoilt = worker.receive(self.timeout)
                    except Lost as lost:
                        result, spoilt = lost.result, True
                    if spoilt:
                        self.close()
                    done += 1
                    yield result
        finally:
            if done < len(items):
                self.close()

    def _ready(self) -> _Worker:
        if self._worker is None and self._start() != self.facts:
            raise nnhal.DriverError(
                f"the code or the traits of device '{self.target.device}' changed during the run"
            )
        assert self._worker is not None
        return self._worker

    def call(self, job: Callable[[Any], _Answer]) -> _Answer:
        """What `job(examiner)` gives in the worker. Raises its `nnhal.Error`, or `Lost`."""
        worker = self._ready()
        worker.send(job)
        try:
            answer: _Answer | nnhal.Error = worker.receive(self.timeout)
        except Lost:
            self.close()
            raise
        if isinstance(answer, nnhal.Error):
            raise answer
        return answer

    def run_one(self, item: Spec | Case) -> Result:
        (result,) = self.run([item])
        return result
