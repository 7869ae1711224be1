"""Arrays in a mapped file, whose pages need not stay in memory once they have been read."""

import mmap
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.lib.array_utils import byte_bounds

from _nnhal import Snapshot
from nnhal.graph.types import Array

_WORTHWHILE_BYTES = 1 << 16
_ALIGNMENT = 64


class _Rewritten(mmap.mmap):
    """A read-only mapping of a file that `remapped` wrote."""

    def drop_pages(self, low: int, high: int) -> None:
        origin = byte_bounds(np.frombuffer(self, np.uint8))[0]
        start = (low - origin) // mmap.PAGESIZE * mmap.PAGESIZE
        # Locked memory cannot be released, and is none the worse for it.
        with suppress(OSError):
            self.madvise(mmap.MADV_DONTNEED, start, high - origin - start)


def _file_of(array: Array) -> Snapshot | _Rewritten | None:
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, _Rewritten) or (isinstance(owner, Snapshot) and owner.is_mapped()):
        return owner
    return None


def is_mapped(array: Array) -> bool:
    return _file_of(array) is not None


def release(array: Array) -> None:
    """The array stays valid: reading it brings its pages back from the file."""
    if array.nbytes >= _WORTHWHILE_BYTES and (file := _file_of(array)):
        file.drop_pages(*byte_bounds(array))


def remapped(arrays: Sequence[Array]) -> list[Array]:
    """Dense and aligned copies in a temporary file with no name. Raises OSError with no room."""
    # /tmp is often in memory.
    with tempfile.TemporaryFile(dir=os.environ.get("TMPDIR") or "/var/tmp") as file:
        offsets = []
        for array in arrays:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            offsets.append(file.tell())
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            release(array)
        file.flush()
        mapping = _Rewritten(file.fileno(), 0, access=mmap.ACCESS_READ)
    pairs = zip(arrays, offsets, strict=True)
    return [np.frombuffer(mapping, x.dtype, x.size, at).reshape(x.shape) for x, at in pairs]
