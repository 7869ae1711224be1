"""FlatBuffers tables, with every offset checked against the data's end.

The `flatbuffers` package trusts its input: a negative offset wraps around and reads other bytes.
"""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from nnhal import InvalidModelError
from nnhal.adapter import Array

# How often each byte may be read, on average, and what making a table counts as.
_MOST_READS = 16
_TABLE_BYTES = 64


def span(data: bytes, start: int, size: int) -> memoryview:
    if start < 0 or start + size > len(data):
        raise InvalidModelError(
            f"it refers to bytes {start} to {start + size}, but has only {len(data)}"
        )
    return memoryview(data)[start : start + size]


def _read(data: bytes, start: int, format: str) -> Any:
    return struct.unpack("<" + format, span(data, start, struct.calcsize("<" + format)))[0]


class _Allowance:
    """Offsets may share their targets, so a small file can describe a tree of any size."""

    def __init__(self, file_size: int) -> None:
        self._left = _MOST_READS * file_size

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise InvalidModelError("it refers to the same bytes over and over")


class Table:
    """A field is addressed by its slot: its position in the schema's table."""

    def __init__(self, data: bytes, start: int, allowance: _Allowance) -> None:
        self._data, self._allowance = data, allowance
        layout = start - _read(data, start, "i")
        count = max(_read(data, layout, "H") // 2 - 2, 0)
        allowance.spend(_TABLE_BYTES + 2 * count)
        offsets = struct.unpack(f"<{count}H", span(data, layout + 4, 2 * count))
        self._fields = {slot: start + offset for slot, offset in enumerate(offsets) if offset}

    @classmethod
    def root(cls, data: bytes) -> Table:
        return cls(data, _read(data, 0, "I"), _Allowance(len(data)))

    @property
    def slots(self) -> list[int]:
        """The fields that are stored. The others have their defaults."""
        return list(self._fields)

    def scalar(self, slot: int, format: str, default: float = 0) -> Any:
        return _read(self._data, self._fields[slot], format) if slot in self._fields else default

    def table(self, slot: int) -> Table | None:
        return self._at(self._follow(self._fields[slot])) if slot in self._fields else None

    def view(self, slot: int, format: str = "B") -> Array:
        """A read-only view of the data. An absent vector is empty."""
        dtype = np.dtype("<" + format)
        start, count = self._elements(slot)
        return np.frombuffer(span(self._data, start, count * dtype.itemsize), dtype)

    def vector(self, slot: int, format: str) -> Array:
        """As `view`, for one whose every element will be read."""
        elements = self.view(slot, format)
        self._allowance.spend(elements.nbytes)
        return elements

    def copy(self, elements: Array) -> bytes:
        self._allowance.spend(elements.nbytes)
        return elements.tobytes()

    def integers(self, slot: int) -> tuple[int, ...]:
        return tuple(self.vector(slot, "i").tolist())

    def string(self, slot: int) -> str:
        return self.vector(slot, "B").tobytes().decode(errors="replace")

    def tables(self, slot: int) -> list[Table]:
        start, _ = self._elements(slot)
        offsets = self.vector(slot, "I").tolist()
        return [self._at(start + 4 * i + offset) for i, offset in enumerate(offsets)]

    def _at(self, start: int) -> Table:
        return Table(self._data, start, self._allowance)

    def _follow(self, position: int) -> int:
        return position + int(_read(self._data, position, "I"))

    def _elements(self, slot: int) -> tuple[int, int]:
        if slot not in self._fields:
            return 0, 0
        start = self._follow(self._fields[slot])
        return start + 4, _read(self._data, start, "I")
