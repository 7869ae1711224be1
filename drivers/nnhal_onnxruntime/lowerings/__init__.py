"""How each operator is spelled in ONNX."""

from nnhal_onnxruntime.emitter import lowers
from nnhal_onnxruntime.lowerings import (  # noqa: F401
    conversion,
    elementwise,
    indexing,
    layers,
    movement,
    quantized,
    reduction,
    windows,
)

__all__ = ["lowers"]
