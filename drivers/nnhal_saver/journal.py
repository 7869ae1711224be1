"""Appends to a recording, which threads and processes may share.

Nothing is buffered, and the header is rewritten last. So the files are a whole recording at every
moment, whenever the process dies.
"""

import fcntl
import gc
import json
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

import nnhal
from nnhal.driver import Array
from nnhal_saver.folder import PARAMS, PROGRAM, RECORD, writing
from nnhal_saver.header import HEADER_SIZE, Header
from nnhal_saver.program import Span

_ALIGNMENT = 64
_lock = threading.RLock()


class Journal:
    """The open files of the recording that is in `folder` now."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._process = folder, os.getpid()
        self._files: dict[str, int] = {}
        weakref.finalize(self, _close, self._files).atexit = False
        for name in (RECORD, PARAMS, PROGRAM):
            self._files[name] = os.open(folder / name, os.O_RDWR | os.O_NOFOLLOW)
        self._spans: dict[str, Span] = {}
        # For each context that is alive, where its constants are, by their ids.
        self.constants: dict[int, dict[int, Span]] = {}

    def is_current(self) -> bool:
        """False once another recording has its place, and in the child of a fork."""
        try:
            there = (self.folder / RECORD).stat()
        except OSError:
            return False
        same = os.path.samestat(there, os.fstat(self._files[RECORD]))
        return same and self._process == os.getpid()

    @contextmanager
    def appending(self) -> Iterator[Header]:
        """The block in which `store` and `add` may be called. Its end commits them."""
        with _lock, _without_collection(), writing(self.folder):
            record = self._files[RECORD]
            fcntl.flock(record, fcntl.LOCK_EX)
            try:
                header = self._header()
                self._find_ends(header)
                yield header
                self._write(RECORD, header.encode(), 0)
            finally:
                fcntl.flock(record, fcntl.LOCK_UN)

    def _header(self) -> Header:
        try:
            return Header.decode(os.pread(self._files[RECORD], HEADER_SIZE, 0))
        except (ValueError, TypeError, AttributeError):
            raise nnhal.InvalidArgumentError(
                f"{self.folder / RECORD} was changed while the saver was writing it"
            ) from None

    def _find_ends(self, header: Header) -> None:
        """Drops the start of an entry that was interrupted, and keeps the program as edited."""
        size = os.fstat(self._files[PROGRAM]).st_size
        if os.fstat(self._files[RECORD]).st_size > header.size:
            os.ftruncate(self._files[PROGRAM], size := min(size, header.program_size))
            os.ftruncate(self._files[RECORD], header.size)
        if size != header.program_size:
            header.program_size = size
            self._write(RECORD, header.encode(), 0)

    def store(self, array: Array) -> Span:
        """Puts the bytes in `params.bin`, unless they are there already."""
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        checksum = xxhash.xxh3_128_hexdigest(data)
        if checksum not in self._spans:
            end = os.fstat(self._files[PARAMS]).st_size
            offset = end + -end % _ALIGNMENT if data.nbytes else 0
            self._write(PARAMS, data, offset)
            self._spans[checksum] = Span(offset, data.nbytes, checksum)
        return self._spans[checksum]

    def add(self, header: Header, entry: dict[str, Any], source: str) -> None:
        """One entry, in both of its forms."""
        line = json.dumps(entry, separators=(",", ":"), default=str).encode() + b"\n"
        self._write(RECORD, line, header.size)
        header.size += len(line)
        header.checksum = xxhash.xxh3_64_intdigest(line, header.checksum)
        self._write(PROGRAM, source.encode("ascii"), header.program_size)
        header.program_size += len(source)

    def _write(self, name: str, data: bytes | memoryview, offset: int) -> None:
        rest = memoryview(data)
        while rest.nbytes:
            written = os.pwrite(self._files[name], rest, offset)
            rest, offset = rest[written:], offset + written


@contextmanager
def _without_collection() -> Iterator[None]:
    """A collection may release a partition, whose entry must not start inside another."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _close(files: dict[str, int]) -> None:
    for descriptor in files.values():
        os.close(descriptor)


# No thread may be inside an entry when the process forks.
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
