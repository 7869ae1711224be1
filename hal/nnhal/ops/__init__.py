"""The operator definitions. Each is a class here, under its name: `nnhal.ops.Conv`."""

from nnhal.graph.operator import (
    FEATURE_LEVEL,
    OPERATORS,
    Composite,
    HostOperator,
    Operator,
)
from nnhal.ops.elementwise import Elementwise
from nnhal.ops.index import *  # noqa: F403
from nnhal.ops.index import __all__ as _definitions

__all__ = ["FEATURE_LEVEL", "OPERATORS", "Composite", "Elementwise", "HostOperator", "Operator"]
__all__ += _definitions
