"""A file's bytes in memory that nobody else can change.

A mapping of the file itself would show whatever is written over it, and raise SIGBUS past a new
end, with MAP_PRIVATE too. So what is mapped is a copy that has no name.
"""

import fcntl
import mmap
import os
import tempfile
from contextlib import suppress
from typing import IO

SMALL_BYTES = 4 << 20
_FICLONE = 0x40049409


class MappedFile(mmap.mmap):
    """Always read-only. Any other mapping might hold changes, which releasing would lose."""


def snapshot(file: IO[bytes]) -> memoryview:
    """Read-only and aligned to a page. A checksum must tell if it was changed during the copy."""
    return private_copy(file.fileno(), os.fstat(file.fileno()).st_size)


def private_copy(source: int, size: int) -> memoryview:
    """A large one lies in a temporary file, so that its pages need not stay in memory."""
    if size > SMALL_BYTES:
        # Not every process has a folder with room.
        with suppress(OSError, ValueError):
            return _in_file(source, size)
    return _in_memory(source, size) if size else memoryview(b"")


def _in_file(source: int, size: int) -> memoryview:
    # /tmp is often in memory.
    with tempfile.TemporaryFile(dir=os.environ.get("TMPDIR") or "/var/tmp") as copy:
        try:
            fcntl.ioctl(copy, _FICLONE, source)
        except OSError:
            done = 0
            while count := os.sendfile(copy.fileno(), source, done, size - done):
                done += count
        return memoryview(MappedFile(copy.fileno(), 0, access=mmap.ACCESS_READ))


def _in_memory(source: int, size: int) -> memoryview:
    content, done = memoryview(mmap.mmap(-1, size, mmap.MAP_SHARED)), 0
    while count := os.preadv(source, [content[done:]], done):
        done += count
    return content[:done].toreadonly()
