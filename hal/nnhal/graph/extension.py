"""What ties a custom operator to drivers and to frameworks: its kernels and its mappings."""

from __future__ import annotations

import collections.abc
import os
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Protocol

import numpy.typing as npt

from nnhal.graph.types import DType, as_dtype

Layout = Literal["dense", "rows", "strided"]
# In the order of the C header's nnhal_layout.
LAYOUTS: tuple[Layout, ...] = ("dense", "rows", "strided")


class _Node(Protocol):
    @property
    def inputs(self) -> Sequence[Any]: ...
    @property
    def quantized(self) -> bool: ...


@dataclass(frozen=True, eq=False)
class Kernel:
    """The file at `path` computes the operator on `driver`, for a first input of one of `dtypes`.

    `layouts` says, by an input's name, what the kernel can read: `dense`, which is the default,
    `rows` for any strides but the last, or `strided` for any. `work_items(op, inputs, outputs)`
    gives the size of a GPU's grid from the tensors' types.
    """

    driver: str
    path: str | os.PathLike[str]
    _: KW_ONLY
    dtypes: Sequence[npt.DTypeLike]
    layouts: collections.abc.Mapping[str, Layout] = field(default_factory=dict)
    work_items: Callable[..., int] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", os.path.abspath(self.path))
        object.__setattr__(self, "dtypes", dtypes_of(self.dtypes))

    def refusal(self, node: _Node) -> str | None:
        """Why the kernel cannot take the node, as far as its declaration tells."""
        if node.quantized:
            return "a custom kernel takes no quantized tensors"
        if node.inputs[0].dtype not in self.dtypes:
            return (
                f"its kernel takes {', '.join(map(str, self.dtypes))}, not {node.inputs[0].dtype}"
            )
        return None if os.path.isfile(self.path) else f"its kernel is not built: no {self.path}"


@dataclass(frozen=True)
class Mapping:
    """The operator `name` of `framework` is this one.

    Inputs are matched in order and attributes by name, unless `lower(builder, inputs, attributes)`
    is given, which adds the operator itself and returns the outputs.
    """

    framework: str
    name: str
    lower: Callable[..., Any] | None = None


def dtypes_of(given: Any) -> tuple[DType, ...]:
    return tuple(map(as_dtype, [given] if isinstance(given, str) else given))
