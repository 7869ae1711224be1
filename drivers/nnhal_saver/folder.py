"""The files of a recording: making them, and moving earlier ones aside."""

import fcntl
import os
import secrets
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import nnhal
from nnhal import files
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
    """Moves the last recording to a folder of its own, and puts an empty one in its place."""
    modes = {name: (folder / name).stat().st_mode for name in _MARKS if _is_ours(folder / name)}
    if modes:
        # The program may be edited past recognition, and is of no use without its data.
        edited = [PROGRAM] * (PARAMS in modes and os.path.lexists(folder / PROGRAM))
        (earlier := _next_name(folder, _EARLIER)).mkdir()
        # Writers that hold the files open go on there.
        for name in {*modes, *edited}:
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
        if os.path.lexists(path := folder / name):
            kept = path.rename(_next_name(folder, f"{name}.kept_"))
            warnings.warn(f"{path} was not the saver's, and is now {kept.name}", stacklevel=1)
        if name in modes:
            path.touch(modes[name], exist_ok=False)
            path.chmod(modes[name])
        files.write(path, content, durable=False)


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    mark = _MARKS[path.name]
    with path.open("rb") as file:
        return mark.startswith(file.read(len(mark)))


def _next_name(folder: Path, stem: str) -> Path:
    ends = (path.name.removeprefix(stem) for path in folder.glob(f"{stem}*"))
    return folder / f"{stem}{max((int(end) for end in ends if end.isdecimal()), default=0) + 1}"
