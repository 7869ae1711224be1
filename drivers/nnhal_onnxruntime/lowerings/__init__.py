"""How each operator is spelled in ONNX."""

from nnhal_onnxruntime.lowerings import (  # noqa: F401
    conversion,
    elementwise,
    indexing,
    layers,
    movement,
    reduction,
    windows,
)
from nnhal_onnxruntime.lowerings.registry import LOWERINGS

__all__ = ["LOWERINGS"]
