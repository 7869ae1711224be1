"""The tensors that one instance of a model carries from run to run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nnhal.errors import InvalidArgumentError
from nnhal.execution.shortcut import Shortcut
from nnhal.graph.types import Array
from nnhal.model.network import Network
from nnhal.scheduling.request import Request
from nnhal.scheduling.scheduler import LOCK, Claim, Scheduler


class State:
    """`arrays` is replaced and never changed, by the head of `line` or while that is empty."""

    def __init__(self, network: Network) -> None:
        self._names = list(network.states)
        self._first = [np.asarray(value.data, order="C") for value in network.states.values()]
        self.arrays: list[Array] = self._first
        self.line = Claim(Scheduler())

    def check(self, arrays: Sequence[Array]) -> None:
        for name, old, new in zip(self._names, self._first, arrays, strict=True):
            if old.shape != new.shape:
                raise InvalidArgumentError(
                    f"these inputs would change the shape of the state '{name}' "
                    f"from {list(old.shape)} to {list(new.shape)}"
                )

    def advance(self, shortcut: Shortcut, inputs: Any) -> dict[str, Array] | None:
        """A brief run with no turn. It counts only if no other call has come in between."""
        before, line = self.arrays, self.line.scheduler
        if line.running or type(inputs) is not dict:
            return None
        given = inputs | dict(enumerate(before))
        results: Any = len(given) == len(inputs) + len(before) and shortcut.run(given, None)
        if not results:
            return None
        following = [results.pop(position) for position in range(len(before))]
        with LOCK:
            if line.running or self.arrays is not before:
                return None
            self.arrays = following
        return dict(results)

    def reset(self) -> None:
        with self._in_line():
            self.arrays = self._first

    def snapshot(self) -> list[Array]:
        with self._in_line():
            return self.arrays

    @contextmanager
    def _in_line(self) -> Iterator[None]:
        request = Request()
        try:
            request.line_up(self.line)
            yield
        finally:
            request.finish()
