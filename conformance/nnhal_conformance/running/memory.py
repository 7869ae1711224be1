"""Buffers that show a driver's stray reads and writes.

Each ends at a page that cannot be touched, or a little before it, and has guard bytes around it.
It has the alignment and the padding that the driver asks for, and no more.
"""

from __future__ import annotations

import ctypes
import math
import mmap
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from nnhal.driver import Array, DType, HostBuffers

_GUARD = 0xA5
# After an input: NaN in every float type, so that a result shows whether it depends on padding.
_PADDING = 0xFF
_BEFORE = 256
_NO_DEMANDS = HostBuffers()
_free: defaultdict[int, list[Array]] = defaultdict(list)


def _region(size: int) -> Array:
    if _free[size]:
        return _free[size].pop()
    pages = mmap.mmap(-1, size + mmap.PAGESIZE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    region = np.frombuffer(pages, np.uint8, size)
    fence = ctypes.c_void_p(region.ctypes.data + size)
    if ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0):
        raise MemoryError("cannot protect a page")
    return region


@dataclass
class Buffer:
    array: Array
    before: Array
    after: Array
    fill: int

    def breach(self) -> str | None:
        """Where a guard byte has changed, if anywhere."""
        for where, guard in (("before the start", self.before), ("past the end", self.after)):
            if guard.tobytes().count(self.fill) != guard.size:
                return where
        return None


class Arena:
    """The buffers of one case. With `shifted`, each lies one element, or one step of its
    alignment, short of its fence.
    """

    def __init__(self, shifted: bool, host: HostBuffers = _NO_DEMANDS) -> None:
        self._shifted, self._host = shifted, host
        self._regions: list[Array] = []

    def __enter__(self) -> Arena:
        return self

    def __exit__(self, *_: object) -> None:
        for region in self._regions:
            _free[region.size].append(region)

    def buffer(self, shape: tuple[int, ...], dtype: DType, gap: int = 0) -> Buffer:
        """`gap` more guard bytes lie before the fence. A multiple of 64 keeps the alignment."""
        return self._place(shape, dtype, gap, self._host, _GUARD)

    def _place(
        self, shape: tuple[int, ...], dtype: DType, gap: int, host: HostBuffers, fill: int
    ) -> Buffer:
        size, step = math.prod(shape) * dtype.itemsize, max(dtype.itemsize, host.alignment)
        gap += host.padding + step * self._shifted
        gap += -(size + gap) % step
        region = _region(max(mmap.PAGESIZE, 1 << (_BEFORE + size + gap).bit_length()))
        self._regions.append(region)
        end = region.size - gap
        before, after = region[end - size - _BEFORE : end - size], region[end:]
        before[:] = after[:] = fill
        return Buffer(np.ndarray(shape, dtype, region, end - size), before, after, fill)

    def copy(self, data: Array, constant: bool = False, alignment: int = 0) -> Buffer:
        """The traits ask nothing for a constant."""
        host = _NO_DEMANDS if constant else self._host
        host = host._replace(alignment=max(host.alignment, alignment))
        buffer = self._place(data.shape, data.dtype, 0, host, _PADDING if host.padding else _GUARD)
        buffer.array[...] = data
        return buffer
