"""The agent's copies of the host's arrays.

A mirror lies as far before a protected page as its array lies before the end of a page. So it has
the same alignment, and what would be a stray access on the host is one on the device.
"""

import threading
from collections.abc import Iterable, MutableMapping, Sequence
from typing import TypeAlias

import numpy as np

from nnhal.driver.remote.connection import Connection, RemoteObject
from nnhal.driver.remote.wire import Command, Reply
from nnhal.errors import DriverError
from nnhal.graph.types import Array

# An array's address and size.
Place: TypeAlias = tuple[int, int]

_PAGE = 4096
# What lies around a buffer. Padding, which a driver may read, is NaN in every float type.
_GUARD, _PADDING = 0xA5, 0xFF
_CHANGED, _BREACHES = 1, {2: "before the start", 3: "past the end"}
_LEAST_FILL = 256


def bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


class Mirror(RemoteObject):
    """`written` is set while some work may change it. `users` counts the transfers that have it."""

    written, users = False, 0

    def creation(self, array: Array, padding: int = 0, is_input: bool = False) -> Command:
        gap = -(array.ctypes.data + array.nbytes) % _PAGE
        fill = _PADDING if padding and is_input else _GUARD
        return "block", self.number, array.nbytes, gap + _PAGE * (gap < padding), fill

    def upload(self, array: Array) -> Command:
        data = bytes_of(array)
        uniform = data.size > _LEAST_FILL and data[0] == data[-1] and data.min() == data.max()
        return "write", self.number, (data[:1] if uniform else data).data


def mirror_of(connection: Connection, array: Array) -> Mirror:
    mirror = Mirror(connection)
    require_success(connection.ask([mirror.creation(array), mirror.upload(array)]))
    return mirror


def require_success(replies: Iterable[Reply]) -> None:
    for reply in replies:
        reply.checked()


class Transfer:
    """The arrays of one run or copy. The commands `before` it upload them, and those `after` it
    inspect the mirrors and download the results.

    `mirrors` has those that exist. With `shared`, other work uses them, and they are up to date.
    """

    def __init__(
        self,
        connection: Connection,
        padding: int,
        mirrors: MutableMapping[Place, Mirror],
        shared: bool = False,
    ) -> None:
        self._connection, self._padding = connection, padding
        self._mirrors, self._shared = mirrors, shared
        self.before: list[Command] = []
        self.used: dict[Place, Mirror] = {}
        self._watched: dict[Mirror, str] = {}
        self._results: list[tuple[Mirror, int, Array]] = []

    def add(self, array: Array, role: str, written: bool, upload: bool = True) -> list[int]:
        """Gives the mirror's number, and the array's offset and size in it."""
        place = start, size = array.ctypes.data, array.nbytes
        if self._shared and size:
            around = (p for p in self._mirrors if p[0] <= start and start + size <= sum(p))
            place = next(around, place)
        if (mirror := self.used.get(place)) is None:
            if fresh := (mirror := self._mirrors.get(place)) is None:
                mirror = self._mirrors[place] = Mirror(self._connection)
                self.before.append(mirror.creation(array, self._padding, not written))
            assert mirror is not None
            if fresh or not self._shared:
                mirror.written = False
                self.before += [mirror.upload(array)] if upload else []
            self.used[place] = mirror
            mirror.users += 1
        self._watched[mirror] = role
        if written:
            mirror.written = True
            self._results.append((mirror, start - place[0], array))
        return [mirror.number, start - place[0], size]

    def synchronize(self, file: Mirror, array: Array) -> None:
        """For a file that the work's memory is shared through."""
        self.before.append(file.upload(array))
        self._results.append((file, 0, array))

    def watch(self, mirrors: Iterable[Mirror], role: str) -> None:
        """The work must leave these alone too."""
        for mirror in mirrors:
            if mirror not in self._watched:
                mirror.written, self._watched[mirror] = False, role

    @property
    def after(self) -> list[Command]:
        inspection: Command = ("inspect", len(self._watched), *(m.number for m in self._watched))
        return [inspection, *(("read", m.number, at, x.nbytes) for m, at, x in self._results)]

    def close(self) -> None:
        """The host may now change the arrays that no other transfer has."""
        for place, mirror in self.used.items():
            mirror.users -= 1
            if not mirror.users:
                del self._mirrors[place]

    def finish(self, replies: Sequence[Reply]) -> None:
        """Takes the replies to `after`. Raises `DriverError` for a stray write."""
        for (*_, array), reply in zip(self._results, replies[1:], strict=True):
            bytes_of(array)[:] = np.frombuffer(reply.checked().data(array.nbytes), np.uint8)
        findings = replies[0].checked()
        for mirror, role in self._watched.items():
            if (finding := findings.word()) in _BREACHES:
                raise DriverError(f"the driver wrote {_BREACHES[finding]} of {role}")
            if finding == _CHANGED and not mirror.written:
                raise DriverError(f"the driver changed {role}")


class SignalMirror:
    """What a run on the device polls. `forward` passes on a change of the host's signal."""

    def __init__(self, connection: Connection, signal: Array) -> None:
        self._connection, self._signal, self._lock = connection, signal, threading.RLock()
        self._mirror, self._sent = Mirror(connection), int(signal.item())
        self.number = self._mirror.number
        commands = [self._mirror.creation(signal), ("signal", self.number, self._sent)]
        require_success(connection.ask(commands))

    def forward(self) -> None:
        with self._lock:
            if (value := int(self._signal.item())) != self._sent:
                self._sent = value
                require_success(self._connection.ask([("signal", self.number, value)]))

    def require_intact(self) -> None:
        with self._lock:
            if self._connection.ask([("inspect", 1, self.number)])[0].checked().word():
                raise DriverError("the driver wrote to the signal")
