"""The certificate that a full conformance run yields. `docs/conformance.md` describes the file."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from nnhal import files
from nnhal.errors import InvalidArgumentError, UnsupportedError

_FORMAT = "nnhal-certificate"
_VERSION = 1


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class _Behaviour(_Record):
    fingerprint: str
    deviations: tuple[str, ...]


class _Entry(_Record):
    operator: str
    type: str
    # `relaxed` counts those of the passed cases that ran under that precision.
    passed: int
    relaxed: int
    refused: int
    failed: int
    # The element types of all tensors in the passed cases.
    tensor_types: tuple[str, ...]


class Certificate(_Record):
    """What one build of a driver passed on one device, with an entry for each operator and type."""

    device: str
    driver_version: str
    driver_digest: str
    options: dict[str, Any]
    precisions: dict[Literal["exact", "relaxed"], _Behaviour]
    suite_version: str
    seed: int
    counts: dict[str, int]
    # The profiles that are met, and the checks of the driver contract that failed.
    profiles: tuple[str, ...]
    breaches: tuple[str, ...]
    operators: tuple[_Entry, ...]

    def save(self, path: str | os.PathLike[str]) -> None:
        content = self.model_dump(mode="json")
        whole = {"format": _FORMAT, "version": _VERSION, "checksum": _checksum(content), **content}
        files.write(path, json.dumps(whole, indent=1) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        files.track_input(path)
        try:
            content = json.loads(Path(path).read_bytes())
        except OSError as error:
            raise InvalidArgumentError(
                f"cannot read the certificate {path}: {error.strerror}"
            ) from None
        except (ValueError, RecursionError):
            content = None
        damaged = (
            f"{path} is damaged or not a certificate; `nnhal conform --certificate` writes one"
        )
        if not isinstance(content, dict) or content.pop("format", None) != _FORMAT:
            raise InvalidArgumentError(damaged)
        if (version := content.pop("version", None)) != _VERSION:
            raise UnsupportedError(
                f"the certificate {path} has version {version!r}, and this nnhal reads version "
                f"{_VERSION}. Upgrade nnhal, or certify the device again."
            )
        if content.pop("checksum", None) != _checksum(content):
            raise InvalidArgumentError(damaged)
        try:
            return cls.model_validate(content)
        except ValidationError:
            raise InvalidArgumentError(damaged) from None


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
