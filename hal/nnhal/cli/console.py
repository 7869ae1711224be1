"""What commands print."""

import argparse
import json
import math
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from nnhal.cli import flags
from nnhal.errors import printable
from nnhal.graph.types import is_float


def show(args: argparse.Namespace, result: Any, lines: Sequence[str]) -> None:
    """On standard error, if an output file is the standard output."""
    stream = sys.stdout
    for path in flags.outputs(args):
        with suppress(OSError):
            if os.path.samefile(path, "/dev/stdout") and not os.path.samefile(path, os.devnull):
                stream = sys.stderr
    text = to_json(result, indent=2) if args.json else printable("\n".join(lines))
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def say(message: object) -> None:
    print(f"nnhal: {printable(message)}", file=sys.stderr)


def number(item: Any) -> str:
    """A NumPy scalar with every digit that its type holds, and no more."""
    if not is_float(item.dtype):
        return str(item)
    return repr(float(item if float(item).is_integer() and abs(float(item)) < 1e16 else str(item)))


def to_json(item: Any, indent: int | None = None) -> str:
    return json.dumps(_finite(item), indent=indent, default=str)


def _finite(item: Any) -> Any:
    """JSON has no NaN and no infinity."""
    if isinstance(item, dict):
        return {key: _finite(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_finite(value) for value in item]
    return str(item) if isinstance(item, float) and not math.isfinite(item) else item
