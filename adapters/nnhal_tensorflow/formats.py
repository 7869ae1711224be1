"""Tells TensorFlow's kinds of file apart, without TensorFlow."""

import re
from pathlib import Path
from typing import Any

from nnhal import InvalidModelError

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")

_ZIP = b"PK\x03\x04"
_DESCRIPTIONS = {
    "a Keras HDF5 file": rb"\x89HDF\r\n\x1a\n",
    "a Keras archive": _ZIP + rb".{26}(metadata\.json|config\.json|model\.weights)",
    "a zip archive": _ZIP,
    "a TFLite model": rb".{4}TFL3",
    # A first node that opens with its name, followed by its operator's.
    "a TensorFlow graph": rb"\n[\x80-\xff]*[\x00-\x7f]\n[\x80-\xff]?[\x00-\x7f][ -~]+\x12.[A-Z]",
    "an ONNX model or a saved_model.pb": rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]",
}
_READERS = {
    "a Keras HDF5 file": "hdf5",
    "a Keras archive": "keras_archive",
    "a TensorFlow graph": "frozen",
}
# What a file with each suffix may be. Keras 2 wrote HDF5 under the suffix `.keras` too.
_SUFFIXES: dict[str, list[str | None]] = {
    ".h5": ["a Keras HDF5 file"],
    ".hdf5": ["a Keras HDF5 file"],
    ".keras": ["a Keras archive", "a Keras HDF5 file", "a zip archive"],
    ".pb": ["a TensorFlow graph", None],
    ".pbtxt": ["a TensorFlow graph", None],
}
_FOREIGN_SUFFIXES = (".onnx", ".pt2", ".tflite")


def label(source: Path | bytes) -> str:
    return str(source) if isinstance(source, Path) else "the given data"


def is_graph_def(source: Any) -> bool:
    return type(source).__name__ == "GraphDef"


def _describe(source: Path | bytes) -> str | None:
    if isinstance(source, Path):
        with source.open("rb") as opened:
            source = opened.read(1024)
    head = source[:1024]
    return next(
        (kind for kind, start in _DESCRIPTIONS.items() if re.match(start, head, re.S)), None
    )


def claims(source: Path | bytes) -> bool:
    if isinstance(source, Path):
        if source.is_dir():
            return any(
                (source / name).exists() for name in (*SAVED_MODEL_FILES, "model.weights.h5")
            )
        if source.suffix.lower() in (*_SUFFIXES, *_FOREIGN_SUFFIXES):
            return source.suffix.lower() in _SUFFIXES
    return _describe(source) in _READERS


def parts(source: Path) -> list[Path]:
    """The files of a model that is a folder."""
    folder = source.parent if source.name in SAVED_MODEL_FILES else source
    names = (*SAVED_MODEL_FILES, "config.json", "metadata.json", "model.weights.h5")
    return [*(folder / name for name in names), *folder.glob("variables/*")]


def reader_of(source: Any) -> str:
    """The module in `sources` that converts `source`."""
    if not isinstance(source, Path | bytes):
        return "frozen" if is_graph_def(source) else "live"
    if isinstance(source, Path) and source.is_dir():
        saved = any((source / name).exists() for name in SAVED_MODEL_FILES)
        return "saved_model" if saved else "keras_archive"
    if isinstance(source, Path) and source.name in SAVED_MODEL_FILES:
        return "saved_model"
    found = _describe(source)
    allowed = _SUFFIXES.get(source.suffix.lower(), [found]) if isinstance(source, Path) else [found]
    if found not in allowed:
        actual = f"it looks like {found}" if found else "it is damaged, or of another kind"
        raise InvalidModelError(f"{label(source)} is named like {allowed[0]}, but {actual}")
    return _READERS.get(found or "") or _READERS[allowed[0] or ""]
