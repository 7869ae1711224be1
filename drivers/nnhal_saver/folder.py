"""The files of a recording: making them, and clearing away earlier ones and nothing else."""

import fcntl
import itertools
import os
import secrets
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import nnhal
from nnhal_saver import program
from nnhal_saver.header import Header

RECORD, PARAMS, PROGRAM = "record.jsonl", "params.bin", "saver_output.c"
# How each file starts, which tells it from somebody else's of the same name.
_MARKS = {
    RECORD: b'{"format":"nnhal.recording"',
    PARAMS: b"nnhal.params ",
    PROGRAM: b"/* Driver calls recorded by nnhal's saver.",
}
_EARLIER = "earlier_"


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise nnhal.InvalidArgumentError(
            f"the saver cannot write to {folder}: {error.strerror}"
        ) from None


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    """Keeps other processes from beginning or joining a recording there."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            # Network file systems do not lock folders.
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


def stamped(parent: Path) -> Path:
    """A new folder, named for the time."""
    with writing(parent):
        parent.mkdir(parents=True, exist_ok=True)
        while True:
            with suppress(FileExistsError):
                folder = parent / datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ")
                folder.mkdir()
                return folder


def has_recording(folder: Path) -> bool:
    return all(_is_ours(folder / name) and (folder / name).stat().st_size for name in _MARKS)


def begin(folder: Path) -> None:
    """Puts an empty recording in the place of the last one."""
    for earlier in folder.glob(f"{_EARLIER}[0-9]*"):
        if not earlier.is_symlink() and has_recording(earlier) and not _in_use(earlier):
            for name in _MARKS:
                (earlier / name).unlink()
            with suppress(OSError):
                earlier.rmdir()
    if has_recording(folder) and _in_use(folder):
        # Its writers hold the files open, and go on there.
        (earlier := _free_name(folder, _EARLIER)).mkdir()
        for name in _MARKS:
            (folder / name).rename(earlier / name)
    identity = secrets.token_hex(8)
    params = f"{_MARKS[PARAMS].decode()}{identity}\n"
    source = program.opening(params).encode()
    contents = {
        PARAMS: params.encode(),
        PROGRAM: source,
        RECORD: Header(identity, program_size=len(source)).encode(),
    }
    for name, content in contents.items():
        _make_way(folder / name)
        with (folder / name).open("xb") as file:
            file.write(content)


def _make_way(path: Path) -> None:
    if _is_ours(path):
        path.unlink()
    elif os.path.lexists(path):
        kept = path.rename(_free_name(path.parent, f"{path.name}.kept_"))
        warnings.warn(f"{path} was not the saver's, and is now {kept.name}", stacklevel=1)


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    mark = _MARKS[path.name]
    with path.open("rb") as file:
        return mark.startswith(file.read(len(mark)))


def _in_use(folder: Path) -> bool:
    """Whoever has a context in a recording holds a shared lock on its data."""
    with (folder / PARAMS).open("r+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(file, fcntl.LOCK_UN)
    return False


def _free_name(folder: Path, stem: str) -> Path:
    candidates = (folder / f"{stem}{number}" for number in itertools.count(1))
    return next(path for path in candidates if not os.path.lexists(path))
