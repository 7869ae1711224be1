"""Writes every output file: whole or not at all, and never over a model or an input."""

import errno
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nnhal.errors import InvalidArgumentError
from nnhal.files.inputs import is_input

PARTIAL = ".nnhal-partial"
_MODELS = {".onnx", ".tflite", ".lite", ".pt2", ".pt", ".pth", ".safetensors", ".nnhal"}
_MODELS |= {".keras", ".h5", ".hdf5", ".pb", ".pbtxt", ".mindir"}
# Why a file that may be written cannot be renamed over: it is mounted, or its folder is another's.
_FIXED = (errno.EBUSY, errno.EXDEV, errno.EACCES, errno.EPERM)

Chunks = Iterable[bytes | memoryview]


def check_outputs(*paths: str | os.PathLike[str] | None, model: bool = False) -> None:
    """Refuses ahead of long work what `write` would, and two outputs that are one file."""
    targets = []
    for path in map(Path, filter(None, paths)):
        with _errors(path):
            if not _is_stream(path):
                old = _replaceable(path, model)
                targets.append(target := path.resolve())
                if not (old or os.access(target.parent, os.W_OK)):
                    raise ValueError("it is not in a writable folder")
                if targets.count(target) > 1:
                    raise ValueError("another output goes there too")


def write(
    path: str | os.PathLike[str],
    content: str | bytes | Chunks,
    *,
    model: bool = False,
    durable: bool = True,
) -> None:
    """A file keeps its mode and its owner, and a link stays a link. A pipe or a device is written.

    Only a `model` may replace a `.nnhal` file. Unless it is `durable`, a power cut may damage it.
    """
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    path, chunks = Path(path), [content] if isinstance(content, bytes) else content
    with _errors(path):
        if _is_stream(path):
            descriptor = _descriptor(path)
            with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
                stream.writelines(chunks)
        else:
            old = _replaceable(path, model)
            _replace(path.resolve(), chunks, old, durable)


@contextmanager
def _errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InvalidArgumentError(f"cannot write {path}: {reason}") from None


def _descriptor(path: Path) -> int | None:
    """That of a name such as /dev/stdout. If it leads to a file, the shell goes on writing it."""
    while path.exists() and path.is_symlink():
        if path.parent.resolve() == Path("/dev/fd").resolve():
            return int(path.name)
        path = path.parent / path.readlink()
    return None


def _is_stream(path: Path) -> bool:
    special = path.exists() and not (path.is_file() or path.is_dir())
    return special or _descriptor(path) is not None


def _replaceable(path: Path, model: bool) -> os.stat_result | None:
    """The status of the file that is there now."""
    try:
        old = path.stat()
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(old.st_mode):
        raise ValueError("it is a folder")
    if is_input(old):
        raise ValueError("it is an input; choose another name")
    suffixes = {path.suffix.lower(), path.resolve().suffix.lower()}
    if old.st_size and suffixes & (_MODELS - {".nnhal"} if model else _MODELS):
        raise ValueError("it is a model; choose another name, or remove it first")
    if not os.access(path, os.W_OK):
        raise ValueError("it is read-only")
    return old


def _replace(target: Path, chunks: Chunks, old: os.stat_result | None, durable: bool) -> None:
    elsewhere = old and not os.access(target.parent, os.W_OK)
    partial = Path(tempfile.gettempdir() if elsewhere else target.parent)
    partial /= f".{secrets.token_hex(8)}{PARTIAL}"
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(partial, flags, 0o600 if old else 0o666), "wb") as file:
            if old:
                _copy_access(target, old, partial)
            file.writelines(chunks)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        try:
            partial.replace(target)
        except OSError as error:
            if not (old and error.errno in _FIXED):
                raise
            _overwrite(target, partial)
    finally:
        partial.unlink(missing_ok=True)


def _copy_access(target: Path, old: os.stat_result, partial: Path) -> None:
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(OSError):
            os.chown(partial, owner, group)
    # Some file systems have no modes, and another process may have removed a cache's entry.
    with suppress(OSError):
        shutil.copystat(target, partial)
        if partial.stat().st_gid != old.st_gid:
            partial.chmod(old.st_mode & ~stat.S_IRWXG)


def _overwrite(target: Path, partial: Path) -> None:
    """Claims the room first, so that a full disk leaves the old content."""
    with target.open("r+b") as file, partial.open("rb") as new:
        size = target.stat().st_size
        try:
            os.posix_fallocate(file.fileno(), 0, max(1, partial.stat().st_size))
        except OSError:
            file.truncate(size)
            raise
        shutil.copyfileobj(new, file)
        file.truncate()
