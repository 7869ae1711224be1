"""Maps a cache entry itself, and copies it only if somebody is about to write it.

A copy of each entry would take longer than all the rest of a cached start, and processes would not
share its pages. The kernel holds back whoever opens a leased file for writing, and signals the
holder. A thread here then puts a snapshot under the same addresses, and gives the lease up.
"""

import ctypes
import fcntl
import mmap
import os
import signal
import struct
import threading
import weakref
from contextlib import suppress
from typing import IO

import numpy as np

from nnhal.files.snapshots import SMALL_BYTES, MappedFile, private_copy, snapshot
from nnhal.forks import around_fork

_F_SETOWN_EX, _F_OWNER_TID, _MREMAP_TO_ADDRESS = 15, 0, 3
# A process ignores it by default.
_SIGNAL = signal.SIGURG
_lock = threading.RLock()
_leases: "weakref.WeakKeyDictionary[MappedFile, int]" = weakref.WeakKeyDictionary()
_watcher = threading.Thread()


def lazy_snapshot(file: IO[bytes]) -> memoryview:
    """As `snapshot`, which it is where there is no lease, as on another user's file."""
    if os.fstat(file.fileno()).st_size > SMALL_BYTES:
        with _lock, suppress(OSError, RuntimeError, ValueError):
            return memoryview(_leased(file.fileno()))
    return snapshot(file)


def _leased(source: int) -> MappedFile:
    global _watcher
    if not _watcher.is_alive():
        _watcher = threading.Thread(None, _watch, "nnhal-leases", [threading.get_native_id()])
        _watcher.daemon = True
        _watcher.start()
    if _watcher.native_id == threading.get_native_id():
        raise RuntimeError("green threads cannot wait for a signal")
    mapping, descriptor = MappedFile(source, 0, access=mmap.ACCESS_READ), os.dup(source)
    # The lease ends with the last descriptor.
    weakref.finalize(mapping, os.close, descriptor).atexit = False
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, _SIGNAL)
    fcntl.fcntl(descriptor, _F_SETOWN_EX, struct.pack("ii", _F_OWNER_TID, _watcher.native_id))
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    if mapping.size() != len(mapping):
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        raise ValueError("the file has changed")
    _leases[mapping] = descriptor
    return mapping


def _watch(starter: int) -> None:
    if threading.get_native_id() != starter:
        signal.pthread_sigmask(signal.SIG_BLOCK, [_SIGNAL])
        while True:
            _give_up(every=False)
            signal.sigwait([_SIGNAL])


def _give_up(every: bool) -> None:
    with _lock:
        for mapping, descriptor in list(_leases.items()):
            with suppress(OSError):
                if every or fcntl.fcntl(descriptor, fcntl.F_GETLEASE) == fcntl.F_UNLCK:
                    _replace(mapping, private_copy(descriptor, len(mapping)))
                    del _leases[mapping]
                    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)


def _replace(mapping: MappedFile, copy: memoryview) -> None:
    """In one step, so other threads may go on reading. An old size of 0 leaves `copy` mapped."""
    old, new = (ctypes.c_void_p(np.frombuffer(x, np.uint8).ctypes.data) for x in (copy, mapping))
    sizes = map(ctypes.c_size_t, (0, len(mapping)))
    mremap = ctypes.CDLL(None, use_errno=True).mremap
    mremap.restype = ctypes.c_void_p
    if mremap(old, *sizes, _MREMAP_TO_ADDRESS, new) != new.value:
        raise OSError(ctypes.get_errno(), "mremap")


def _before_fork() -> None:
    """The child would have the mappings, but not the thread."""
    _lock.acquire()
    _give_up(every=True)


around_fork(_before_fork, _lock.release)
