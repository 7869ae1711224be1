"""Arrays in a mapped file, whose pages need not stay in memory once they have been read."""

import mmap
from contextlib import suppress

import numpy as np
from numpy.lib.array_utils import byte_bounds

from nnhal.files.snapshots import MappedFile
from nnhal.graph.types import Array

_WORTHWHILE_BYTES = 1 << 16


def _file_of(array: Array) -> MappedFile | None:
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, MappedFile) else None


def is_mapped(array: Array) -> bool:
    return _file_of(array) is not None


def release(array: Array) -> None:
    """The array stays valid: reading it brings its pages back from the file."""
    if array.nbytes < _WORTHWHILE_BYTES or (file := _file_of(array)) is None:
        return
    origin = np.frombuffer(file, np.uint8).ctypes.data
    begin, end = (address - origin for address in byte_bounds(array))
    begin -= begin % mmap.PAGESIZE
    # Locked memory cannot be released, and is none the worse for it.
    with suppress(OSError):
        file.madvise(mmap.MADV_DONTNEED, begin, end - begin)
