"""Mutates `.nnhal` files and cache entries, and mends their checksums as a forger would."""

import hashlib
import json
from contextlib import suppress
from random import Random
from typing import Any

import xxhash

from fuzz import trees
from fuzz.formats import SCRAMBLED, Scramble


def _split(data: bytes) -> tuple[dict[str, Any], bytes]:
    end = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:end]), data[end:]


def _joined(header: dict[str, Any], body: bytes) -> bytes:
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % 64)
    return len(text).to_bytes(8, "little") + text + body


def _mutated_json(text: str | bytes, dice: Random) -> str:
    tree = json.loads(text)
    trees.mutate(tree, dice)
    return json.dumps(tree)


def _seal(header: dict[str, Any], body: bytes) -> None:
    def checksum(name: str) -> str:
        return xxhash.xxh3_64_hexdigest(body[slice(*header[name]["data_offsets"])])

    metadata = header["__metadata__"]
    if "nnhal.program" in metadata:
        key, listed = json.loads(metadata["nnhal.program"])
        summed = [[[name, checksum(name)] for name, _ in program] for program in listed]
        metadata["nnhal.program"] = json.dumps([key, summed])
    if "nnhal.model" in metadata:
        with suppress(ValueError, LookupError, TypeError):
            record = json.loads(metadata["nnhal.model"])
            record["checksums"] = {name: checksum(name) for name in record["checksums"]}
            metadata["nnhal.model"] = json.dumps(record, separators=(",", ":"))
        metadata["nnhal.digest"] = hashlib.sha256(metadata["nnhal.model"].encode()).hexdigest()


def mutate(data: bytes, dice: Random, scramble: Scramble) -> bytes:
    # What cannot be parsed or written back is left to `scramble`.
    with suppress(Exception):
        roll = dice.random()
        header, body = _split(scramble(data) if roll < SCRAMBLED else data)
        metadata = header["__metadata__"]
        if roll < SCRAMBLED:
            pass
        elif roll < SCRAMBLED + 0.05:
            trees.mutate(header, dice)
        elif "nnhal.model" in metadata and (roll < 0.9 or not body):
            metadata["nnhal.model"] = _mutated_json(metadata["nnhal.model"], dice)
        elif body.startswith(b'{"kernels"'):
            body = _mutated_json(body, dice).encode()
            header["nnhal.program.0"].update(shape=[len(body)], data_offsets=[0, len(body)])
        else:
            at = dice.randrange(len(body))
            body = body[:at] + scramble(body[at : at + 8])[:8].ljust(8) + body[at + 8 :]
        _seal(header, body)
        return _joined(header, body)
    return scramble(data)


def with_key_of(original: bytes, entry: bytes) -> bytes:
    """`entry` under the key of `original`, which depends on the build and on the machine."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        header, body = _split(entry)
        header["__metadata__"]["key"] = _split(original)[0]["__metadata__"]["key"]
        return _joined(header, body)
    return entry
