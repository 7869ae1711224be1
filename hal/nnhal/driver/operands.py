"""Finds bad indices and divisors, for a driver whose library ignores them or crashes on them.

The driver makes such operands harmless, and checks their values here once they are known.
"""

from dataclasses import dataclass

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


def guards(graph: Graph) -> list[Guard]:
    """One for each index or integer divisor that a run could get wrong."""
    candidates = (Guard(index, node) for index, node in enumerate(graph.nodes) if _is_risky(node))
    return [guard for guard in candidates if guard.can_fail()]


def _is_risky(node: Node) -> bool:
    if isinstance(node.op, _DIVISIONS):
        return node.output.dtype.kind != "f" and node.output.type.size != 0
    return isinstance(node.op, _ALONG_AXIS + _BY_ROW)
