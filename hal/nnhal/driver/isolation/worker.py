"""The host's side of one worker: its connections, and calls that nobody waits for."""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nnhal.driver.isolation import memory, protocol
from nnhal.driver.isolation.channel import Channel
from nnhal.driver.isolation.process import WorkerLost, WorkerProcess
from nnhal.driver.isolation.protocol import RemoteCall
from nnhal.errors import DriverError
from nnhal.graph.types import Array

# An arena up to this size is kept, however little of it a call needs.
_KEPT_BYTES = 64 << 20


class Connection(Channel):
    """Carries one call at a time. Its `arena` holds an execution's tensors."""

    arena: Array = np.empty(0, np.uint8)

    def reserve(self, size: int) -> None:
        if size <= self.arena.size <= max(8 * size, _KEPT_BYTES):
            return
        descriptor = memory.create(1 << size.bit_length())
        try:
            self.arena = memory.mapped(descriptor, writable=True)
            # It needs no reply. If the worker is gone, the request after it finds out.
            with suppress(ConnectionError):
                self.send(descriptor=descriptor)
        finally:
            os.close(descriptor)


class Worker(WorkerProcess):
    """`holds` has the numbers of what it has made, `overdue` an event for each abandoned call."""

    def __init__(self, number: int, path: Sequence[str]) -> None:
        self.number = number
        self.holds: set[int] = set()
        self.overdue: set[threading.Event] = set()
        self._released: deque[int] = deque()
        self._idle: list[Connection] = []
        self._connections: weakref.WeakSet[Connection] = weakref.WeakSet()
        super().__init__("nnhal.driver.isolation.server", path, "isolation_timeout")

    @property
    def idle(self) -> bool:
        return len(self._connections) <= len(self._idle) + len(self.overdue)

    def release(self, number: int) -> None:
        """Takes effect with the next request. It takes no lock, since finalizers call it."""
        with suppress(KeyError):
            self.holds.remove(number)
            self._released.append(number)

    def borrow(self) -> Connection:
        with suppress(IndexError):
            return self._idle.pop()
        connection, theirs = Connection.pair()
        self._connections.add(connection)
        try:
            self.send(self.channel, descriptor=theirs.fileno())
        finally:
            theirs.close()
        return connection

    def give_back(self, connection: Connection) -> None:
        self._idle.append(connection)

    def call(self, connection: Connection, call: RemoteCall) -> None:
        released = []
        with suppress(IndexError):
            while self._released:
                released.append(self._released.popleft())
        connection.call = call.method
        self.send(connection, call.encode(released))

    def result(self, connection: Connection, reply: list[memoryview], kind: Any) -> Any:
        try:
            return protocol.result(reply, kind)
        except ValueError:
            raise DriverError(f"the driver gave a malformed answer to {connection.call}") from None

    def abandon(self, connection: Connection, grace: float) -> None:
        """Kills the worker unless the connection's call ends within `grace` seconds."""
        settled = threading.Event()

        def watch() -> None:
            try:
                with suppress(WorkerLost):
                    self.wait(connection, lambda waited: waited > grace)
                    self.give_back(connection)
            finally:
                self.overdue.discard(settled)
                settled.set()

        self.overdue.add(settled)
        threading.Thread(target=watch, name="nnhal-overdue", daemon=True).start()

    def _kill(self) -> None:
        super()._kill()
        self._idle.clear()

    def stop(self, at_once: bool = False) -> None:
        super().stop(at_once or bool(self.overdue))
