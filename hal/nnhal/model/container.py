"""The outer layer of a `.nnhal` file, which follows the safetensors layout.

The safetensors package copies NumPy arrays as it reads them, and builds the whole file's content
before it writes. Here reading maps a snapshot of the file, and writing streams.
"""

import json
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path

import numpy as np
import xxhash
from pydantic import BaseModel, NonNegativeInt, TypeAdapter

import _nnhal
from nnhal import files
from nnhal.errors import InvalidModelError
from nnhal.graph import pages
from nnhal.graph.types import ELEMENT_TYPES, Array

_DTYPES = {row.safetensors: dtype for dtype, row in ELEMENT_TYPES.items()}
_LENGTH_BYTES = 8
_ALIGNMENT = 64
# What reading a damaged file can raise, beside InvalidModelError.
DAMAGE = (ValueError, TypeError, LookupError, OverflowError, RecursionError)


class _Entry(BaseModel):
    dtype: str
    shape: list[NonNegativeInt]
    data_offsets: tuple[NonNegativeInt, NonNegativeInt]


def raw_bytes(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def checksum(array: Array) -> str:
    digest = xxhash.xxh3_64_hexdigest(raw_bytes(array))
    pages.release(array)
    return digest


def layout(tensors: Mapping[str, Array]) -> dict[str, tuple[int, int]]:
    """Where each begins and ends. With no gaps allowed, wide elements go first to stay aligned."""
    spans, end = {}, 0
    for name in sorted(tensors, key=lambda name: -tensors[name].itemsize):
        spans[name] = (end, end := end + tensors[name].nbytes)
    return spans


def write(
    path: Path, metadata: Mapping[str, str], tensors: Mapping[str, Array], durable: bool = True
) -> None:
    header: dict[str, object] = {"__metadata__": dict(metadata)}
    spans = layout(tensors)
    ordered = [(name, tensors[name]) for name in spans]
    for name, array in ordered:
        code = ELEMENT_TYPES[array.dtype].safetensors
        header[name] = {"dtype": code, "shape": array.shape, "data_offsets": spans[name]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(_LENGTH_BYTES + len(text)) % _ALIGNMENT)

    def chunks() -> Iterator[memoryview]:
        yield memoryview(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
        yield from (raw_bytes(array) for _, array in ordered)
        _nnhal.check_snapshots()

    files.write(path, chunks(), model=True, durable=durable)


class _Tensors(Mapping[str, Array]):
    """Views of `content()`, whose data begins at `start`."""

    def __init__(
        self, entries: dict[str, _Entry], start: int, content: Callable[[], bytes | memoryview]
    ) -> None:
        self._entries, self._start, self._content = entries, start, content

    def __getitem__(self, name: str) -> Array:
        entry = self._entries[name]
        begin, end = entry.data_offsets
        data = np.frombuffer(self._content(), np.uint8, end - begin, self._start + begin)
        return data.view(_DTYPES[entry.dtype]).reshape(entry.shape)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def read(
    source: Path | bytes,
    check: Callable[[bytes], object] = bytes,
    in_place_with: str | None = None,
) -> tuple[dict[str, str], Mapping[str, Array]]:
    """The metadata and the tensors. `check` sees the first 64 bytes before all else.

    A file's snapshot is taken when a tensor is first needed, since a cached start needs none of
    the model's. The caller checks each tensor against a checksum in the metadata. A file whose
    metadata has the key `in_place_with` is copied only once somebody is about to write it.
    """
    if isinstance(source, bytes):
        check(source[:64])
        start = _start(source, len(source))
        return _parse(source[:start], len(source), lambda: source)
    # A pipe in a file's place must not make the reader wait.
    file = open(source, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK))  # noqa: SIM115

    @cache
    def content() -> memoryview:
        copy = memoryview(_nnhal.Snapshot(file.fileno(), in_place_with in metadata))
        if len(copy) != size or copy[: len(head)] != head:
            raise InvalidModelError("it was overwritten after it was opened")
        return copy

    weakref.finalize(content, file.close)
    size, head = os.fstat(file.fileno()).st_size, os.pread(file.fileno(), 64, 0)
    check(head)
    head = os.pread(file.fileno(), _start(head, size), 0)
    metadata, tensors = _parse(head, size, content)
    return metadata, tensors


def _start(head: bytes, size: int) -> int:
    start = _LENGTH_BYTES + int.from_bytes(head[:_LENGTH_BYTES], "little")
    if start > size:
        raise InvalidModelError("it is truncated")
    return start


def _parse(
    head: bytes, size: int, content: Callable[[], bytes | memoryview]
) -> tuple[dict[str, str], _Tensors]:
    header = TypeAdapter(dict[str, object]).validate_json(head[_LENGTH_BYTES:])
    metadata = TypeAdapter(dict[str, str]).validate_python(header.pop("__metadata__", {}))
    entries, unclaimed = {}, size
    for name, fields in header.items():
        entry = entries[name] = _Entry.model_validate(fields)
        begin, end = entry.data_offsets
        if not begin <= end <= size - len(head):
            raise InvalidModelError("it is truncated")
        unclaimed -= end - begin
        if unclaimed < 0:
            raise InvalidModelError("its tensors overlap")
    return metadata, _Tensors(entries, len(head), content)
