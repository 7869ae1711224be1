"""Errors that scripts written for LiteRT catch, and that are nnhal's too."""

from collections.abc import Iterator
from contextlib import contextmanager

from nnhal import Error, InvalidArgumentError


class BadCallError(InvalidArgumentError, ValueError):
    pass


class FailedRunError(InvalidArgumentError, RuntimeError):
    pass


@contextmanager
def raising(kind: type[Exception]) -> Iterator[None]:
    """Makes each of nnhal's errors from the block an instance of `kind` as well."""
    try:
        yield
    except Error as error:
        if isinstance(error, kind):
            raise
        ours = type(error)
        both = type(ours.__name__, (ours, kind), {"__module__": ours.__module__})
        raise both(str(error)).with_traceback(error.__traceback__) from None
