"""Writes a model's file with its programs, and the directory by which C finds them."""

from pathlib import Path

import numpy as np
import xxhash

from nnhal.graph import pages
from nnhal.graph.types import Array
from nnhal.model import container, file
from nnhal.model.network import Network
from nnhal.program.declarations import ffi

_ALIGNMENT = 64


def write(
    network: Network, compiled: file.Compiled, exports: list[Array], path: Path, compressed: bool
) -> None:
    """`exports` are those of the programs' constants that a driver must get aligned."""
    metadata, tensors = file.serialize(network)
    listed = file.attach(metadata, tensors, compiled)
    if compressed:
        file.compress(metadata, tensors)
    # Tensors of bytes come last in the file, in this order.
    exported = set(map(id, exports))
    last = {name: tensors.pop(name) for name in list(tensors) if id(tensors[name]) in exported}
    end = sum(data.nbytes for data in tensors.values())
    for name, data in (*last.items(), ("nnhal.directory", np.empty(0, np.uint8))):
        tensors[f"{name}.padding"], tensors[name] = np.zeros(-end % _ALIGNMENT, np.uint8), data
        end += -end % _ALIGNMENT + data.nbytes
    spans, numbers = (
        container.layout(tensors),
        {name: i for i, name in enumerate(dict.fromkeys(listed))},
    )
    entries = [(spans[name][0], tensors[name].nbytes, _checksum(tensors[name])) for name in numbers]
    references = [numbers[name] for name in listed] + [0] * (len(listed) % 2)
    rows = ffi.new("DirectoryEntry[]", entries), ffi.new("uint32_t[]", references)
    body = b"".join(map(ffi.buffer, rows))
    fields = (len(entries), len(listed), xxhash.xxh64_intdigest(body), b"nnhaldir")
    trailer = ffi.buffer(ffi.new("DirectoryTrailer *", fields))
    tensors["nnhal.directory"] = np.frombuffer(body + trailer[:], np.uint8)
    container.write(path, metadata, tensors)


def _checksum(data: Array) -> int:
    checksum = xxhash.xxh64_intdigest(container.raw_bytes(data))
    pages.release(data)
    return checksum
