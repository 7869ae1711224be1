"""For the authors of adapters: the hooks to implement, and what lowerings have in common."""

from nnhal.adapter import complex_numbers, spectra, trees
from nnhal.adapter.arguments import ConstantArgument
from nnhal.adapter.calling import Call, by_name
from nnhal.adapter.complex_numbers import Complex
from nnhal.adapter.contraction import einsum
from nnhal.adapter.custom import NO_MAPPING, CustomLowering, custom_lowering, model_of
from nnhal.adapter.dynamic_shapes import wished_dim, wished_sizes
from nnhal.adapter.external_data import ExternalData
from nnhal.adapter.hooks import Adapter, Request, SourceResults
from nnhal.adapter.lowerings.slicing import strided_slice
from nnhal.adapter.packing import PackingBuilder
from nnhal.adapter.padding import ceil_mode_padding, same_padding, transposed_padding
from nnhal.adapter.refusals import Refusals
from nnhal.adapter.snapshot import Snapshot
from nnhal.adapter.verification import Disturbance, difference, is_cheap, keeping_random_state
from nnhal.adapter.widening import rounding_once
from nnhal.graph import limits
from nnhal.graph.custom import custom_definitions
from nnhal.graph.dims import (
    Dim,
    Expr,
    Shape,
    bounds,
    differ,
    floor_divide,
    if_negative,
    maximum,
    minimum,
    product,
    substitute,
)
from nnhal.graph.types import BFLOAT16, HALVES, Array, DType, float_info, is_float, kind_of
from nnhal.model.generator import RANDOM_STATE
from nnhal.model.packed import PackedMatrix
from nnhal.model.sampler import Sampler
from nnhal.model.structure import Caller, Slot
from nnhal.ops.builder.emitter import Operand
from nnhal.ops.checks import broadcast_shapes, normalize_axis

__all__ = [
    "BFLOAT16",
    "HALVES",
    "NO_MAPPING",
    "RANDOM_STATE",
    "Adapter",
    "Array",
    "Call",
    "Caller",
    "Complex",
    "ConstantArgument",
    "CustomLowering",
    "DType",
    "Dim",
    "Disturbance",
    "Expr",
    "ExternalData",
    "Operand",
    "PackedMatrix",
    "PackingBuilder",
    "Refusals",
    "Request",
    "Sampler",
    "Shape",
    "Slot",
    "Snapshot",
    "SourceResults",
    "bounds",
    "broadcast_shapes",
    "by_name",
    "ceil_mode_padding",
    "complex_numbers",
    "custom_definitions",
    "custom_lowering",
    "differ",
    "difference",
    "einsum",
    "float_info",
    "floor_divide",
    "if_negative",
    "is_cheap",
    "is_float",
    "keeping_random_state",
    "kind_of",
    "limits",
    "maximum",
    "minimum",
    "model_of",
    "normalize_axis",
    "product",
    "rounding_once",
    "same_padding",
    "spectra",
    "strided_slice",
    "substitute",
    "transposed_padding",
    "trees",
    "wished_dim",
    "wished_sizes",
]
