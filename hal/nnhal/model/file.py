"""The `.nnhal` file. `docs/format.md` specifies it."""

import hashlib
import mmap
from pathlib import Path

from nnhal.errors import InvalidArgumentError, InvalidModelError, UnsupportedError
from nnhal.model import container
from nnhal.model.decoding import decode
from nnhal.model.encoding import encode
from nnhal.model.program import Program
from nnhal.model.schema import ModelRecord

FORMAT_VERSION = 1
_SIGNATURE = b'{"__metadata__":{"nnhal.format":'


def recognizes(head: bytes) -> bool:
    """Whether a file that starts with `head` is a `.nnhal` file."""
    return head[8:].startswith(_SIGNATURE)


def write(program: Program, path: Path) -> None:
    record, tensors = encode(program)
    text = record.model_dump_json(exclude_defaults=True)
    metadata = {
        "nnhal.format": str(FORMAT_VERSION),
        "nnhal.digest": hashlib.sha256(text.encode()).hexdigest(),
        "nnhal.model": text,
    }
    try:
        container.write(path, metadata, tensors)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not a file's name"
        raise InvalidArgumentError(f"cannot write {path}: {reason}") from None


def read(source: Path | bytes) -> Program:
    name = source if isinstance(source, Path) else "the given bytes"
    try:
        return _parse(_map(source) if isinstance(source, Path) else source)
    except OSError as error:
        raise InvalidModelError(f"cannot read {name}: {error.strerror}") from None
    except InvalidModelError as error:
        raise InvalidModelError(f"cannot load {name}: {error}") from None
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InvalidModelError(f"cannot load {name}: it is damaged ({cause})") from None


def _map(path: Path) -> bytes | mmap.mmap:
    with path.open("rb") as file:
        if not path.stat().st_size:
            return b""
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _parse(content: bytes | mmap.mmap) -> Program:
    if not recognizes(content[:64]):
        raise InvalidModelError("it is not a .nnhal file; nnhal.convert reads other formats")
    metadata, tensors = container.read(content)
    version, text = int(metadata["nnhal.format"]), metadata["nnhal.model"]
    if version != FORMAT_VERSION:
        raise UnsupportedError(
            f"the file has format version {version}, and this nnhal reads version "
            f"{FORMAT_VERSION}. Upgrade nnhal."
        )
    if hashlib.sha256(text.encode()).hexdigest() != metadata["nnhal.digest"]:
        raise InvalidModelError("its graph does not match its digest")
    return decode(ModelRecord.model_validate_json(text), tensors)
