"""Keeps the child of a fork from releasing what it inherited, even as its interpreter ends.

A vendor's library would wait for threads that only the parent has.
"""

import ctypes
import os
import weakref

_owners: weakref.WeakSet[object] = weakref.WeakSet()


def keep_after_fork(owner: object) -> None:
    """Makes `owner`, which holds a vendor's objects, live for ever in the child of a fork."""
    _owners.add(owner)


def _leak() -> None:
    for owner in list(_owners):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leak)
