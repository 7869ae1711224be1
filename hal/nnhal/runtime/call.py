"""One call of a compiled model, from its checked inputs to its committed state."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from nnhal.execution.destinations import Destinations
from nnhal.graph.types import Array
from nnhal.runtime.engine import Engine
from nnhal.runtime.state import State
from nnhal.scheduling.job import Job
from nnhal.scheduling.request import Request, deadline_in, serving


class Call:
    """Making one checks its arguments. It keeps the engine open until it ends."""

    def __init__(
        self,
        engine: Engine,
        state: State | None,
        tensors: Sequence[Any],
        outputs: Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> None:
        self._request = Request(engine.priority, deadline_in(deadline))
        self._engine, self._state = engine, state
        self._inputs = arrays = engine.binder.arrays(tensors)
        self._sizes = sizes = engine.binder.sizes([array.shape for array in arrays])
        network = engine.current.network
        self._into = None if outputs is None else Destinations(network, outputs, arrays, sizes)

    def run(self) -> list[Array]:
        engine, request = self._engine, self._request
        interruptible = engine.current.interruptible
        if engine.pace.needs_watching(request, self._sizes, interruptible):
            request.check()
            return Job(request, self._in_line, interruptible).attend()
        try:
            results = self._in_line()
            # Not in a `finally`, where Ctrl-C could cut it short and leave the device taken.
            request.finish()
        except BaseException:
            request.finish()
            raise
        return results

    def submit(self) -> Future[dict[str, Array]]:
        current = self._engine.current
        names = current.network.output_names
        job = Job(
            self._request,
            lambda: dict(zip(names, self._perform(), strict=True)),
            current.interruptible,
        )
        job._keep_in(self._engine.pending)
        job.submit(self._state.line if self._state else self._engine.line, current.first_claim)
        return job

    def _in_line(self) -> list[Array]:
        if self._state:
            self._request.line_up(self._state.line)
        return self._perform()

    def _perform(self) -> list[Array]:
        engine, request, state, into = self._engine, self._request, self._state, self._into
        start = time.monotonic()
        inputs = self._inputs + state.arrays if state else self._inputs
        token = serving.set(request)
        try:
            results = engine.run(inputs, self._sizes, request, into.arrays if into else None)
        finally:
            serving.reset(token)
        if state:
            results, following = results[: -len(state.arrays)], results[-len(state.arrays) :]
            state.check(following)
        if into:
            into.check(results)
            request.lend()
            into.fill(results)
        request.settle()
        if state:
            state.arrays = following
        if engine.pace.record(self._sizes, start):
            engine.shorten(self._sizes)
        return results
