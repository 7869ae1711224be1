"""Buffers that show a driver's stray reads and writes.

Each ends at a page that cannot be touched, or a little before it, and has guard bytes around it.
"""

from __future__ import annotations

import ctypes
import mmap
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from nnhal.driver import Array, DType

_GUARD = 0xA5
_BEFORE = 256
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

    def breach(self) -> str | None:
        """Where a guard byte has changed, if anywhere."""
        for where, guard in (("before the start", self.before), ("past the end", self.after)):
            if guard.tobytes().count(_GUARD) != guard.size:
                return where
        return None


class Arena:
    """The buffers of one case. With `shifted`, each lies one element short of its fence."""

    def __init__(self, shifted: bool) -> None:
        self._shifted = shifted
        self._regions: list[Array] = []

    def __enter__(self) -> Arena:
        return self

    def __exit__(self, *_: object) -> None:
        for region in self._regions:
            _free[region.size].append(region)

    def buffer(self, shape: tuple[int, ...], dtype: DType, gap: int = 0) -> Buffer:
        """`gap` more guard bytes lie before the fence. A multiple of 64 keeps the alignment."""
        size = int(np.prod(shape)) * dtype.itemsize
        gap += dtype.itemsize * self._shifted
        region = _region(max(mmap.PAGESIZE, 1 << (_BEFORE + size + gap).bit_length()))
        self._regions.append(region)
        end = region.size - gap
        before, after = region[end - size - _BEFORE : end - size], region[end:]
        before[:] = after[:] = _GUARD
        return Buffer(np.ndarray(shape, dtype, region, end - size), before, after)

    def copy(self, data: Array) -> Buffer:
        buffer = self.buffer(data.shape, data.dtype)
        buffer.array[...] = data
        return buffer
