"""The first line of `record.jsonl`, which says how much of the recording is complete."""

import json
from dataclasses import asdict, dataclass
from typing import Self

HEADER_SIZE = 256
_FORMAT = {"format": "nnhal.recording", "version": 2}


@dataclass
class Header:
    """`checksum` is the XXH3 of the last line, seeded with that of the line before."""

    id: str
    calls: int = 0
    size: int = HEADER_SIZE
    checksum: int = 0
    program_size: int = 0

    def encode(self) -> bytes:
        text = json.dumps(_FORMAT | asdict(self), separators=(",", ":"))
        return f"{text:{HEADER_SIZE - 1}}\n".encode()

    @classmethod
    def decode(cls, line: bytes) -> Self:
        return cls(**{name: item for name, item in json.loads(line).items() if name not in _FORMAT})
