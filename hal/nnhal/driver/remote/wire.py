"""The frames and fields that the host and the agent exchange. `hal/agent/wire.h` describes them."""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from xxhash import xxh64_intdigest

from nnhal.errors import DriverError, Error, from_status

PROTOCOL_VERSION = 1
GREETING, OBITUARY = 0, 1

_MAGIC = b"\x89nnhal\x1a\xfe"
_HEADER, _WORD = struct.Struct("<8s4Q"), struct.Struct("<Q")
_MASK = 2**64 - 1
_NOISE_TAIL = 600

Field: TypeAlias = int | str | bytes | memoryview
# A name, and its arguments.
Command: TypeAlias = tuple[Field, ...]


class Garbled(DriverError):
    """What came from the agent is not what it can have sent."""


def _parts(fields: Iterable[Field]) -> Iterator[bytes | memoryview]:
    for field in fields:
        if isinstance(field, int):
            yield _WORD.pack(field & _MASK)
        else:
            data = field.encode(errors="replace") + b"\0" if isinstance(field, str) else field
            yield from (_WORD.pack(len(data)), data, bytes(-len(data) % 8))


def pack(*fields: Field) -> bytes:
    return b"".join(_parts(fields))


def request(commands: Iterable[Command]) -> bytes:
    parts: list[bytes | memoryview] = []
    for name, *fields in commands:
        arguments = list(_parts(fields))
        parts += (*_parts((name, sum(map(len, arguments)))), *arguments)
    return b"".join(parts)


def frame(tag: int, body: bytes) -> bytes:
    check = ~(tag ^ len(body)) & _MASK
    return _HEADER.pack(_MAGIC, tag, len(body), check, xxh64_intdigest(body, tag)) + body


class Reader:
    def __init__(self, data: bytes | memoryview) -> None:
        self._data, self._at = memoryview(data), 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def _take(self, size: int) -> memoryview:
        start, self._at = self._at, self._at + size + -size % 8
        if size < 0 or self._at > len(self._data):
            raise Garbled("a message from the agent ends too soon")
        return self._data[start : start + size]

    def word(self) -> int:
        return int.from_bytes(self._take(8), "little", signed=True)

    def data(self, size: int | None = None) -> memoryview:
        """`size` is what it must have."""
        data = self._take(self.word())
        if size not in (None, len(data)):
            raise Garbled(f"the agent sent {len(data)} bytes in the place of {size}")
        return data

    def text(self) -> str:
        return bytes(self.data()).partition(b"\0")[0].decode(errors="replace")


class Reply(NamedTuple):
    """To one command."""

    status: int
    operation: int
    message: str
    results: Reader

    def checked(self) -> Reader:
        """The results, unless there is an error to raise."""
        if not self.status:
            return self.results
        error = from_status(self.status, self.message or f"error code {self.status}", "", True)
        assert isinstance(error, Error)
        error.operation = self.operation if self.operation >= 0 else None
        raise error


def replies(body: bytes, count: int) -> list[Reply]:
    fields = Reader(body)
    return [
        Reply(fields.word(), fields.word(), fields.text(), Reader(fields.data()))
        for _ in range(count)
    ]


class FrameParser:
    """Finds the frames in a stream. `noise` is the last of what lay between them."""

    def __init__(self) -> None:
        self._buffer, self._skipped = bytearray(), b""

    @property
    def noise(self) -> bytes:
        return (self._skipped + bytes(self._buffer.partition(_MAGIC)[0]))[-_NOISE_TAIL:]

    @property
    def within_frame(self) -> bool:
        return self._buffer.startswith(_MAGIC)

    def feed(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        """The tag and the body of each frame that is now complete."""
        buffer = self._buffer
        buffer += data
        while True:
            start = buffer.find(_MAGIC)
            if skipped := start if start >= 0 else max(0, len(buffer) - len(_MAGIC) + 1):
                self._skipped = (self._skipped + buffer[:skipped])[-_NOISE_TAIL:]
                del buffer[:skipped]
            if len(buffer) < _HEADER.size:
                return
            _, tag, size, check, checksum = _HEADER.unpack_from(buffer)
            if check != ~(tag ^ size) & _MASK:
                raise Garbled("a frame's header is damaged")
            if len(buffer) < (end := _HEADER.size + size):
                return
            body = bytes(memoryview(buffer)[_HEADER.size : end])
            del buffer[:end]
            if xxh64_intdigest(body, tag) != checksum:
                raise Garbled("a frame does not match its checksum")
            yield tag, body
