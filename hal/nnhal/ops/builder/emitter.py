"""Appends type-checked nodes to a graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from nnhal.errors import InvalidModelError
from nnhal.graph import limits, nodes
from nnhal.graph.dims import Expr, Symbol
from nnhal.graph.nodes import Node, Operator, Value
from nnhal.graph.operator import OPERATORS, snake_case
from nnhal.graph.types import (
    FLOAT32,
    INT64,
    Array,
    DType,
    Quantization,
    TensorType,
    as_dtype,
    is_float,
)
from nnhal.ops.conversion import Cast
from nnhal.ops.dynamic import Sizes
from nnhal.ops.elementwise import Elementwise
from nnhal.ops.movement import Concat, Reshape

Operand: TypeAlias = "Value | float | Expr | Array | np.generic"
_Op = TypeVar("_Op", bound=Operator)


class Emitter:
    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._producers: dict[Value, Node] = {}
        self._source = ""
        self._sources: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    @contextmanager
    def source(self, source: str) -> Iterator[None]:
        """Marks the operators added in the block as coming from the layer or node `source`."""
        outer, self._source = self._source, source
        try:
            yield
        finally:
            self._source = outer

    @contextmanager
    def recording(self) -> Iterator[Sequence[Node]]:
        """Gives a list that holds, after the block, the nodes that were added in it."""
        added: list[Node] = []
        start = len(self._nodes)
        yield added
        added += self._nodes[start:]

    def constant(
        self,
        data: npt.ArrayLike,
        dtype: npt.DTypeLike | None = None,
        quantization: Quantization | None = None,
        *,
        copy: bool = True,
    ) -> Value:
        """A constant. Python floats become float32. Without `copy`, `data` must never change."""
        array = np.asarray(data)
        if dtype is None:
            plain = is_float(array.dtype) and not isinstance(data, np.ndarray | np.generic)
            dtype = FLOAT32 if plain else array.dtype
        with np.errstate(over="ignore"):
            return nodes.constant(array.astype(as_dtype(dtype), copy=copy), quantization)

    def scalar(self, number: float | Expr, dtype: npt.DTypeLike) -> Value:
        """A 0-d tensor that holds a number, which must fit `dtype`, or a symbolic size."""
        dtype = as_dtype(dtype)
        if isinstance(number, Expr):
            (sizes,) = self.apply(Sizes(values=(number,)))
            (value,) = self.apply(Reshape(shape=()), sizes)
            return value if dtype == INT64 else self.apply(Cast(dtype=dtype), value)[0]
        if not is_float(dtype):
            low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            if not (low <= number <= high and number == int(number)):
                raise InvalidModelError(f"{number} does not fit {dtype}")
        return self.constant(number, dtype)

    def new_symbol(self, min: int | None = 0, max: int | None = None) -> Symbol:
        """A symbol with a name that no other has, for a size that the data decides."""
        self._counts["_"] += 1
        return Symbol(f"_n{self._counts['_']}", min, max)

    def apply(
        self, op: Operator, *operands: Operand, quantized: TensorType | None = None
    ) -> tuple[Value, ...]:
        """Adds any operator, and gives all of its outputs.

        A Python number or a symbolic size takes the element type of the operands beside it. The
        first output takes the element type and the quantization of `quantized`, if that is given.
        """
        try:
            op.check_arity(len(operands))
            inputs = self._values(op, operands)
            op = op.canonical(*(value.type for value in inputs))
            types = list(op.output_types([value.type for value in inputs]))
            if quantized is not None:
                if types[0].dtype != FLOAT32 or not quantized.quantization:
                    raise InvalidModelError(f"its result {types[0]} cannot become {quantized}")
                types[0] = quantized.with_shape(types[0].shape)
        except InvalidModelError as error:
            where = f" ({self._source})" if self._source else ""
            raise InvalidModelError(f"{op.name}{where}: {error}") from None
        node = Node(op, inputs, tuple(map(Value, types)), self._origins(op))
        self._append(node)
        return node.outputs

    def made_by(self, value: Value | None, kind: type[_Op]) -> tuple[_Op, tuple[Value, ...]] | None:
        """The operator and the inputs whose first result is `value`, if it is of this kind."""
        node = self._producers.get(value) if value else None
        if node is None or not isinstance(node.op, kind) or node.outputs[0] is not value:
            return None
        return node.op, node.inputs

    def operands(self, value: Value | None, kind: type[Operator]) -> tuple[Value, ...]:
        """The inputs that gave `value`; none unless its operator is of this kind."""
        made = self.made_by(value, kind)
        return made[1] if made else ()

    def _append(self, node: Node) -> None:
        self._nodes.append(node)
        self._producers.update(dict.fromkeys(node.outputs, node))

    def _origins(self, op: Operator) -> tuple[str, ...]:
        limits.OPERATORS.check(len(self._sources) + 1, "the model")
        stem = snake_case(op.name)
        name = f"{stem}_{self._counts[stem]}"
        self._counts[stem] += 1
        self._sources[name] = self._source
        return (name,)

    def _call(self, name: str, *operands: Operand | None, **attributes: Any) -> tuple[Value, ...]:
        given = [operand for operand in operands if operand is not None]
        return self.apply(OPERATORS[name](**attributes), *given)

    def _values(self, op: Operator, operands: Sequence[Operand]) -> tuple[Value, ...]:
        given = [
            self.constant(x) if isinstance(x, np.ndarray | np.generic) else x for x in operands
        ]
        for operand in given:
            if not isinstance(operand, Value | int | float | Expr):
                raise InvalidModelError(f"an input cannot be a {type(operand).__name__}")
        peers = given[1:] if op.name == "Select" else given
        typed = [x.type.real.dtype for x in peers if isinstance(x, Value)]
        shared = typed[0] if typed else _natural_dtype(peers)

        def value(position: int, operand: Any) -> Value:
            if isinstance(operand, Value):
                return operand
            alone = op.name == "Select" and position == 0
            if not isinstance(op, Elementwise | Concat):
                alone = not isinstance(operand, float)
            return self.scalar(operand, _natural_dtype([operand]) if alone else shared)

        return tuple(value(position, operand) for position, operand in enumerate(given))


def _natural_dtype(numbers: Sequence[object]) -> DType:
    if any(isinstance(number, float) for number in numbers):
        return FLOAT32
    return np.dtype(bool) if all(isinstance(number, bool) for number in numbers) else INT64
