"""Ed25519 keys in PEM files, and their signatures. Public keys and signatures are hexadecimal."""

import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from nnhal import files
from nnhal.errors import InvalidArgumentError, UnsupportedError

PASSWORD_VARIABLE = "NNHAL_KEY_PASSWORD"
_MOST_BYTES = 1 << 16


def _library(module: str) -> Any:
    try:
        return import_module(f"cryptography.{module}")
    except ModuleNotFoundError:
        raise UnsupportedError(
            "signatures need cryptography: pip install 'nnhal[signatures]'"
        ) from None


def _read(path: str | os.PathLike[str], kind: str, load: Callable[[bytes], Any], how: str) -> Any:
    files.track_input(path)
    try:
        with Path(path).open("rb") as file:
            key = load(file.read(_MOST_BYTES))
    except OSError as error:
        raise InvalidArgumentError(f"cannot read the key {path}: {error.strerror}") from None
    except TypeError:
        raise InvalidArgumentError(
            f"set {PASSWORD_VARIABLE} if the key {path} is encrypted, and only then"
        ) from None
    except (ValueError, _library("exceptions").UnsupportedAlgorithm):
        key = None
    if not isinstance(key, getattr(_library("hazmat.primitives.asymmetric.ed25519"), kind)):
        raise InvalidArgumentError(f"{path} is not {how}")
    return key


def public_key(path: str | os.PathLike[str]) -> str:
    load = _library("hazmat.primitives.serialization").load_pem_public_key
    how = "an Ed25519 public key in PEM; `openssl pkey -in PRIVATE -pubout` writes one"
    return str(_read(path, "Ed25519PublicKey", load, how).public_bytes_raw().hex())


class PrivateKey:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        load = _library("hazmat.primitives.serialization").load_pem_private_key
        password = os.fsencode(os.environ.get(PASSWORD_VARIABLE, "")) or None
        how = "an Ed25519 private key in PEM; `openssl genpkey -algorithm ed25519` writes one"
        how += f". Or {PASSWORD_VARIABLE} is wrong" * bool(password)
        self._key = _read(path, "Ed25519PrivateKey", lambda data: load(data, password), how)
        self.public: str = self._key.public_key().public_bytes_raw().hex()

    def sign(self, message: bytes) -> str:
        return str(self._key.sign(message).hex())


def is_valid(key: str, signature: str, message: bytes) -> bool:
    kind = _library("hazmat.primitives.asymmetric.ed25519").Ed25519PublicKey
    try:
        kind.from_public_bytes(bytes.fromhex(key)).verify(bytes.fromhex(signature), message)
    except (ValueError, _library("exceptions").InvalidSignature):
        return False
    return True
