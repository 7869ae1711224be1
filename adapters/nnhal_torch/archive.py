"""`.pt2` and TorchScript files."""

import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from nnhal import InvalidModelError, UnsupportedError

_EXPORTED = ("archive_format", "serialized_exported_program.json")
_PICKLED, _SCRIPT = "data.pkl", "constants.pkl"


def recognizes(source: Path | bytes) -> bool:
    """Also claims what `torch.save` writes, so that `load` can say what is wrong with it."""
    if isinstance(source, Path) and source.suffix == ".pt2":
        return True
    return not _members(source).isdisjoint((*_EXPORTED, _PICKLED))


def load(source: Path | bytes) -> Any:
    """An `ExportedProgram`, or a TorchScript module."""
    import torch

    from nnhal_torch.internals import load_script
    from nnhal_torch.registration import register_mapped

    label = str(source) if isinstance(source, Path) else "the given data"
    members = _members(source)
    if not members:
        raise InvalidModelError(f"{label} is truncated, or is not a .pt2 file")
    if members.isdisjoint((*_EXPORTED, _SCRIPT)):
        raise InvalidModelError(
            f"{label} was not written by `torch.export.save` or `torch.jit.save`. If it is a "
            "checkpoint, load it into its module and convert the module."
        )
    register_mapped()
    try:
        with _open(source) as opened:
            # PyTorch does not verify the checksums of the weights that it reads.
            if damaged := zipfile.ZipFile(opened).testzip():
                raise InvalidModelError(f"its member {damaged} is damaged")
            opened.seek(0)
            if not members.isdisjoint(_EXPORTED):
                return torch.export.load(opened)
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                return load_script(opened)
    except Exception as error:
        if unknown := re.search(r"Unknown builtin op: (\w+)::(\w+)", str(error)):
            raise UnsupportedError(
                f"{label} needs the operator {unknown[1]}::{unknown[2]}. Import the package that "
                "defines it before converting."
            ) from error
        raise InvalidModelError(f"cannot load {label}: {error}") from error


def _open(source: Path | bytes) -> io.BufferedIOBase:
    return source.open("rb") if isinstance(source, Path) else io.BytesIO(source)


def _members(source: Path | bytes) -> set[str]:
    try:
        with _open(source) as opened:
            if opened.read(2) != b"PK":
                return set()
            return {name.rpartition("/")[2] for name in zipfile.ZipFile(opened).namelist()}
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return set()
