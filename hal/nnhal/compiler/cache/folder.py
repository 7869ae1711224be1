"""A folder of cache entries that many processes may share. It never raises for its own faults."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from nnhal.errors import Error, InvalidModelError
from nnhal.files.writer import PARTIAL
from nnhal.graph.types import Array
from nnhal.model import container
from nnhal.model.file import Attachment, Compiled, attach, compiled_in

_Found = TypeVar("_Found")
Key = Mapping[str, object]

_SUFFIX = ".nnhal-cache"
_DEFAULT_BYTES = 4 << 30
# An unfinished file that is older than this belongs to a process that died.
_ABANDONED_SECONDS = 3600


class Stale(Exception):
    """An entry is sound, but for what is no longer so."""


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


class Folder:
    """An entry has a `kind`, a `subject` such as a model's digest, and a key of named parts.

    It holds a list of attachments. `notes` is told why an entry was missed or could not be written.
    """

    def __init__(self, path: Path, notes: list[str]) -> None:
        self._path = path.expanduser().absolute()
        self._notes = notes

    def _file(self, kind: str, subject: str, key: Key | None) -> Path:
        variant = "*" if key is None else fingerprint(key)[:32]
        return self._path / f"{kind}-{subject[:32]}-{variant}{_SUFFIX}"

    def note(self, text: str) -> None:
        self._notes += [text] * (text not in self._notes)

    def get(
        self, kind: str, subject: str, key: Key, parse: Callable[[Sequence[Attachment]], _Found]
    ) -> _Found | None:
        """`parse` gets the entry's attachments, and checks them."""
        file = self._file(kind, subject, key)
        try:
            metadata, tensors = container.read(file, in_place_with="key")
            if metadata["key"] != _parts(subject, key):
                raise InvalidModelError("it holds another key")
            found = parse(compiled_in(metadata, tensors).programs[0])
        except FileNotFoundError:
            self.note(f"{kind} cache: {self._difference(kind, subject, key)}")
        except Stale as reason:
            self.note(f"{kind} cache: {reason}")
        except OSError as error:
            self.note(f"{kind} cache: cannot read {self._path}: {error.strerror}")
        except (Error, *container.DAMAGE):
            self.note(f"{kind} cache: the entry {file.name} was damaged")
        else:
            with suppress(OSError):
                os.utime(file)
            return found
        return None

    def put(self, kind: str, subject: str, key: Key, attachments: Sequence[Attachment]) -> None:
        metadata, tensors = {"key": _parts(subject, key)}, dict[str, Array]()
        attach(metadata, tensors, Compiled("", [attachments]))
        limit = os.environ.get("NNHAL_CACHE_BYTES", "")
        room = int(limit) if limit.isdecimal() else _DEFAULT_BYTES
        size = sum(array.nbytes for array in tensors.values())
        if size > room:
            self.note(f"{kind} cache: the entry is larger than NNHAL_CACHE_BYTES allows")
            return
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            self._evict(room - size)
            container.write(self._file(kind, subject, key), metadata, tensors, durable=False)
            # Its header counts too.
            self._evict(room)
        except OSError as error:
            self.note(f"{kind} cache: cannot write to {self._path}: {error.strerror}")
        except Error as error:
            self.note(f"{kind} cache: {error}")

    def _difference(self, kind: str, subject: str, key: Key) -> str:
        wanted, closest = json.loads(_parts(subject, key)), None
        for file in self._path.glob(self._file(kind, subject, None).name):
            with suppress(OSError, Error, *container.DAMAGE):
                other = json.loads(container.read(file)[0]["key"])
                differing = [name for name in wanted if other[name] != wanted[name]]
                closest = min(differing, closest or differing, key=len)
        if closest:
            return f"the closest entry differs in its {' and '.join(closest)}"
        return "no entry for this graph and these weights"

    def _evict(self, room: int) -> None:
        """Removes the least recently used entries."""
        entries, abandoned = [], time.time() - _ABANDONED_SECONDS
        for file in self._path.iterdir():
            with suppress(OSError):
                status = file.stat()
                if file.suffix == _SUFFIX:
                    entries.append((status.st_mtime, status.st_size, file))
                elif file.suffix == PARTIAL and status.st_mtime < abandoned:
                    file.unlink()
        for _, size, file in sorted(entries, reverse=True):
            room -= size
            if room < 0:
                with suppress(OSError):
                    file.unlink()


def _parts(subject: str, key: Key) -> str:
    return json.dumps(
        {"subject": subject} | {name: fingerprint(part) for name, part in key.items()}
    )
