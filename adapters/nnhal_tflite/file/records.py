"""What a `.tflite` file holds. Every index in these records is in range."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nnhal.adapter import Array


@dataclass(frozen=True)
class Blocks:
    """Quantization in runs of `size` along the last axis; the parameters are other tensors."""

    scales: int
    zero_points: int
    size: int


@dataclass(frozen=True)
class Level:
    """One level of a sparse tensor: all `size` indices, or compressed rows if `size` is None."""

    size: int | None
    segments: Array
    indices: Array


@dataclass(frozen=True)
class Sparsity:
    traversal_order: tuple[int, ...]
    block_map: tuple[int, ...]
    levels: tuple[Level, ...]


@dataclass(frozen=True, eq=False)
class Tensor:
    index: int
    name: str
    type: str
    shape: tuple[int, ...]
    # `shape`, with -1 for the sizes that may change.
    signature: tuple[int, ...]
    buffer: int
    data: Array
    is_variable: bool
    scales: Array
    zero_points: Array
    quantized_dimension: int
    blocks: Blocks | None
    sparsity: Sparsity | None
    # Why the tensor cannot be used, if it has a feature that is not supported.
    obstacle: str | None


@dataclass(frozen=True)
class Options:
    """An operator's table of options. `unknown` counts the stored fields that `fields` lacks."""

    table: str | None
    fields: Mapping[str, Any]
    unknown: int


@dataclass(frozen=True)
class Operator:
    name: str
    is_custom: bool
    # An input that is left out is -1.
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    options: Options
    custom_options: bytes

    @property
    def subgraphs(self) -> list[int]:
        fields = self.options.fields
        return [index for name, index in fields.items() if name.endswith("subgraph_index")]


@dataclass(frozen=True)
class Subgraph:
    tensors: tuple[Tensor, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operators: tuple[Operator, ...]

    @cached_property
    def producers(self) -> dict[int, Operator]:
        return {index: operator for operator in self.operators for index in operator.outputs}


@dataclass(frozen=True)
class Signature:
    subgraph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


@dataclass(frozen=True)
class File:
    subgraphs: tuple[Subgraph, ...]
    signatures: Mapping[str, Signature]

    def reachable(self, *roots: int) -> list[int]:
        """These subgraphs, and all that they call."""
        found = list(dict.fromkeys(roots))
        seen = set(found)
        for index in found:
            for operator in self.subgraphs[index].operators:
                found += [called for called in operator.subgraphs if called not in seen]
                seen.update(operator.subgraphs)
        return found
