"""Arrays in a mapped file, whose pages need not stay in memory once they have been read."""

import numpy as np
from numpy.lib.array_utils import byte_bounds

from _nnhal import Snapshot
from nnhal.graph.types import Array

_WORTHWHILE_BYTES = 1 << 16


def _file_of(array: Array) -> Snapshot | None:
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, Snapshot) and owner.is_mapped() else None


def is_mapped(array: Array) -> bool:
    return _file_of(array) is not None


def release(array: Array) -> None:
    """The array stays valid: reading it brings its pages back from the file."""
    if array.nbytes >= _WORTHWHILE_BYTES and (file := _file_of(array)):
        file.drop_pages(*byte_bounds(array))
