"""Runs ONNX models on nnhal. Importing this package does not import `onnx`."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnhal import Model
from nnhal.adapter import Adapter, Array, Request, SourceResults

__all__ = ["OnnxAdapter"]

_OTHER_SUFFIXES = {".h5", ".keras", ".pb", ".pt2", ".tflite"}
# ONNX has no magic number. A file begins with the field `ir_version`, which is 3 or more, followed
# by the tag of another field of ModelProto.
_NEXT_TAGS = b"\x12\x1a\x22\x28\x32\x3a\x42"


def _looks_like_onnx(head: bytes) -> bool:
    return len(head) >= 3 and head[0] == 0x08 and 3 <= head[1] < 0x80 and head[2] in _NEXT_TAGS


class OnnxAdapter(Adapter):
    """Lowers an `onnx.ModelProto`, the path of an ONNX file, or its bytes."""

    def accepts(self, source: Any) -> bool:
        if isinstance(source, bytes):
            return _looks_like_onnx(source)
        if isinstance(source, Path):
            suffix = source.suffix.lower()
            if suffix in _OTHER_SUFFIXES or not source.is_file():
                return False
            with source.open("rb") as file:
                return suffix == ".onnx" or _looks_like_onnx(file.read(3))
        return isinstance(source, getattr(sys.modules.get("onnx"), "ModelProto", ()))

    def convert(self, request: Request) -> Model:
        from nnhal_onnx.conversion import convert

        return convert(request)

    def run_source(
        self, request: Request, model: Model, inputs: Mapping[str, Array]
    ) -> SourceResults:
        from nnhal_onnx.source_runtime import run

        return run(request, model, inputs)
