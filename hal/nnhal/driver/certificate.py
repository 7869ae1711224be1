"""The certificate that a full conformance run yields. `docs/certificates.md` describes the file."""

from __future__ import annotations

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from nnhal import files
from nnhal.driver import signing
from nnhal.errors import InvalidArgumentError, UnsupportedError

_FORMAT = "nnhal-certificate"
_VERSION = 2
_SINCE_VERSION_2 = {"driver_build", "date", "verdict", "remarks"}
_MOST_BYTES = 4 << 20


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class _Behaviour(_Record):
    fingerprint: str
    deviations: tuple[str, ...]


class _Entry(_Record):
    operator: str
    type: str
    # Of distinct cases. `relaxed` counts those of the passed ones that ran under that precision.
    passed: int
    relaxed: int
    refused: int
    failed: int
    # The element types of all tensors in the passed cases.
    tensor_types: tuple[str, ...]

    def passed_under(self, precision: str) -> int:
        return self.passed - self.relaxed * (precision == "exact")


class _Signature(_Record):
    """An Ed25519 public key and its signature, in hexadecimal."""

    key: str
    value: str


class Certificate(_Record):
    """What one build of a driver passed on one device, with an entry for each operator and type."""

    # It goes up when the suite learns to catch a kind of fault that it missed.
    SUITE_VERSION: ClassVar[str] = "2"
    # How many passed cases it takes to permit an operator on a type.
    LEAST_CASES: ClassVar[int] = 8

    device: str
    driver_version: str
    driver_digest: str
    # A C driver's `build_id`.
    driver_build: str = ""
    # In UTC, by ISO 8601. Version 1 has none.
    date: str = ""
    # A `limited` run found no fault, but meets no profile. `remarks` has the reasons.
    verdict: Literal["passed", "limited", "failed"] = "limited"
    remarks: tuple[str, ...] = ()
    options: dict[str, Any]
    precisions: dict[Literal["exact", "relaxed"], _Behaviour]
    suite_version: str
    seed: int
    counts: dict[str, int]
    # The profiles that are met, and the checks of the driver contract that failed.
    profiles: tuple[str, ...]
    breaches: tuple[str, ...]
    operators: tuple[_Entry, ...]
    signature: _Signature | None = None

    @property
    def outdated(self) -> bool:
        """Whether an earlier suite made it, which missed faults that this one finds."""
        major = re.match(r"[0-9]{1,9}", self.suite_version)
        return not major or int(major[0]) < int(self.SUITE_VERSION)

    def _content(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"signature"})

    def _signed_bytes(self) -> bytes:
        return f"{_FORMAT} {_VERSION} {_checksum(self._content())}".encode()

    def signed(self, private_key: signing.PrivateKey) -> Self:
        key, value = private_key.public, private_key.sign(self._signed_bytes())
        return self.model_copy(update={"signature": _Signature(key=key, value=value)})

    def signer(self) -> str | None:
        """The public key that has signed it, if any has. Raises if the signature is false."""
        if self.signature is None:
            return None
        if not signing.is_valid(self.signature.key, self.signature.value, self._signed_bytes()):
            raise InvalidArgumentError(
                f"the certificate of device '{self.device}' has been changed since it was signed"
            )
        return self.signature.key

    def save(self, path: str | os.PathLike[str]) -> None:
        content = self._content()
        whole = {"format": _FORMAT, "version": _VERSION, "checksum": _checksum(content)}
        whole |= {"signature": self.signature.model_dump()} if self.signature else {}
        files.write(path, json.dumps(whole | content, indent=1) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """It checks for damage. `signer` checks the signature."""
        files.track_input(path)
        try:
            with Path(path).open("rb") as file:
                data = file.read(_MOST_BYTES + 1)
            content = json.loads(data) if len(data) <= _MOST_BYTES else None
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
        if (version := content.pop("version", None)) not in (1, _VERSION):
            raise UnsupportedError(
                f"the certificate {path} has version {version!r}, and this nnhal reads versions "
                f"up to {_VERSION}. Upgrade nnhal, or certify the device again."
            )
        signature = content.pop("signature", None) if version > 1 else None
        newer = _SINCE_VERSION_2 if version > 1 else set()
        sound = content.pop("checksum", None) == _checksum(content)
        if not sound or content.keys() & {*_SINCE_VERSION_2, "signature"} != newer:
            raise InvalidArgumentError(damaged)
        try:
            found = cls.model_validate(content | {"signature": signature})
        except ValidationError:
            raise InvalidArgumentError(damaged) from None
        faulty = found.breaches or any(entry.failed for entry in found.operators)
        return found.model_copy(update={"verdict": "failed"}) if faulty else found


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
