"""Keeps the child of a fork from releasing what it inherited, even as its interpreter ends.

A vendor's library would wait for threads that only the parent has.
"""

import ctypes
import os
import weakref
from collections.abc import Callable

_owners: weakref.WeakSet[object] = weakref.WeakSet()


def keep_after_fork(owner: object) -> None:
    """Makes `owner`, which holds a vendor's objects, live for ever in the child of a fork."""
    _owners.add(owner)


def when_collected(owner: object, release: Callable[[], None]) -> None:
    """Calls `release` once `owner` is gone, but only in this process.

    A child keeps `release` instead, since what that refers to might release itself.
    """
    process = os.getpid()

    def finalize() -> None:
        if os.getpid() == process:
            release()
        else:
            _keep(release)

    weakref.finalize(owner, finalize).atexit = False


def _keep(*objects: object) -> None:
    for kept in objects:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))


os.register_at_fork(after_in_child=lambda: _keep(*_owners))
