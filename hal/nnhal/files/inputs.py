"""The files that a command or a conversion has read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO

import _nnhal
from nnhal.errors import InvalidModelError

_scopes: ContextVar[tuple[dict[Path, os.stat_result], ...]] = ContextVar("inputs", default=())


def track_input(*paths: str | os.PathLike[str]) -> None:
    """Call it before reading them. A command then refuses to overwrite these files, and a
    conversion fails if one changes under it. Whatever is not a regular file is ignored.
    """
    for path in filter(os.path.isfile, paths):
        with suppress(OSError):
            for scope in _scopes.get():
                scope.setdefault(Path(path), os.stat(path))


def snapshot(file: IO[bytes]) -> memoryview:
    """Read-only, and aligned to 64. A checksum must tell if it was changed during the copy."""
    return memoryview(_nnhal.Snapshot(file.fileno(), False))


def is_input(status: os.stat_result) -> bool:
    return any(os.path.samestat(status, s) for scope in _scopes.get() for s in scope.values())


@contextmanager
def tracking() -> Iterator[dict[Path, os.stat_result]]:
    scope: dict[Path, os.stat_result] = {}
    token = _scopes.set((*_scopes.get(), scope))
    try:
        yield scope
    finally:
        _scopes.reset(token)


@contextmanager
def unchanged_inputs() -> Iterator[None]:
    """A framework's file has no checksum, so half of one model and half of another would load."""
    with tracking() as scope:
        try:
            yield
        finally:
            for path, before in scope.items():
                with suppress(OSError):
                    if _version(path.stat()) != _version(before):
                        raise InvalidModelError(f"{path} changed while it was read; try again")


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_ctime_ns
