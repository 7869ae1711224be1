"""The outer layer of a `.nnhal` file, which follows the safetensors layout.

The safetensors package copies NumPy arrays as it reads them, and builds the whole file's content
before it writes. Here reading maps the file, and writing streams.
"""

import json
import mmap
import os
import secrets
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xxhash
from pydantic import BaseModel, NonNegativeInt, TypeAdapter

from nnhal.errors import InvalidModelError
from nnhal.graph import pages
from nnhal.graph.types import ELEMENT_TYPES, Array

_DTYPES = {row.safetensors: dtype for dtype, row in ELEMENT_TYPES.items()}
_LENGTH_BYTES = 8
_ALIGNMENT = 64
PARTIAL = ".nnhal-partial"
# What reading a damaged file can raise, beside InvalidModelError.
DAMAGE = (ValueError, TypeError, LookupError, OverflowError, RecursionError)


class _Entry(BaseModel):
    dtype: str
    shape: list[NonNegativeInt]
    data_offsets: tuple[NonNegativeInt, NonNegativeInt]


def raw_bytes(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def mapped(path: Path) -> bytes | mmap.mmap:
    with path.open("rb") as file:
        if not os.fstat(file.fileno()).st_size:
            return b""
        return pages.MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ)


def checksum(array: Array) -> str:
    digest = xxhash.xxh3_64_hexdigest(raw_bytes(array))
    pages.release(array)
    return digest


def write(
    path: Path, metadata: Mapping[str, str], tensors: Mapping[str, Array], durable: bool = True
) -> None:
    """Writes atomically. Unless it is `durable`, a power cut may still damage the new file."""
    header: dict[str, object] = {"__metadata__": dict(metadata)}
    # The layout allows no gaps, so wide elements go first to keep every tensor aligned.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].itemsize)
    end = 0
    for name, array in ordered:
        span = (end, end := end + array.nbytes)
        code = ELEMENT_TYPES[array.dtype].safetensors
        header[name] = {"dtype": code, "shape": array.shape, "data_offsets": span}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(_LENGTH_BYTES + len(text)) % _ALIGNMENT)
    partial = path.with_name(f".{secrets.token_hex(8)}{PARTIAL}")
    try:
        with partial.open("xb") as file:
            file.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
            for _, array in ordered:
                file.write(raw_bytes(array))
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(content: bytes | mmap.mmap) -> tuple[dict[str, str], dict[str, Array]]:
    """The metadata, and the tensors as views of `content`."""
    start = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
    if start > len(content):
        raise InvalidModelError("it is truncated")
    header = TypeAdapter(dict[str, object]).validate_json(content[_LENGTH_BYTES:start])
    metadata = TypeAdapter(dict[str, str]).validate_python(header.pop("__metadata__", {}))
    tensors, unclaimed = {}, len(content)
    for name, fields in header.items():
        entry = _Entry.model_validate(fields)
        begin, end = (start + offset for offset in entry.data_offsets)
        if not begin <= end <= len(content):
            raise InvalidModelError("it is truncated")
        unclaimed -= end - begin
        if unclaimed < 0:
            raise InvalidModelError("its tensors overlap")
        data = np.frombuffer(content, np.uint8, end - begin, begin)
        tensors[name] = data.view(_DTYPES[entry.dtype]).reshape(entry.shape)
    return metadata, tensors
