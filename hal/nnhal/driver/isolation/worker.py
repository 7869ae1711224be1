"""The host's side of one worker: requests, their time limits, and calls that nobody waits for."""

from __future__ import annotations

import os
import signal
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nnhal.driver.isolation import memory, protocol
from nnhal.driver.isolation.channel import Channel
from nnhal.driver.isolation.process import Process
from nnhal.driver.isolation.protocol import Request
from nnhal.errors import DriverError
from nnhal.graph.types import Array

# The longest single wait. Limits count such waits, so time in which the host is suspended is free.
TICK_SECONDS = 0.02
_EXIT_SECONDS = 1.0
# An arena up to this size is kept, however little of it a call needs.
_KEPT_BYTES = 64 << 20


class Lost(Exception):
    """The worker ended before it answered.

    The request is `blameless` if the worker never read it, or was killed for another request.
    `from_outside` marks a SIGKILL that the host did not send.
    """

    def __init__(self, message: str, blameless: bool, from_outside: bool = False) -> None:
        super().__init__(message)
        self.blameless, self.from_outside = blameless, from_outside


class Lane:
    """Carries one request at a time. Its `arena` holds an execution's tensors."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.arena: Array = np.empty(0, np.uint8)
        self.method = ""

    def reserve(self, size: int) -> None:
        if size <= self.arena.size <= max(8 * size, _KEPT_BYTES):
            return
        descriptor = memory.create(1 << size.bit_length())
        try:
            self.arena = memory.mapped(descriptor, writable=True)
            # It needs no reply. If the worker is gone, the request after it finds out.
            with suppress(ConnectionError):
                self.channel.send(descriptor=descriptor)
        finally:
            os.close(descriptor)


class Worker:
    """`holds` has the numbers of what it has made, `overdue` an event for each abandoned call."""

    def __init__(self, number: int, path: Sequence[str]) -> None:
        self.number = number
        self.holds: set[int] = set()
        self.overdue: set[threading.Event] = set()
        self._released: deque[int] = deque()
        self._idle: list[Lane] = []
        self._lanes: weakref.WeakSet[Lane] = weakref.WeakSet()
        self._gone = self._dismissed = False
        self._host = os.getpid()
        self._control, theirs = Channel.pair()
        self._process = Process(theirs.fileno(), path)
        theirs.close()

    @property
    def alive(self) -> bool:
        return not (self._gone or self._process.ended.is_set())

    @property
    def idle(self) -> bool:
        return len(self._lanes) <= len(self._idle) + len(self.overdue)

    def release(self, number: int) -> None:
        """Takes effect with the next request. It takes no lock, since finalizers call it."""
        with suppress(KeyError):
            self.holds.remove(number)
            self._released.append(number)

    def borrow(self) -> Lane:
        with suppress(IndexError):
            return self._idle.pop()
        ours, theirs = Channel.pair()
        self._lanes.add(lane := Lane(ours))
        try:
            self._control.send(descriptor=theirs.fileno())
        except ConnectionError:
            raise self._lost(lane, unread=True) from None
        finally:
            theirs.close()
        return lane

    def give_back(self, lane: Lane) -> None:
        self._idle.append(lane)

    def send(self, lane: Lane, request: Request) -> None:
        released = []
        with suppress(IndexError):
            while self._released:
                released.append(self._released.popleft())
        lane.method = request.method
        try:
            lane.channel.send(request.encode(released))
        except ConnectionError:
            raise self._lost(lane, unread=True) from None

    def receive(self, lane: Lane, seconds: float) -> list[memoryview] | None:
        """The reply, or None if there is none yet."""
        ended = self._process.ended.is_set()
        try:
            message = lane.channel.receive(seconds)
        except (EOFError, ConnectionError) as error:
            raise self._lost(lane, unread=isinstance(error, ConnectionError)) from None
        except ValueError:
            raise self.kill(lane, "sent a malformed reply") from None
        if message is None:
            if ended:
                raise self._lost(lane, unread=False)
            return None
        if message.descriptor is not None:
            os.close(message.descriptor)
        return message.parts

    def result(self, lane: Lane, reply: list[memoryview], kind: Any) -> Any:
        try:
            return protocol.result(reply, kind)
        except ValueError:
            raise DriverError(f"the driver gave a malformed answer to {lane.method}") from None

    def wait(self, lane: Lane, exhausted: Callable[[float], bool]) -> list[memoryview]:
        """The reply. `exhausted` tells from the seconds waited whether the driver has hung."""
        waited = 0.0
        while (reply := self.receive(lane, TICK_SECONDS)) is None:
            waited += TICK_SECONDS
            if exhausted(waited):
                raise self.hung(lane, waited)
        return reply

    def abandon(self, lane: Lane, grace: float) -> None:
        """Kills the worker unless the lane's call ends within `grace` seconds."""
        settled = threading.Event()

        def watch() -> None:
            try:
                with suppress(Lost):
                    self.wait(lane, lambda waited: waited > grace)
                    self.give_back(lane)
            finally:
                self.overdue.discard(settled)
                settled.set()

        self.overdue.add(settled)
        threading.Thread(target=watch, name="nnhal-overdue", daemon=True).start()

    def hung(self, lane: Lane, waited: float) -> Lost:
        return self.kill(lane, f"gave no answer for {waited:.3g} s (see `isolation_timeout`)")

    def kill(self, culprit: Lane, offence: str) -> Lost:
        self._gone = self._dismissed = True
        self._process.kill()
        self._idle.clear()
        return Lost(f"the worker {offence} in {culprit.method}, and was killed", blameless=False)

    def _lost(self, lane: Lane, unread: bool) -> Lost:
        self._gone = True
        self._idle.clear()
        if self._dismissed:
            return Lost("the worker was ended for another call", blameless=True)
        # Its sockets close a moment before its status is known.
        self._process.ended.wait(TICK_SECONDS * 2)
        message = f"the worker {self._process.describe_end()}" + f" in {lane.method}" * (not unread)
        from_outside = self._process.status in (-signal.SIGKILL, None)
        self._process.kill()
        return Lost(message, unread, from_outside)

    def stop(self) -> None:
        """Lets the drivers release what they hold, but not for long."""
        if os.getpid() != self._host:
            return
        self._gone = self._dismissed = True
        with suppress(OSError):
            self._control.hang_up()
        if self.overdue or not self._process.ended.wait(_EXIT_SECONDS):
            self._process.kill()
            self._process.ended.wait(_EXIT_SECONDS)
        self._idle.clear()
