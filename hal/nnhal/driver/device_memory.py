"""A device's memory and its fences, in direct access. `OpenDevice` and `Partition` make them."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from nnhal.driver.contract import Driver, Handle, HandleKind
from nnhal.errors import Error, UnsupportedError
from nnhal.forks import when_collected
from nnhal.graph.types import Array

FOREVER = 2**63 - 1


class Entries:
    """Calls the optional functions of one device. Its memory and fences serve no other."""

    def __init__(self, name: str, driver: Driver, index: int, guarded: Callable[..., Any]) -> None:
        self.name, self.driver, self.index, self.guarded = name, driver, index, guarded

    def __call__(self, function: str, *arguments: Any) -> Any:
        if not self.driver.offers(function):
            raise UnsupportedError(f"device '{self.name}' has no function {function}")
        return self.guarded(getattr(self.driver, function), *arguments)

    def same_device(self, other: "Entries") -> bool:
        return self.driver is other.driver and self.index == other.index


class Memory:
    """`size` bytes of a device. They are released once no one holds this and no work uses them."""

    def __init__(self, entries: Entries, handle: Any, size: int) -> None:
        self.entries, self.handle, self.size = entries, handle, size
        when_collected(self, partial(entries.driver.release_memory, handle))

    def map(self) -> Array:
        """The bytes, to read and write until `unmap`, for as long as this object lives."""
        data: Array = self.entries("map_memory", self.handle)
        return data

    def unmap(self) -> None:
        self.entries.guarded(self.entries.driver.unmap_memory, self.handle)

    def export(self, kind: HandleKind = "file") -> Handle:
        """A handle that lasts as long as this object."""
        handle: Handle = self.entries("export_memory", self.handle, kind)
        return handle


class _Work:
    """What outlives a fence that is dropped before it has fired."""

    def __init__(self, entries: Entries, handle: Any, kept: object) -> None:
        self._entries, self._handle, self._kept = entries, handle, kept

    def wait(self, deadline_ns: int) -> bool:
        try:
            fired = self._entries.guarded(
                self._entries.driver.wait_fence, self._handle, deadline_ns
            )
        except Error:
            self._kept = None
            raise
        if fired:
            self._kept = None
        return bool(fired)

    def release(self, deadline_ns: int = 0) -> None:
        with suppress(Error):
            if self._kept is not None and not self.wait(deadline_ns):
                if not deadline_ns:
                    threading.Thread(target=self.release, args=[FOREVER], daemon=True).start()
                return
        self._entries.driver.release_fence(self._handle)


class Fence:
    """Of a run or a copy. It keeps what that work uses, `kept`, until it is seen to have fired."""

    def __init__(self, entries: Entries, handle: Any, kept: object) -> None:
        self.entries, self.handle, self._work = entries, handle, _Work(entries, handle, kept)
        when_collected(self, self._work.release)

    def wait(self, deadline_ns: int = FOREVER) -> bool:
        """Whether it has fired by then, on `time.monotonic_ns`. Raises the error of its work."""
        return self._work.wait(deadline_ns)
