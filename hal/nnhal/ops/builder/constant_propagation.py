"""Constant propagation: the content of tensors that follow from constants and shapes."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from nnhal.errors import InvalidArgumentError, UnsupportedError
from nnhal.graph import limits
from nnhal.graph.attributes import as_dim
from nnhal.graph.dims import Dim, Expr, Shape, Symbol
from nnhal.graph.evaluation import evaluate
from nnhal.graph.nodes import Node, Operator, Value
from nnhal.graph.types import INT64, Array, TensorType
from nnhal.ops.builder.emitter import Operand
from nnhal.ops.builder.folding_budget import FoldingBudget
from nnhal.ops.builder.methods import OperatorMethods
from nnhal.ops.dynamic import ReadSizes, Sizes
from nnhal.ops.movement import Concat, Reshape

# Symbolic arithmetic runs element by element in Python, and only shapes need it.
_MOST_SYMBOLIC_ELEMENTS = 256
# Each slice of a symbolic size doubles its expression. Past these, a new symbol stands for it.
_MOST_CHARACTERS, _MOST_LEVELS = 2048, 12


class ConstantPropagation(OperatorMethods):
    def __init__(self) -> None:
        super().__init__()
        self._independent: set[Value] = set()
        self._known: dict[Value, Array | None] = {}
        self._budget = FoldingBudget()
        self._short_sizes: ChainMap[Dim, Symbol] = ChainMap()

    def apply(
        self, op: Operator, *operands: Operand, quantized: TensorType | None = None
    ) -> tuple[Value, ...]:
        return tuple(map(self._with_short_sizes, super().apply(op, *operands, quantized=quantized)))

    def _with_short_sizes(self, x: Value) -> Value:
        per_axis = x.quantization and x.quantization.axis is not None
        if per_axis or not any(map(_is_unwieldy, x.shape)):
            return x
        for size in filter(_is_unwieldy, x.shape):
            if size not in self._short_sizes:
                self._short_sizes[size] = symbol = self.new_symbol()
                self.apply(ReadSizes(sizes=(symbol,)), self.sizes(values=(size,)))
        short = Reshape(shape=tuple(self._short_sizes.get(size, size) for size in x.shape))
        return self.apply(short, x, quantized=x.type if x.quantization else None)[0]

    def _append(self, node: Node) -> None:
        super()._append(node)
        given = all(map(self.is_independent, node.inputs))
        if given and not (node.op.binds or node.op.subgraphs):
            self._independent.update(node.outputs)

    def is_independent(self, value: Value) -> bool:
        """Whether `value` follows from constants and sizes, and from no input's content."""
        return value.data is not None or value in self._independent

    def known(self, value: Value) -> Array | None:
        """The content of `value`, if it follows from constants and shapes alone.

        An array that holds symbolic sizes has the dtype `object`.
        """
        if value not in self._independent:
            return value.data
        pending = [value]
        while pending:
            if pending[-1] in self._known:
                pending.pop()
                continue
            node = self._producers[pending[-1]]
            missing = [x for x in node.inputs if x.data is None and x not in self._known]
            if missing:
                pending += missing
                continue
            self._budget.credit(node.inputs)
            self._budget.spend(node)
            results = _fold(node, [self._known.get(x, x.data) for x in node.inputs])
            self._known.update(zip_longest(node.outputs, results or ()))
        return self._known[value]

    def dims(self, value: Value, min: int | None = None) -> Shape:
        """The elements of an integer tensor, as sizes.

        One that only a run can tell becomes a new symbol, and a run fails if it is below `min`.
        """
        count = value.type.size
        if not isinstance(count, Expr):
            limits.ENTRIES.check(count, f"the list {value.type}")
        known = self.known(value)
        if known is not None:
            return tuple(as_dim(item) for item in known.flat)
        node = self._producers.get(value)
        if node and (isinstance(node.op, Reshape) or _joins_in_order(node)):
            return tuple(dim for part in node.inputs for dim in self.dims(part, min))
        if isinstance(count, Expr):
            raise UnsupportedError(f"a list of sizes must have a fixed length, but is {value.type}")
        symbols = tuple(self.new_symbol(min) for _ in range(count))
        self.apply(ReadSizes(sizes=symbols), value)
        return symbols

    def shape_tensor(self, sizes: Sequence[Dim]) -> Value:
        """An int64 vector of sizes."""
        numbers = [size for size in sizes if not isinstance(size, Expr)]
        if len(numbers) == len(sizes):
            return self.constant(np.array(numbers, INT64))
        return self.sizes(values=sizes)


def _is_unwieldy(size: object) -> bool:
    if isinstance(size, Symbol) or not isinstance(size, Expr):
        return False
    return len(size.key) > _MOST_CHARACTERS or size.depth > _MOST_LEVELS


def _joins_in_order(node: Node) -> bool:
    return isinstance(node.op, Concat) and node.op.axis == 0


def _fold(node: Node, found: Sequence[Array | None]) -> Sequence[Array] | None:
    inputs = [array for array in found if array is not None]
    if isinstance(node.op, Sizes):
        return [_settled(np.array(node.op.values, object), node.output)]
    if len(inputs) < len(found) or node.symbols:
        return None
    try:
        if all(array.dtype != object for array in inputs):
            return evaluate(node, inputs)
        size = node.output.type.size
        if isinstance(size, Expr) or size > _MOST_SYMBOLIC_ELEMENTS:
            return None
        result = node.op.on_sizes(*(array.astype(object) for array in inputs))
    except InvalidArgumentError:
        return None
    if result is None or any(_is_unwieldy(item) or _overflows(item) for item in result.flat):
        return None
    return [_settled(result, node.output)]


def _overflows(item: Dim) -> bool:
    return not isinstance(item, Expr) and not -(2**63) <= item < 2**63


def _settled(array: Array, value: Value) -> Array:
    if any(isinstance(item, Expr) for item in array.flat):
        return array
    return array.astype(INT64).astype(value.dtype)
