"""The operator definitions. Each is a class here, under its name: `nnhal.ops.Conv`."""

from nnhal.graph.operator import (
    FEATURE_LEVEL,
    OPERATORS,
    Composite,
    HostOperator,
    Operator,
)
from nnhal.graph.tolerance import Tolerance
from nnhal.ops.elementwise import Elementwise
from nnhal.ops.index import *  # noqa: F403
from nnhal.ops.index import __all__ as _definitions
from nnhal.sampling.draw import Draw, Operand, Sample

__all__ = [
    "FEATURE_LEVEL",
    "OPERATORS",
    "Composite",
    "Draw",
    "Elementwise",
    "HostOperator",
    "Operand",
    "Operator",
    "Sample",
    "Tolerance",
]
__all__ += _definitions
