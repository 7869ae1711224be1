"""The alignment and the padding that a driver's traits ask of the host's buffers."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nnhal.driver.contract import Buffer
from nnhal.graph.types import Array, DType


class HostBuffers(NamedTuple):
    """Makes and recognises arrays that comply. As in `Traits`, 0 asks for nothing."""

    alignment: int = 0
    padding: int = 0

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        if not any(self):
            return np.empty(shape, dtype)
        alignment = max(self.alignment, dtype.itemsize)
        block = np.empty(math.prod(shape) * dtype.itemsize + alignment + self.padding, np.uint8)
        return np.ndarray(shape, dtype, block, -block.ctypes.data % alignment)

    def admits(self, buffer: Buffer) -> bool:
        """Padding counts only if it lies in the array of which this one is a view."""
        if not (any(self) and isinstance(buffer, np.ndarray) and buffer.size):
            return True
        whole, start = buffer, buffer.ctypes.data
        while isinstance(whole.base, np.ndarray) and whole.base.flags.forc:
            whole = whole.base
        room = whole.ctypes.data + whole.nbytes - start - buffer.nbytes
        return room >= self.padding and not start % (self.alignment or 1)

    def complying(self, array: Array) -> Array:
        """The array, or a copy."""
        if array.flags.c_contiguous and self.admits(array):
            return array
        staged = self.empty(array.shape, array.dtype)
        staged[...] = array
        return staged

    def run(
        self,
        execute: Callable[[Sequence[Buffer], Sequence[Buffer]], object],
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
    ) -> object:
        """Calls `execute` with copies of the arrays that do not comply."""
        if not any(self):
            return execute(inputs, outputs)
        arrays = (x for x in (*inputs, *outputs) if isinstance(x, np.ndarray))
        staged = {id(array): self.complying(array) for array in arrays}
        returned = execute(*([staged.get(id(x), x) for x in side] for side in (inputs, outputs)))
        for output in outputs:
            if isinstance(output, np.ndarray) and staged[id(output)] is not output:
                output[...] = staged[id(output)]
        return returned
