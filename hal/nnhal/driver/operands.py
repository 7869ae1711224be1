"""Finds bad indices and divisors, for a driver whose library ignores them or crashes on them.

The driver makes such operands harmless, and checks their values here once they are known.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from nnhal import ops
from nnhal.errors import InvalidArgumentError
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.types import Array

_DIVISIONS = (ops.Div, ops.Rem)
_ALONG_AXIS = (ops.Gather, ops.GatherElements, ops.ScatterElements)
_BY_ROW = (ops.GatherNd, ops.ScatterNd)


@dataclass(frozen=True)
class Guard:
    """Watches the second input of the graph's node number `index`."""

    index: int
    node: Node

    @property
    def operand(self) -> Value:
        return self.node.inputs[1]

    def check(self, values: Array) -> None:
        op, shape = self.node.op, self.node.inputs[0].type.static_shape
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
        if self.operand.data is None:
            return self.operand.type.size != 0
        try:
            self.check(self.operand.data)
        except InvalidArgumentError:
            return True
        return False


class Guards:
    """Watches each index or integer divisor of `graph` that a run could get wrong.

    The library must compute `outputs`: the graph's own, then the watched operands inside it.
    """

    def __init__(self, graph: Graph) -> None:
        risky = (Guard(index, node) for index, node in enumerate(graph.nodes) if _is_risky(node))
        self._guards = [guard for guard in risky if guard.can_fail()]
        known = {*graph.inputs, *graph.outputs}
        operands = dict.fromkeys(guard.operand for guard in self._guards)
        self._inner = [value for value in operands if value.data is None and value not in known]
        self.outputs = [*graph.outputs, *self._inner]
        self._values = [*graph.inputs, *self.outputs]

    @contextmanager
    def watching(
        self, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> Iterator[dict[Value, Array]]:
        """Gives an array for each input and each of `self.outputs`, and checks them afterwards."""
        inner = [np.empty(value.type.static_shape, value.dtype) for value in self._inner]
        arrays = dict(zip(self._values, [*inputs, *outputs, *inner], strict=True))
        yield arrays
        for guard in self._guards:
            operand = guard.operand
            guard.check(arrays[operand] if operand.data is None else operand.data)


def _is_risky(node: Node) -> bool:
    if isinstance(node.op, _DIVISIONS):
        return node.output.dtype.kind != "f" and node.output.type.size != 0
    return isinstance(node.op, _ALONG_AXIS + _BY_ROW)
