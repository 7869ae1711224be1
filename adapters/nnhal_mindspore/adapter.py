"""The hooks that nnhal calls."""

import re
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from nnhal import Model
from nnhal.adapter import Adapter, Array, Request, SourceResults

# MindIR has no magic number. A file begins with its version, then the name of its producer.
_START = re.compile(rb"\n.[0-9.]+\x12\tMindSpore", re.DOTALL)


class MindSporeAdapter(Adapter):
    """Converts a `mindspore.nn.Cell`, the path of a `.mindir` file, or its bytes."""

    def accepts(self, source: Any) -> bool:
        if isinstance(source, Path) and source.is_file():
            with source.open("rb") as file:
                return source.suffix.lower() == ".mindir" or self.accepts(file.read(32))
        if isinstance(source, bytes):
            return bool(_START.match(source))
        mindspore = sys.modules.get("mindspore")
        return bool(mindspore and isinstance(source, mindspore.nn.Cell))

    def convert(self, request: Request) -> Model:
        kind = "stored" if isinstance(request.source, Path | bytes) else "cells"
        model: Model = import_module(f"nnhal_mindspore.{kind}").convert(request)
        return model

    def run_source(
        self, request: Request, model: Model, inputs: Mapping[str, Array]
    ) -> SourceResults:
        from nnhal_mindspore.source_runtime import run

        return run(request, model, inputs)

    def owns(self, tensor_type: type) -> bool:
        mindspore = sys.modules.get("mindspore")
        return bool(mindspore and issubclass(tensor_type, mindspore.Tensor))

    def to_numpy(self, tensor: Any) -> Array:
        array: Array = tensor.asnumpy()
        return array

    def from_numpy(self, array: Array) -> Any:
        return sys.modules["mindspore"].Tensor(array)
