"""Which kernels each operator launches. Composites that are not here are left to the host."""

from nnhal_opencl.lowerings import (  # noqa: F401
    attention,
    elementwise,
    indexing,
    movement,
    ordering,
    products,
    rows,
    windows,
)
from nnhal_opencl.lowerings.registry import lowers, lowers_fused

__all__ = ["lowers", "lowers_fused"]
