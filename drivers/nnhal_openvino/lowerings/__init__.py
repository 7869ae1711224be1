"""How each operator is spelled in OpenVINO."""

from nnhal_openvino.lowerings import (  # noqa: F401
    conversion,
    elementwise,
    indexing,
    layers,
    movement,
    reduction,
    windows,
)
from nnhal_openvino.lowerings.registry import LOWERINGS

__all__ = ["LOWERINGS"]
