"""Weights that a model's file keeps in other files."""

import os
from pathlib import Path

from nnhal.errors import InvalidModelError
from nnhal.files.inputs import snapshot, track_input
from nnhal.graph import limits


class ExternalData:
    """Of the model at `path`, which is None for a model in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._files: dict[Path, memoryview] = {}
        self._unpacked = self._spare = 0

    def read(self, tensor: str, location: str, offset: int, length: int | None) -> memoryview:
        """Without a `length`, the rest of the file. A large file is mapped."""
        what = f"the external data '{location}' of the tensor '{tensor}'"
        path = self._locate(location, what)
        if path not in self._files:
            track_input(path)
            try:
                with path.open("rb") as file:
                    self._files[path] = snapshot(file)
            except OSError as error:
                raise InvalidModelError(f"cannot read {what}: {error.strerror}") from None
            self.unpack(0, len(self._files[path]))
        data = self._files[path]
        if bytes(data[:23]) == b"version https://git-lfs":
            raise InvalidModelError(f"{what} is a Git LFS pointer. Fetch it with `git lfs pull`.")
        end = max(len(data), offset) if length is None else offset + length
        if not 0 <= offset <= end <= len(data):
            raise InvalidModelError(
                f"{what} is truncated: it has {len(data)} bytes, and needs {end}"
            )
        # Any number of tensors may name the same bytes.
        self.unpack(end - offset, 0)
        return data[offset:end]

    def unpack(self, elements: int, stored: int) -> None:
        """Counts what takes more memory than it takes in the files."""
        self._unpacked += elements
        self._spare += stored * limits.FOLDING_PER_STORED
        limits.FOLDING.check(self._unpacked, "the model", self._spare)

    def _locate(self, location: str, what: str) -> Path:
        if self._path is None:
            raise InvalidModelError(
                f"{what} is missing, since the model came without a folder. Pass the file's path."
            )
        folder = Path(os.path.realpath(self._path.parent))
        path = Path(os.path.realpath(folder / location))
        # In a Hugging Face cache the model and its data are both links into one other folder.
        homes = (folder, Path(os.path.realpath(self._path)).parent)
        named_inside = Path(os.path.normpath(folder / location)).is_relative_to(folder)
        if not (named_inside and any(map(path.is_relative_to, homes))):
            raise InvalidModelError(f"{what} lies outside the model's folder, {folder}")
        if not os.path.isfile(path):
            raise InvalidModelError(f"{what} is missing from the model's folder, {folder}")
        return path
