"""The `.nnhal` file. `docs/format.md` specifies it."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from nnhal.errors import InvalidModelError, UnsupportedError
from nnhal.files import track_input
from nnhal.graph.types import Array
from nnhal.model import container
from nnhal.model.decoding import decode
from nnhal.model.encoding import encode
from nnhal.model.network import Network
from nnhal.model.schema import ModelRecord

# A file bears the lowest version that has all it uses.
FORMAT_VERSION = 3
_SIGNATURE = b'{"__metadata__":{"nnhal.format":'
_ATTACHED = "nnhal.attached."


@dataclass(frozen=True)
class Stored:
    """What a file holds. `attached` has bytes that a model can do without, with their checksums.

    `network` decodes and checks the rest, which a compilation that finds its cache never needs.
    """

    digest: str
    attached: Mapping[str, tuple[Array, str]]
    network: Callable[[], Network]
    may_have_custom: bool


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
        "nnhal.model": text,
    }
    return metadata, tensors


def deserialize(metadata: Mapping[str, str], tensors: Mapping[str, Array]) -> Stored:
    version, text = int(metadata["nnhal.format"]), metadata["nnhal.model"]
    if not 1 <= version <= FORMAT_VERSION:
        raise UnsupportedError(
            f"the file has format version {version}, and this nnhal reads up to version "
            f"{FORMAT_VERSION}. Upgrade nnhal."
        )
    if hashlib.sha256(text.encode()).hexdigest() != metadata["nnhal.digest"]:
        raise InvalidModelError("its graph does not match its digest")
    attached = {
        name.removeprefix(_ATTACHED): (tensors[name], checksum)
        for name, checksum in metadata.items()
        if name.startswith(_ATTACHED)
    }
    return Stored(
        metadata["nnhal.digest"],
        attached,
        lambda: decode(ModelRecord.model_validate_json(text), tensors),
        version > 1 and '"custom"' in text,
    )


def contents(
    network: Network, attached: Mapping[str, tuple[Array, str]]
) -> tuple[dict[str, str], dict[str, Array]]:
    metadata, tensors = serialize(network)
    for name, (data, checksum) in attached.items():
        metadata[_ATTACHED + name], tensors[_ATTACHED + name] = checksum, data
    return metadata, tensors


def write(network: Network, path: Path, attached: Mapping[str, Array]) -> None:
    summed = {name: (data, container.checksum(data)) for name, data in attached.items()}
    metadata, tensors = contents(network, summed)
    container.write(path, metadata, tensors)


def read(source: Path | bytes) -> Stored:
    name = str(source) if isinstance(source, Path) else "the given bytes"
    if isinstance(source, Path):
        track_input(source)
    with _reading(name):
        metadata, tensors = container.read(source, check=_require_signature)
    return restore(metadata, tensors, name)


def _require_signature(head: bytes) -> None:
    if not recognizes(head):
        raise InvalidModelError("it is not a .nnhal file; nnhal.convert reads other formats")


def restore(metadata: Mapping[str, str], tensors: Mapping[str, Array], name: str) -> Stored:
    """With every check of a file. `name` is for messages."""
    with _reading(name):
        stored = deserialize(metadata, tensors)

    def validated() -> Network:
        with _reading(name):
            network = stored.network()
            network.validate()
            return network

    return replace(stored, network=validated)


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
