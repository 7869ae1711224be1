"""The hooks through which nnhal finds the adapter."""

import importlib
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from nnhal import Model
from nnhal.adapter import Adapter, Array, Request, SourceResults
from nnhal_torch import archive


class TorchAdapter(Adapter):
    """Converts a `torch.nn.Module`, an `ExportedProgram`, TorchScript, or a file of those two."""

    def accepts(self, source: Any) -> bool:
        if isinstance(source, Path | bytes):
            return archive.recognizes(source)
        torch = sys.modules.get("torch")
        kinds = torch and (torch.nn.Module, torch.export.ExportedProgram, torch.jit.ScriptFunction)
        return bool(kinds and isinstance(source, kinds))

    def convert(self, request: Request) -> Model:
        from nnhal_torch.conversion import convert

        return convert(request)

    def run_source(
        self, request: Request, model: Model, inputs: Mapping[str, Array]
    ) -> SourceResults:
        from nnhal_torch.source_runtime import run

        return run(request, model, inputs)

    def owns(self, tensor_type: type) -> bool:
        torch = sys.modules.get("torch")
        return bool(torch and issubclass(tensor_type, torch.Tensor))

    def to_numpy(self, tensor: Any) -> Array:
        array: Array = _tensors().to_numpy(tensor)
        return array

    def share(self, tensor: Any) -> Array:
        array: Array = _tensors().share(tensor)
        return array

    def from_numpy(self, array: Array) -> Any:
        return _tensors().from_numpy(array)


@cache
def _tensors() -> Any:
    """It imports PyTorch, and an `import` statement is too slow for each call."""
    return importlib.import_module("nnhal_torch.tensors")
