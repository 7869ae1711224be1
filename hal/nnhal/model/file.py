"""The `.nnhal` file. `docs/format.md` specifies it."""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from nnhal.errors import InvalidModelError, UnsupportedError
from nnhal.files import track_input
from nnhal.graph.types import Array
from nnhal.model import container
from nnhal.model.container import raw_bytes
from nnhal.model.decoding import decode
from nnhal.model.encoding import encode
from nnhal.model.network import Network
from nnhal.model.schema import ModelRecord

# A file bears the lowest version that has all it uses.
FORMAT_VERSION = 4
_SIGNATURE = b'{"__metadata__":{"nnhal.format":'
_MODEL, _PROGRAM = "nnhal.model", "nnhal.program"
# Of compressed text, so that a small file cannot ask for much memory.
_MOST_EXPANSION = 64
_LISTED = TypeAdapter(tuple[str, list[list[tuple[str, str]]]], config=ConfigDict(defer_build=True))


class Attachment(NamedTuple):
    data: Array
    checksum: str

    @classmethod
    def of(cls, data: Array) -> "Attachment":
        return cls(data, container.checksum(data))

    def checked(self) -> Array:
        if container.checksum(self.data) != self.checksum:
            raise InvalidModelError("it is damaged")
        return self.data


class Compiled(NamedTuple):
    """Each program, with its constants after it. `key` is the digest of what the first is for."""

    key: str
    programs: Sequence[Sequence[Attachment]]


@dataclass(frozen=True)
class Stored:
    """What a file holds. A model can do without what was `compiled` of it.

    `network` decodes and checks the rest, which a compilation that finds a program never needs.
    """

    digest: str
    compiled: Compiled | None
    network: Callable[[], Network]


def recognizes(head: bytes) -> bool:
    """Whether a file that starts with `head` is a `.nnhal` file."""
    return head[8:].startswith(_SIGNATURE)


def serialize(network: Network) -> tuple[dict[str, str], dict[str, Array]]:
    """The container's metadata and tensors."""
    record, tensors = encode(network)
    text = record.model_dump_json(exclude_defaults=True)
    custom = any(node.op.namespace for node in network.graph.walk())
    metadata = {
        "nnhal.format": "3" if record.orders else "2" if custom else "1",
        "nnhal.digest": hashlib.sha256(text.encode()).hexdigest(),
        _MODEL: text,
    }
    return metadata, tensors


def compress(metadata: dict[str, str], tensors: dict[str, Array]) -> None:
    """Moves the model's text into a tensor. That of a small quantized model rivals its weights."""
    text = metadata[_MODEL].encode()
    compressed = zlib.compress(text)
    if len(text) <= _MOST_EXPANSION * len(compressed):
        del metadata[_MODEL]
        metadata["nnhal.format"], tensors[_MODEL] = "4", np.frombuffer(compressed, np.uint8)


def _decompressed(data: Array) -> str:
    try:
        most = _MOST_EXPANSION * data.nbytes + 1
        return zlib.decompressobj().decompress(raw_bytes(data), most).decode()
    except zlib.error as error:
        raise InvalidModelError(f"its graph is damaged ({error})") from None


def compiled_in(metadata: Mapping[str, str], tensors: Mapping[str, Array]) -> Compiled:
    key, listed = _LISTED.validate_json(metadata[_PROGRAM])
    return Compiled(
        key, [[Attachment(tensors[name], sum_) for name, sum_ in own] for own in listed]
    )


def attach(metadata: dict[str, str], tensors: dict[str, Array], compiled: Compiled) -> list[str]:
    """Gives each attachment's tensor. One that is there already, as most weights are, is shared."""
    names: dict[tuple[object, int, str], str] = {}
    wanted = {(data.dtype, data.size) for own in compiled.programs for data, _ in own}
    for name, data in tensors.items():
        if (data.dtype, data.size) in wanted:
            names[data.dtype, data.size, container.checksum(data)] = name

    def stored(data: Array, checksum: str) -> tuple[str, str]:
        name = names.get((data.dtype, data.size, checksum), "")
        if not name or not np.array_equal(raw_bytes(data), raw_bytes(tensors[name])):
            names[data.dtype, data.size, checksum] = name = f"{_PROGRAM}.{len(tensors)}"
            tensors[name] = data
        return name, checksum

    listed = [[stored(*attachment) for attachment in own] for own in compiled.programs]
    metadata[_PROGRAM] = json.dumps([compiled.key, listed], separators=(",", ":"))
    return [name for own in listed for name, _ in own]


def read(source: Path | bytes) -> Stored:
    name = str(source) if isinstance(source, Path) else "the given bytes"
    if isinstance(source, Path):
        track_input(source)
    with _reading(name):
        metadata, tensors = container.read(source, _require_signature, in_place_with=_PROGRAM)
    return restore(metadata, tensors, name)


def _require_signature(head: bytes) -> None:
    if not recognizes(head):
        raise InvalidModelError("it is not a .nnhal file; nnhal.convert reads other formats")


def restore(metadata: Mapping[str, str], tensors: Mapping[str, Array], name: str) -> Stored:
    """With every check of a file. `name` is for messages."""
    with _reading(name):
        version = int(metadata["nnhal.format"])
        if not 1 <= version <= FORMAT_VERSION:
            raise UnsupportedError(
                f"the file has format version {version}, and this nnhal reads up to version "
                f"{FORMAT_VERSION}. Upgrade nnhal."
            )
        text = metadata[_MODEL] if _MODEL in metadata else _decompressed(tensors[_MODEL])
        if hashlib.sha256(text.encode()).hexdigest() != metadata["nnhal.digest"]:
            raise InvalidModelError("its graph does not match its digest")
        compiled = compiled_in(metadata, tensors) if _PROGRAM in metadata else None

    def validated() -> Network:
        with _reading(name):
            network = decode(ModelRecord.model_validate_json(text), tensors)
            network.validate()
            return network

    return Stored(metadata["nnhal.digest"], compiled, validated)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidModelError(f"cannot read {name}: {error.strerror}") from None
    except InvalidModelError as error:
        raise InvalidModelError(f"cannot load {name}: {error}") from None
    except container.DAMAGE as error:
        cause = " ".join(str(error).split())[:200]
        raise InvalidModelError(f"cannot load {name}: it is damaged ({cause})") from None
