"""All that happens at a fork, in its order.

The runtime comes first, and needs no hook here: it copies the files that are mapped under a lease,
and in the child drops its turns, threads and drivers' handles. The rest is `_in_parent` and
`_in_child`.
"""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable
from typing import Literal, Protocol, get_args

import _nnhal

# In this order: no descriptor of a worker stays open, no worker is this process's, and no lock is
# held by a thread that only the parent has.
_Stage = Literal["channels", "supervisors", "compilations"]


class _Resettable(Protocol):
    def after_fork(self) -> None: ...


class _Stateful(Protocol):
    def _before_fork(self) -> None: ...


_stateful: weakref.WeakValueDictionary[int, _Stateful] = weakref.WeakValueDictionary()
_vendor_objects: weakref.WeakSet[object] = weakref.WeakSet()
_resettable = {stage: weakref.WeakSet[_Resettable]() for stage in get_args(_Stage)}


def _in_parent() -> None:
    """The child cannot reach a device's memory, so the host gets a copy of the state there."""
    for reference in _stateful.valuerefs():
        if owner := reference():
            owner._before_fork()


def _in_child() -> None:
    # A vendor's library would wait for threads that only the parent has, if it were released.
    _keep(*_vendor_objects, *_nnhal.pending_futures)
    _nnhal.pending_futures.clear()
    _nnhal.set_main_thread(threading.get_ident())
    for owners in _resettable.values():
        for owner in list(owners):
            owner.after_fork()


def call_before_fork(owner: _Stateful) -> None:
    _stateful[id(owner)] = owner


def keep_after_fork(owner: object) -> None:
    """Makes `owner`, which holds a vendor's objects, live for ever in the child of a fork."""
    _vendor_objects.add(owner)


def reset_in_child(owner: _Resettable, stage: _Stage) -> None:
    _resettable[stage].add(owner)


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


_nnhal.set_main_thread(threading.main_thread().ident or 0)
os.register_at_fork(before=_in_parent, after_in_child=_in_child)
