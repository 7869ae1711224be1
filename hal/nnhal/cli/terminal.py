"""What commands print."""

import json
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """Shows what is going on for as long as it does, on a terminal only."""
    shown = sys.stderr.isatty()
    if shown:
        print(f"\r{activity}...\x1b[K", end="", file=sys.stderr, flush=True)
    try:
        yield
    finally:
        if shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def show(as_json: bool, result: Any, lines: Sequence[str]) -> None:
    print(json.dumps(_strict(result), indent=2, default=str) if as_json else "\n".join(lines))


def _strict(item: Any) -> Any:
    """JSON has no NaN and no infinity."""
    if isinstance(item, dict):
        return {key: _strict(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_strict(value) for value in item]
    return str(item) if isinstance(item, float) and not math.isfinite(item) else item
