"""Errors that scripts written for LiteRT catch, and that are nnhal's too."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from nnhal import Error, InvalidArgumentError


class BadCallError(InvalidArgumentError, ValueError):
    pass


class FailedRunError(InvalidArgumentError, RuntimeError):
    pass


@cache
def _both(ours: type[Error], theirs: type[Exception]) -> type[Error]:
    return type(ours.__name__, (ours, theirs), {"__module__": ours.__module__})


@contextmanager
def raising(kind: type[Exception]) -> Iterator[None]:
    """Makes each of nnhal's errors from the block an instance of `kind` as well."""
    try:
        yield
    except Error as error:
        if isinstance(error, kind):
            raise
        raise _both(type(error), kind)(str(error)) from error
