"""`functools.cached_property` without its lock.

Python 3.11 has one for all instances. Threads that compile would wait for each other, and the child
of a fork would wait for ever for a thread that only its parent has.
"""

import functools
import sys
from typing import TYPE_CHECKING, Any

__all__ = ["cached_property"]

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property
else:

    class cached_property(functools.cached_property):
        def __get__(self, instance: object, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
