"""A submitted call, as a future."""

import atexit
import threading
import time
from collections.abc import Generator
from concurrent.futures import Future
from typing import Any

import _nnhal
from nnhal.graph.types import Array

_EXIT_SECONDS = 2.0


class CallFuture(Future[dict[str, Array]]):
    """A plain future cannot be cancelled once it runs, so this one stays pending until it is done.

    It is never done while a driver may still write to the caller's buffers.
    """

    # The executor sets it.
    _call: _nnhal.Call

    def __init__(self) -> None:
        super().__init__()
        self._told_waiters = threading.Lock()

    def running(self) -> bool:
        return self._call.has_started() and not self.done()

    def cancel(self) -> bool:
        if not self._call.cancel():
            return False
        super().cancel()
        if self._told_waiters.acquire(blocking=False):
            # Only this tells `wait` and `as_completed`.
            self.set_running_or_notify_cancel()
        return True

    def __await__(self) -> Generator[Any, None, dict[str, Array]]:
        import asyncio

        return asyncio.wrap_future(self).__await__()


@atexit.register
def _cancel_all() -> None:
    """A vendor's library may crash if the process ends under one of its calls."""
    for future in _nnhal.pending_futures.copy():
        future.cancel()
    end = time.monotonic() + _EXIT_SECONDS
    while not _nnhal.is_idle() and time.monotonic() < end:
        time.sleep(0.001)
