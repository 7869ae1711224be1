"""Runs cases in a worker process, and turns its death or silence into a result."""

from __future__ import annotations

import os
import pickle
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import nnhal
from nnhal.driver import AgentLost, WorkerLost, WorkerProcess
from nnhal_conformance.cases.case import Case
from nnhal_conformance.cases.catalog import Spec
from nnhal_conformance.running.results import Cell, Facts, Result, Target

_BATCH = 256
_STARTUP_SECONDS = 300
_LOG_TAIL_BYTES = 600
_RECONNECT_PAUSE_SECONDS = 1

_Answer = TypeVar("_Answer")


@dataclass(eq=False)
class _Disconnected(WorkerLost):
    """From a remote device, by the connection's fault or because the driver took it down."""

    garbled: bool = False


class _Worker(WorkerProcess):
    def __init__(self, target: Target) -> None:
        # Whatever the driver prints must not mix with a report.
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # The current folder is searched only for a driver that is named by its module.
        path = [*[os.curdir] * (":" in (target.driver or "")), *sys.path]
        super().__init__(
            "nnhal_conformance.running.worker",
            [os.path.abspath(entry) for entry in path],
            "--timeout",
            {"OPENBLAS_NUM_THREADS": "1", **os.environ},
            self._log.fileno(),
        )

    def put(self, message: object) -> None:
        # The next `get` reports a worker that has died.
        with suppress(ConnectionError):
            self.channel.send([pickle.dumps(message)])

    def get(self, timeout: float) -> Any:
        """The next answer, unless that is an `nnhal.Error` to raise."""
        try:
            (reply,) = self.wait(self.channel, lambda waited: waited >= timeout)
        except WorkerLost as lost:
            self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            if not lost.hung and (printed := self._log.read().decode(errors="replace").strip()):
                lost.message += f"\n{printed}"
            raise
        if isinstance(answer := pickle.loads(reply), AgentLost):
            if answer.cause in ("disconnected", "garbled"):
                raise _Disconnected(str(answer), garbled=answer.cause == "garbled")
            raise WorkerLost(str(answer), hung=answer.cause == "hung")
        if isinstance(answer, nnhal.Error):
            raise answer
        return answer

    def close(self) -> None:
        self.stop(at_once=True)
        self.channel.close()
        self._log.close()


class Runner:
    """Runs cases on the target. The driver is never loaded in this process."""

    def __init__(self, target: Target, timeout: float) -> None:
        self.target, self.timeout = target, timeout
        self._worker: _Worker | None = None
        self.facts = self._start()

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()
            self._worker = None

    def _start(self, patience: float = 0) -> Facts:
        """For `patience` seconds, it tries again to reach a device, which may be restarting."""
        end = time.monotonic() + patience
        while True:
            self._worker = _Worker(self.target)
            try:
                self._worker.put(self.target)
                facts: Facts = self._worker.get(max(self.timeout, _STARTUP_SECONDS))
                return facts
            except BaseException as error:
                self.close()
                if not isinstance(error, WorkerLost):
                    raise
                if not isinstance(error, _Disconnected) or time.monotonic() >= end:
                    problem = f"cannot open device '{self.target.device}': {error.message}"
                    raise nnhal.DriverError(problem) from None
            time.sleep(_RECONNECT_PAUSE_SECONDS)

    def result_of(self, lost: WorkerLost) -> Result:
        if lost.hung:
            return Result("hung", lost.message, seconds=self.timeout)
        return Result("crashed", lost.message)

    def run(
        self, items: Sequence[Spec | Case], excluded: frozenset[Cell] = frozenset()
    ) -> Generator[Result, None, None]:
        """A result for each item, in order. The worker runs ahead of the reader.

        Graphs are drawn without the `excluded` operators, whose known faults would hide others.
        A case in which the connection is lost gets a second try, and has crashed if it is again.
        """
        done, repeated = 0, -1
        try:
            while done < len(items):
                worker = self._ready()
                end = min(done + _BATCH, len(items))
                worker.put((items[done:end], excluded))
                while done < end and worker is self._worker:
                    try:
                        result, tainted = worker.get(self.timeout)
                    except WorkerLost as lost:
                        if isinstance(lost, _Disconnected) and repeated != done:
                            self.close()
                            repeated = done
                            break
                        if isinstance(lost, _Disconnected) and lost.garbled:
                            raise nnhal.DriverError(lost.message) from None
                        result, tainted = self.result_of(lost), True
                    result.repeated = repeated == done
                    if tainted:
                        self.close()
                    done += 1
                    yield result
        finally:
            if done < len(items):
                self.close()

    def _ready(self) -> _Worker:
        if self._worker is None and self._start(self.timeout) != self.facts:
            raise nnhal.DriverError(
                f"the code or the traits of device '{self.target.device}' changed during the run"
            )
        assert self._worker is not None
        return self._worker

    def call(self, job: Callable[[Any], _Answer]) -> _Answer:
        """What `job(checker)` gives in the worker. Raises its `nnhal.Error`, or `WorkerLost`."""
        worker = self._ready()
        worker.put(job)
        try:
            answer: _Answer = worker.get(self.timeout)
        except WorkerLost:
            self.close()
            raise
        return answer

    def run_one(self, item: Spec | Case) -> Result:
        (result,) = self.run([item])
        return result
