"""Finds bad indices and divisors, for a driver whose library ignores them or crashes on them.

The driver makes such operands harmless, and checks their values here once they are known.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from nnhal import ops
from nnhal.errors import InvalidArgumentError
from nnhal.graph.dims import Sizes, static
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.types import Array, is_float

_DIVISIONS = (ops.Div, ops.Rem)
_ALONG_AXIS = (ops.Gather, ops.GatherElements, ops.ScatterElements)
_BY_ROW = (ops.GatherNd, ops.ScatterNd)
# Their results lie within any range that holds their operands.
_BOUNDED = (
    *(ops.Maximum, ops.Minimum, ops.ReduceMax, ops.ReduceMin, ops.MaxPool, ops.Sign),
    *(ops.ArgMax, ops.ArgMin, ops.TopK, ops.Rem, ops.Mod, ops.ShiftRight),
    *(ops.BitwiseAnd, ops.BitwiseOr, ops.BitwiseXor, ops.BitwiseNot),
)


@dataclass(frozen=True)
class Guard:
    """Watches the second input of the graph's node number `index`."""

    index: int
    node: Node

    @property
    def operand(self) -> Value:
        return self.node.inputs[1]

    def check(self, values: Array, sizes: Sizes | None = None) -> None:
        op, shape = self.node.op, static(self.node.inputs[0].shape, sizes)
        try:
            if isinstance(op, _ALONG_AXIS):
                op.checked(values, shape[op.axis])
            elif isinstance(op, _BY_ROW):
                for axis in range(values.shape[-1]):
                    op.checked(values[..., axis], shape[axis])
            elif not values.all():
                raise InvalidArgumentError("integer division by zero")
        except InvalidArgumentError as error:
            error.operation = self.index
            raise

    def can_fail(self) -> bool:
        if self.operand.data is None or self.node.inputs[0].type.symbols:
            return self.operand.type.size != 0
        try:
            self.check(self.operand.data)
        except InvalidArgumentError:
            return True
        return False


class Guards:
    """Watches each index or integer divisor of `graph` that a run could get wrong.

    The library must compute `outputs`: the graph's own, then the watched operands inside it.
    With `int32`, it also rejects the 64-bit inputs that do not fit 32 bits.
    """

    def __init__(self, graph: Graph, int32: bool = False) -> None:
        readers = {x: i for i, node in reversed([*enumerate(graph.nodes)]) for x in node.inputs}
        self._wide = {x: readers[x] for x in graph.inputs if int32 and _is_wide(x) and x in readers}
        risky = (Guard(index, node) for index, node in enumerate(graph.nodes) if _is_risky(node))
        self._guards = [guard for guard in risky if guard.can_fail()]
        known = {*graph.inputs, *graph.outputs}
        operands = dict.fromkeys(guard.operand for guard in self._guards)
        self._inner = [value for value in operands if value.data is None and value not in known]
        self.outputs = [*graph.outputs, *self._inner]
        self._values = [*graph.inputs, *self.outputs]

    @contextmanager
    def watching(
        self, inputs: Sequence[Array], outputs: Sequence[Array], sizes: Sizes | None = None
    ) -> Iterator[dict[Value, Array]]:
        """Gives an array for each input and each of `self.outputs`, and checks them afterwards."""
        inner = [np.empty(static(value.shape, sizes), value.dtype) for value in self._inner]
        arrays = dict(zip(self._values, [*inputs, *outputs, *inner], strict=True))
        for value, reader in self._wide.items():
            if (number := _beyond_32_bits(arrays[value])) is not None:
                raise InvalidArgumentError(
                    f"{number} is out of range for a device that computes int64 in 32 bits; "
                    "pin the operator to another device",
                    operation=reader,
                )
        yield arrays
        for guard in self._guards:
            operand = guard.operand
            guard.check(arrays[operand] if operand.data is None else operand.data, sizes)


def _is_risky(node: Node) -> bool:
    if isinstance(node.op, _DIVISIONS):
        return not is_float(node.output.dtype) and node.output.type.size != 0
    return isinstance(node.op, _ALONG_AXIS + _BY_ROW)


def int32_refusal(node: Node, may_overflow: bool = False) -> str | None:
    """Why a device that computes int64 in 32 bits may get the node wrong, for inputs that fit.

    With `may_overflow`, only its constants count: the host asks about the rest itself.
    """
    op, start = node.op, "the device computes int64 in 32 bits"
    for x in filter(_is_wide, node.inputs):
        if x.data is not None and (number := _beyond_32_bits(x.data)) is not None:
            return f"{start}, which cannot hold {number}"
    if not any(map(_is_wide, node.outputs)):
        return None
    if isinstance(op, ops.Pad) and abs(op.value) >= 2**31:
        return f"{start}, which cannot hold {op.value:.0f}"
    bounded = op.moves_data or isinstance(op, _BOUNDED)
    if isinstance(op, ops.Cast):
        source = node.inputs[0].dtype
        bounded = source == op.dtype or np.can_cast(source, f"{op.dtype.kind}4")
    elif isinstance(op, ops.Cumulative | ops.ScatterElements | ops.ScatterNd):
        bounded = op.combine not in ("add", "mul")
    elif isinstance(op, ops.BitwiseNot):
        bounded = node.output.dtype.kind == "i"
    return None if bounded or may_overflow else f"{start}, where {op.name} could overflow"


def _is_wide(value: Value) -> bool:
    return value.dtype.kind in "iu" and value.dtype.itemsize == 8


def _beyond_32_bits(data: Array) -> int | None:
    lost = data.astype(f"{data.dtype.kind}4") != data
    return int(data[lost][0]) if lost.any() else None
