"""Messages over one end of a socket pair. Neither end can block the other with half a message."""

from __future__ import annotations

import array
import os
import select
import socket
import struct
import weakref
from collections.abc import Sequence
from typing import NamedTuple, Self

from nnhal.driver.isolation import memory
from nnhal.forks import reset_in_child

Parts = Sequence[bytes | memoryview]
# A longer body travels in shared memory.
_INLINE_BYTES = 16 << 10
_INLINE, _SHARED = b"i", b"s"


class Message(NamedTuple):
    """`parts` are read-only and aligned for any element. The receiver closes `descriptor`."""

    parts: list[memoryview]
    descriptor: int | None


class Channel:
    """Unless it is `blocking`, a sender must not run far ahead of the receiver."""

    # The name of the call that it carries now, for messages.
    call = ""

    def __init__(self, descriptor: int, blocking: bool = False) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(blocking)
        self._socket.set_inheritable(False)
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)
        weakref.finalize(self, self._socket.close).atexit = False
        reset_in_child(self, "channels")

    @classmethod
    def pair(cls) -> tuple[Self, Self]:
        one, other = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        return cls(one.detach()), cls(other.detach())

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    after_fork = close

    def hang_up(self) -> None:
        """The other end sees the end, whoever else has a copy of this one."""
        self._socket.shutdown(socket.SHUT_RDWR)

    def send(self, parts: Parts = (), descriptor: int | None = None) -> None:
        """Raises `ConnectionError` if the other end is gone."""
        sizes = [len(part) for part in parts]
        header = struct.pack(f"{len(sizes) + 1}Q", len(sizes), *sizes)
        *starts, end = memory.offsets(sizes, len(header))
        pieces = zip([0, *starts], [header, *parts], strict=True)
        descriptors = [] if descriptor is None else [descriptor]
        if end <= _INLINE_BYTES:
            body = bytearray(end)
            for start, piece in pieces:
                body[start : start + len(piece)] = piece
            return self._send(body + _INLINE, descriptors)
        shared = memory.create(end)
        try:
            for start, piece in pieces:
                memory.write(shared, memoryview(piece), start)
            return self._send(_SHARED, [shared, *descriptors])
        finally:
            os.close(shared)

    def _send(self, data: bytes | bytearray, descriptors: list[int]) -> None:
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))]
        self._socket.sendmsg([data], rights if descriptors else [], socket.MSG_NOSIGNAL)

    def receive(self, seconds: float | None = None) -> Message | None:
        """None if nothing comes in time. `ValueError` is for what `send` cannot have sent.

        If the other end is gone, it raises `ConnectionError` where that end left a message unread,
        and else `EOFError`.
        """
        if not self._poll.poll(None if seconds is None else seconds * 1000):
            return None
        data, rights, _, _ = self._socket.recvmsg(
            _INLINE_BYTES + 1, socket.CMSG_SPACE(8), socket.MSG_CMSG_CLOEXEC
        )
        descriptors = [number for *_, packed in rights for number in array.array("i", packed)]
        try:
            if not data:
                raise EOFError
            parts = _split(_mapped(descriptors[0]) if data == _SHARED else memoryview(data))
            return Message(parts, descriptors.pop() if descriptors[data == _SHARED :] else None)
        except (OSError, IndexError, OverflowError, struct.error) as error:
            raise ValueError(f"a malformed message: {error}") from None
        finally:
            for descriptor in descriptors:
                os.close(descriptor)


def _mapped(descriptor: int) -> memoryview:
    return memory.mapped(descriptor, writable=False).data


def _split(body: memoryview) -> list[memoryview]:
    (count,) = struct.unpack_from("Q", body)
    sizes = struct.unpack_from(f"{count}Q", body, 8)
    *starts, end = memory.offsets(sizes, 8 + 8 * count)
    if end > len(body):
        raise IndexError("it is truncated")
    return [body[start : start + size] for start, size in zip(starts, sizes, strict=True)]
