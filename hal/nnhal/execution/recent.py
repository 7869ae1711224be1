"""A bounded store for what was made for the latest shapes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

_Item = TypeVar("_Item")
SHAPES_KEPT = 32
BYTES_KEPT = 256 << 20


class Recent(Generic[_Item]):
    """Forgets the least recently used items, but never the last one. Threads may share it."""

    def __init__(self, weigh: Callable[[_Item], int] = lambda item: 0) -> None:
        self._items: OrderedDict[Hashable, _Item] = OrderedDict()
        self._lock = threading.Lock()
        self._weigh = weigh
        self._bytes = 0

    def get(self, key: Hashable) -> _Item | None:
        with self._lock:
            item = self._items.get(key)
            if item is not None:
                self._items.move_to_end(key)
            return item

    def put(self, key: Hashable, item: _Item) -> _Item:
        # Kept until the lock is free: releasing a partition calls into its driver.
        forgotten = []
        with self._lock:
            if key not in self._items:
                self._items[key] = item
                self._bytes += self._weigh(item)
            while len(self._items) > (SHAPES_KEPT if self._bytes <= BYTES_KEPT else 1):
                forgotten.append(self._items.popitem(last=False)[1])
                self._bytes -= self._weigh(forgotten[-1])
        return item
