"""What a lowering works with."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx

import nnhal
from nnhal import InvalidModelError, UnsupportedError, Value
from nnhal.adapter import Array, Dim, Expr, PackingBuilder, limits, product

_T = TypeVar("_T")
Branch: TypeAlias = Callable[[], Sequence[Any]]


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise InvalidModelError(problem)


def fixed(size: Dim, role: str) -> int:
    """`size`, which must not be symbolic since `role` depends on it."""
    if isinstance(size, Expr):
        raise UnsupportedError(f"{role} depends on the size {size}, which only a run can tell")
    return size


def choose(attribute: str, given: Any, table: Mapping[Any, _T]) -> _T:
    """The table's entry for an attribute's value."""
    if given not in table:
        known = ", ".join(map(repr, table))
        raise UnsupportedError(f"{attribute}={given!r} is not supported, only {known}")
    return table[given]


@dataclass(frozen=True)
class Site:
    """The node that is being lowered."""

    # The opset version of the node's domain.
    version: int
    # The names of its outputs; one that is left out has an empty name.
    outputs: Sequence[str]
    # Lowers the function body of the operator's schema in its place.
    expand: Callable[[], Sequence[Any]]

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and bool(self.outputs[output])


@dataclass(frozen=True)
class Body:
    """A graph attribute. `lower(*inputs)` gives its outputs; `inline` too, unless they diverge."""

    graph: onnx.GraphProto
    lower: Callable[..., Sequence[Any]]
    inline: Callable[..., Sequence[Any]]
    # The symbols in the shapes of the tensors around it.
    outer_symbols: Callable[[], set[nnhal.Symbol]]


class Divergence(Exception):
    """A node's outputs have ranks that depend on `condition`.

    No tensor can stand for both outcomes, so what follows the node is lowered once for each.
    """

    def __init__(self, condition: Value, then: Branch, otherwise: Branch, source: str = "") -> None:
        self.condition, self.then, self.otherwise, self.source = condition, then, otherwise, source


class Builder(PackingBuilder):
    site: Site

    def __init__(self) -> None:
        super().__init__()
        # For a tensor of raw integers, the quantized tensor that it was taken from.
        self.origins: dict[Value, Value] = {}
        # For a tensor that repeats one element, that element.
        self.fillers: dict[Value, Value] = {}

    def raw(self, quantized: Value) -> Value:
        """The integers that a quantized tensor stores, which is how ONNX passes it on."""
        integers = self.reinterpret(quantized, None)
        self.origins[integers] = quantized
        return integers

    def numbers(self, value: Value) -> Array | None:
        """The content of `value`, if no run can change it."""
        known = self.known(value)
        return None if known is None or known.dtype == object else known

    def integers(self, value: Value) -> list[int] | None:
        known = self.numbers(value)
        return None if known is None else [int(item) for item in known.flat]

    def size(self, value: Value, min: int | None = 0) -> Dim:
        """The only element of `value`, as a size."""
        (size,) = self.dims(self.to(self.single(value), np.int64), min)
        return size

    def length(self, vector: Value) -> int:
        """How many elements there are in a list whose length decides a rank."""
        count = fixed(product(vector.shape), "the rank of its result")
        limits.ENTRIES.check(count, f"the list {vector.type}")
        return count

    def shaped(self, x: Value, *shape: Dim) -> Value:
        return self.as_shape(x, shape)

    def single(self, x: Value) -> Value:
        """A tensor of one element as a 0-d one."""
        return self.shaped(x)
