"""A partition's first run, which shows a driver that gives an output of the wrong shape.

This is for the drivers that Python calls. `hal/runtime/executor/guard.c` explains the marks.
"""

import os
from collections.abc import Callable, Sequence

import numpy as np

from nnhal.driver.host_buffers import HostBuffers
from nnhal.errors import DriverError
from nnhal.graph.types import Array

# The bytes before a buffer's end that must change, and after it that must not. Random ones are a
# true result too rarely to matter.
_TAIL, _GUARD = 4, 64
# Pages that nothing touches cost no memory.
_LEAST_ROOM = 1 << 16
_LARGEST = 1 << 26


class _Marked:
    def __init__(self, like: Array, buffers: HostBuffers) -> None:
        size = like.nbytes
        memory = buffers.empty((4 * size + _LEAST_ROOM,), np.dtype(np.uint8))
        self.array = memory[:size].view(like.dtype).reshape(like.shape)
        self._tail = _TAIL if size >= _TAIL else 0
        self._end = memory[size - self._tail : size + _GUARD]
        self._marks = os.urandom(self._end.size)
        self._end[:] = np.frombuffer(self._marks, np.uint8)

    def fault(self) -> str | None:
        end = self._end.tobytes()
        if end[self._tail :] != self._marks[self._tail :]:
            return "it wrote past the end"
        return "it left the end unwritten" if self._tail and end == self._marks else None


def run_guarded(
    execute: Callable[[Sequence[Array]], object],
    outputs: Sequence[Array],
    device: str,
    host: HostBuffers,
) -> None:
    """Fills `outputs` through `execute`, which gets other buffers unless these are very large."""
    marked = [_Marked(output, host) if output.nbytes <= _LARGEST else None for output in outputs]
    buffers = [m.array if m else output.view() for m, output in zip(marked, outputs, strict=True)]
    given = list(buffers)
    returned = execute(given)
    for index, (output, buffer, mark) in enumerate(zip(outputs, buffers, marked, strict=True)):
        fault = mark.fault() if mark else None
        if index >= len(given) or given[index] is not buffer:
            fault = f"it put {_shapes(given[index : index + 1])} in the buffer's place"
        elif (buffer.shape, buffer.dtype) != (output.shape, output.dtype):
            fault = f"it changed the buffer to {_shapes(buffer)}"
        elif returned is not None and (fault or output.nbytes < _TAIL):
            fault = f"it returned {_shapes(returned)}, and did not fill the buffer"
        if fault:
            raise DriverError(
                f"device '{device}' gave output {index} a wrong shape, not {_shapes(output)}: "
                f"{fault}. `nnhal conform --device {device}` finds the operator."
            )
        if mark:
            output[...] = buffer


def _shapes(found: object) -> str:
    if isinstance(found, np.ndarray):
        return f"{found.dtype}{list(found.shape)}"
    if isinstance(found, list | tuple):
        return ", ".join(map(_shapes, found)) or "nothing"
    return f"a {type(found).__name__}"
