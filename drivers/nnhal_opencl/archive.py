"""The bytes of an exported partition: program binaries, and the choices that they go with."""

import json
import struct
from dataclasses import dataclass
from typing import Self

import xxhash

from nnhal_opencl.sources import Program

# A checksum, and the length of the JSON that lists what follows it.
_HEADER = struct.Struct("<16sI")


@dataclass(frozen=True)
class Archive:
    choices: dict[str, str]
    binaries: dict[Program, bytes]

    def packed(self, fingerprint: str) -> bytes:
        programs = [(p.file, p.macros, len(binary)) for p, binary in self.binaries.items()]
        index = json.dumps([self.choices, programs], sort_keys=True).encode()
        body = b"".join([index, *self.binaries.values()])
        return _HEADER.pack(_seal(fingerprint, len(index), body), len(index)) + body

    @classmethod
    def unpacked(cls, fingerprint: str, data: bytes) -> Self | None:
        """None if the data is damaged, or from another device, runtime or set of kernels."""
        if len(data) < _HEADER.size:
            return None
        (seal, start), body = _HEADER.unpack_from(data), data[_HEADER.size :]
        if seal != _seal(fingerprint, start, body):
            return None
        choices, programs = json.loads(body[:start])
        binaries = {}
        for file, macros, size in programs:
            binaries[Program(file, tuple(macros))] = body[start : start + size]
            start += size
        return cls(choices, binaries)


def _seal(fingerprint: str, length: int, body: bytes) -> bytes:
    return xxhash.xxh3_128_digest(f"{fingerprint} {length} ".encode() + body)
