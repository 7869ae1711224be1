"""How each operator is spelled in OpenVINO."""

from nnhal_openvino.emitter import lowers
from nnhal_openvino.lowerings import (  # noqa: F401
    conversion,
    elementwise,
    indexing,
    integers,
    layers,
    movement,
    quantized,
    reduction,
    remainder,
    windows,
)

__all__ = ["lowers"]
