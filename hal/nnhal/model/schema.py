"""The JSON that describes a model inside its file."""

from __future__ import annotations

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, JsonValue, NonNegativeInt

_Int64 = Annotated[int, Field(ge=-(2**63), lt=2**63)]


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class SymbolRecord(_Record):
    min: _Int64 | None
    max: _Int64 | None
    example: _Int64 | None


class QuantizationRecord(_Record):
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None


class TypeRecord(_Record):
    dtype: str
    # Each size is a number, a symbol's name, or a list of a function's name and its arguments.
    shape: list[JsonValue]
    quantization: QuantizationRecord | None = None


class ValueRecord(_Record):
    type: TypeRecord
    # A constant's tensor in the container.
    tensor: str | None = None


class CustomRecord(_Record):
    version: int = Field(ge=1, lt=2**31)
    # Only for messages: nothing is ever looked up by it.
    package: str = Field(pattern=r"^[A-Za-z0-9._-]{0,200}$")
    # Each attribute's kind, with `[]` after it for a list.
    kinds: dict[str, str]
    decomposition: GraphRecord | None = None


class NodeRecord(_Record):
    name: str
    source: str
    op: str
    attributes: dict[str, JsonValue]
    inputs: list[NonNegativeInt]
    outputs: list[NonNegativeInt]
    custom: CustomRecord | None = None


class GraphRecord(_Record):
    inputs: list[NonNegativeInt]
    nodes: list[NodeRecord]
    outputs: list[NonNegativeInt]


class StandaloneRecord(_Record):
    """A graph with all that it refers to, but for the data of its constants."""

    symbols: dict[str, SymbolRecord]
    values: list[ValueRecord]
    graph: GraphRecord


class ModelRecord(StandaloneRecord):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    states: dict[str, NonNegativeInt]
    structure: JsonValue
    # XXH3, 64 bits, of each tensor.
    checksums: dict[str, str]
    # For a tensor that is stored transposed: the axis of the constant that each of its own is.
    orders: dict[str, tuple[NonNegativeInt, ...]] = {}
