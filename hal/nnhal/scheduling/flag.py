"""A request's signal, which a driver in another process can follow with nobody polling it here."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nnhal.driver.contract import Signal
from nnhal.graph.types import Array
from nnhal.scheduling.scheduler import LOCK


class Flag(np.ndarray[Any, Any]):
    """One int32. What is stored in it, always with `LOCK` held, is stored in `mirror` too."""

    mirror: Array | None = None

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, value)
        if self.mirror is not None:
            self.mirror[index] = value


def new_flag() -> Flag:
    return np.zeros(1, np.int32).view(Flag)


@contextmanager
def mirrored(signal: Array | None, mirror: Array) -> Iterator[None]:
    """Keeps `mirror` equal to a request's signal. An execution with no request has none."""
    if not isinstance(signal, Flag):
        mirror[0] = Signal.NONE
        yield
        return
    try:
        with LOCK:
            signal.mirror, mirror[0] = mirror, signal.item()
        yield
    finally:
        with LOCK:
            signal.mirror = None
