"""Named sets of operators and types that a device must support."""

from dataclasses import dataclass

from nnhal_conformance.running.results import Cell


@dataclass(frozen=True)
class Profile:
    """A device must claim and pass each cell's usual cases whose tensors are all of `types`."""

    cells: tuple[Cell, ...]
    types: frozenset[str]


def _profile(operators: dict[str, str], also: str = "") -> Profile:
    """`operators` maps types to the operators that are needed on each of them."""
    cells = tuple(
        (name, type)
        for types, names in operators.items()
        for name in names.split()
        for type in types.split()
    )
    return Profile(cells, frozenset({type for _, type in cells} | set(also.split())))


_MOVEMENT = "Reshape Transpose Broadcast Slice Concat Pad"
_LAYERS = """Conv Linear Add Mul MaxPool AveragePool ReduceMean Resize Clamp Sigmoid Softmax Reshape
    Transpose Slice Concat Pad"""

PROFILES = {
    # With these, every composite on float32 can be decomposed.
    "core": _profile(
        {
            "float32 int32 int64 bool": f"""{_MOVEMENT} Cast Select Equal Gather GatherElements
                GatherNd ScatterElements ScatterNd ReduceMax ReduceMin""",
            "float32 int32 int64": """Add Sub Mul Div Rem Maximum Minimum Neg Abs Less LessEqual
                ReduceSum ReduceProd ArgMax ArgMin Cumulative TopK""",
            "float32": """Pow Floor Round Exp Expm1 Log Log1p Sqrt Sin Cos Tanh Erf Atan2 MatMul
                Conv MaxPool AveragePool""",
            "int32 int64 bool": "BitwiseAnd BitwiseOr BitwiseXor",
            "int32 int64": "ShiftLeft ShiftRight",
        }
    ),
    "vision": _profile(
        {
            "float32": f"""{_MOVEMENT} Conv ConvTranspose Linear MatMul MaxPool AveragePool Resize
                ReduceMean BatchNorm GroupNorm Add Sub Mul Clamp Sigmoid Silu HardSigmoid HardSwish
                LeakyRelu Prelu Softmax ArgMax"""
        },
        also="int64",
    ),
    "transformer": _profile(
        {
            "float32": f"""{_MOVEMENT} Linear MatMul Attention LayerNorm RmsNorm Softmax Gelu Silu
                Tanh Sin Cos Rsqrt Add Sub Mul Div Neg ReduceMean Gather Select Cast ArgMax""",
            "int64": "Cast Add Equal Less Cumulative",
        },
        also="int32 bool",
    ),
    "language": _profile(
        {
            "float32": """BlockLinear MixedLinear CacheWrite CacheAttention RotaryEmbedding Linear
                RmsNorm LayerNorm Silu Gelu Add Mul Gather Reshape Transpose Slice Concat""",
            "float16": "CacheWrite",
            "uint8": "BlockGather",
        },
        also="int32 int64 bool",
    ),
    "quantized": _profile(
        {
            "qint8 quint8": """Conv Linear MatMul Add Sub Mul MaxPool AveragePool ReduceMean Resize
                Clamp Sigmoid Tanh HardSwish LeakyRelu Softmax Reshape Transpose Slice Concat Pad
                Quantize Dequantize""",
            "float32": "Quantize",
        },
        also="qint32",
    ),
    # For devices that compute in one type, and leave the conversions to the host.
    "float16": _profile({"float16": f"{_LAYERS} MatMul LayerNorm Gelu Silu"}),
    "int8": _profile({"qint8": _LAYERS}, also="qint32"),
}
