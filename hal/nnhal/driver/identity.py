"""Tells one build of a driver, or of nnhal, from another."""

import hashlib
import os
import sys
from collections.abc import Iterator
from functools import cache, singledispatch
from pathlib import Path

from nnhal.driver.contract import Driver
from nnhal.driver.sources import sources_of
from nnhal.graph.nodes import Operator

# How the digest of a remote driver begins if that has no library. Its `build_id` follows.
LINKED_IN = "linked in, build "


@singledispatch
def code_digest(driver: Driver) -> str:
    """SHA-256 of a C driver's library, and of the Python code behind the driver's classes."""
    modules = {cls.__module__ for cls in type(driver).__mro__}
    sources = sources_of(sorted(modules))
    digests = [_first_digest(driver.library)] if driver.library else []
    digests += (_first_digest(sources[name]) for name in sorted(sources))
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()


@cache
def operator_digest(definition: type[Operator]) -> str:
    """SHA-256 of the package that defines a custom operator, and of its kernels' files."""
    kernels = [_digest(Path(kernel.path)) for kernel in definition.kernels]
    package = package_digest(definition.__module__.partition(".")[0])
    declared = [(k.driver, k.dtypes, dict(k.layouts)) for k in definition.kernels]
    return hashlib.sha256(repr([package, kernels, declared]).encode()).hexdigest()


def package_digest(name: str) -> str:
    """SHA-256 of the files of an imported package or module, as they were when first asked."""
    module = sys.modules.get(name)
    file = getattr(module, "__file__", None)
    if file is None:
        return name
    return _first_digest(Path(file).parent if hasattr(module, "__path__") else Path(file))


@cache
def _first_digest(path: Path) -> str:
    """Code that is loaded stays as it was, whatever happens to its files."""
    return _digest(path)


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    files = [(".", str(path))] if path.is_file() else []
    for name, location in _files(path) if path.is_dir() else files:
        with open(location, "rb", buffering=0) as file:
            content = file.read()
        digest.update(f"{name} {len(content)}\n".encode() + content)
    return digest.hexdigest()


def _files(folder: str | Path, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Relative names and paths. Every cached start comes here, and pathlib is slow at this."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_dir(follow_symlinks=False):
            yield from _files(entry.path, f"{prefix}{entry.name}/")
        elif not entry.name.endswith(".pyc") and entry.is_file():
            yield prefix + entry.name, entry.path
