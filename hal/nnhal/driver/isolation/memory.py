"""Memory that the host and a worker share. It has no name, so it ends with its last user."""

import ctypes
import fcntl
import mmap
import os
import weakref
from collections.abc import Iterable
from functools import cache

import numpy as np

from nnhal.graph.types import Array

ALIGNMENT = 64
# Linux's numbers. A Python that was built against an old C library, as conda-forge's is, has
# neither these nor `os.memfd_create`.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_GET_SEALS, _F_SEAL_SHRINK, _F_SEAL_GROW = 1033, 1034, 2, 4


def offsets(sizes: Iterable[int], start: int) -> list[int]:
    """Where pieces of these sizes begin when each is aligned, and then where the last one ends."""
    found = [start + -start % ALIGNMENT]
    for size in sizes:
        found.append(found[-1] + size + -size % ALIGNMENT)
    return found


def create(size: int) -> int:
    """The descriptor of `size` zeroed bytes. No one can shrink them under another's mapping."""
    descriptor: int = _libc().memfd_create(b"nnhal", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "cannot create shared memory")
    try:
        os.ftruncate(descriptor, size)
        fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_GROW)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def write(descriptor: int, data: memoryview, offset: int) -> None:
    while data:
        written = os.pwrite(descriptor, data, offset)
        data, offset = data[written:], offset + written


def mapped(descriptor: int, writable: bool) -> Array:
    """The bytes of what `create` made. They stay after the descriptor is closed."""
    if not fcntl.fcntl(descriptor, _F_GET_SEALS) & _F_SEAL_SHRINK:
        raise OSError("the shared memory is not sealed")
    return np.asarray(_Mapping(descriptor, writable))


class _Mapping:
    """Unlike `mmap.mmap`, it holds no descriptor, so the child of a fork inherits nothing of it."""

    def __init__(self, descriptor: int, writable: bool) -> None:
        size, libc = os.fstat(descriptor).st_size, _libc()
        protection = mmap.PROT_READ | mmap.PROT_WRITE * writable
        address = libc.mmap(None, size, protection, mmap.MAP_SHARED, descriptor, 0)
        if address == ctypes.c_void_p(-1).value:
            raise OSError(ctypes.get_errno(), f"cannot map {size} bytes of shared memory")
        # A worker's constants stay, for a driver that forks.
        if writable:
            libc.madvise(address, size, mmap.MADV_DONTFORK)
        weakref.finalize(self, _unmap, address, size, os.getpid()).atexit = False
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, not writable),
        }


def _unmap(address: int, size: int, owner: int) -> None:
    if os.getpid() == owner:
        _libc().munmap(address, size)


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    span, number = (ctypes.c_void_p, ctypes.c_size_t), ctypes.c_int
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [*span, number, number, number, ctypes.c_long]
    libc.madvise.argtypes, libc.munmap.argtypes = [*span, number], span
    return libc
