"""The hooks through which nnhal finds the adapter."""

import sys
from pathlib import Path
from typing import Any

from nnhal import Model
from nnhal.adapter import Adapter, Array, Request
from nnhal_torch import archive


class TorchAdapter(Adapter):
    """Converts a `torch.nn.Module`, an `ExportedProgram` or a `.pt2` file."""

    def accepts(self, source: Any) -> bool:
        if isinstance(source, Path | bytes):
            return archive.recognizes(source)
        torch = sys.modules.get("torch")
        return bool(torch and isinstance(source, torch.nn.Module | torch.export.ExportedProgram))

    def convert(self, request: Request) -> Model:
        from nnhal_torch.conversion import convert

        return convert(request)

    def owns(self, tensor_type: type) -> bool:
        torch = sys.modules.get("torch")
        return bool(torch and issubclass(tensor_type, torch.Tensor))

    def to_numpy(self, tensor: Any) -> Array:
        from nnhal_torch.tensors import to_numpy

        return to_numpy(tensor)

    def from_numpy(self, array: Array) -> Any:
        return sys.modules["torch"].from_numpy(array)
