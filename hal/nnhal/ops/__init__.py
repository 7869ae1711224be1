"""The operator definitions. Each is a class here, under its name: `nnhal.ops.Conv`."""

from nnhal.graph.custom import custom, find
from nnhal.graph.extension import Kernel, Mapping
from nnhal.graph.nodes import Operator
from nnhal.graph.operator import FEATURE_LEVEL, OPERATORS, Composite, HostOperator
from nnhal.graph.tolerance import Tolerance
from nnhal.graph.types import Array, TensorType
from nnhal.ops.builder import GraphBuilder
from nnhal.ops.cases.draw import Draw, Operand, Sample
from nnhal.ops.cases.examples import sample_of
from nnhal.ops.cases.steering import Form, Steering
from nnhal.ops.checks import require, same_dim
from nnhal.ops.elementwise import Elementwise
from nnhal.ops.index import *  # noqa: F403
from nnhal.ops.index import __all__ as _definitions
from nnhal.ops.weights import pack_codes, unpack_codes
from nnhal.ops.work import reference_cost

__all__ = [
    "FEATURE_LEVEL",
    "OPERATORS",
    "Array",
    "Composite",
    "Draw",
    "Elementwise",
    "Form",
    "GraphBuilder",
    "HostOperator",
    "Kernel",
    "Mapping",
    "Operand",
    "Operator",
    "Sample",
    "Steering",
    "TensorType",
    "Tolerance",
    "custom",
    "find",
    "pack_codes",
    "reference_cost",
    "require",
    "same_dim",
    "sample_of",
    "unpack_codes",
]
__all__ += _definitions
