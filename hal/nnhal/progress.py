"""Shows long work on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nnhal.errors import printable


@contextmanager
def progress(activity: str) -> Iterator[Callable[[str], None]]:
    """One line that is gone afterwards. The function that it gives adds a detail to the line."""

    def write(text: str) -> None:
        if sys.stderr is not None and sys.stderr.isatty():
            print(f"\r{printable(text, keep='')}\x1b[K", end="", file=sys.stderr, flush=True)

    write(f"{activity}...")
    try:
        yield lambda detail: write(f"{activity}: {detail}")
    finally:
        write("")
