"""The files that MindSpore has exported for its adapter's tests."""

import random
from collections.abc import Iterator
from importlib import import_module

_MOST_BYTES = 1 << 14


def seeds(most: int) -> Iterator[bytes]:
    files = import_module("tests.mindspore_adapter.recorded").files()
    small = [x for name, x in files.items() if name.endswith(".mindir") and len(x) < _MOST_BYTES]
    yield from (files["NestedLoops.mindir"], files["Accumulator.mindir"])
    yield from random.Random(0).sample(small, min(most, len(small)))
