"""How each operator is spelled in OpenVINO."""

from nnhal_openvino.emitter import lowers
from nnhal_openvino.lowerings import (  # noqa: F401
    conversion,
    elementwise,
    indexing,
    layers,
    movement,
    reduction,
    windows,
)

__all__ = ["lowers"]
