"""Converts float32 nodes to float16, for a device that has nothing wider."""

from dataclasses import replace

import numpy as np

from nnhal import ops
from nnhal.errors import InvalidModelError
from nnhal.graph.nodes import Node, Value, constant
from nnhal.graph.types import FLOAT16, FLOAT32
from nnhal.graph.validation import check_node


class Narrower:
    """For the nodes of one graph, in their order. Each float32 value has one float16 twin."""

    def __init__(self) -> None:
        self._twins: dict[Value, Value] = {}
        # The values whose twins the graph computes already.
        self._computed: set[Value] = set()

    @property
    def used(self) -> bool:
        return bool(self._computed)

    def probe(self, node: Node) -> Node | None:
        """The node in float16, or None if it has no float32 or cannot do without.

        Its constants must not be `out_of_range`.
        """
        values = node.inputs + node.outputs
        if node.quantized or all(value.dtype != FLOAT32 for value in values):
            return None
        try:
            inputs, outputs = (tuple(map(self._twin, vs)) for vs in (node.inputs, node.outputs))
            check_node(narrow := replace(node, inputs=inputs, outputs=outputs))
        except InvalidModelError:
            return None
        return narrow

    def casts(self, node: Node) -> tuple[list[Node], list[Node]]:
        """What must run before and after the probe that takes the node's place.

        A later probe reads this one's results as they are, so the casts back may go unused.
        """
        before = [
            _cast(value, self._twins[value])
            for value in dict.fromkeys(node.inputs)
            if value.dtype == FLOAT32 and value.data is None and value not in self._computed
        ]
        after = [_cast(self._twins[y], y) for y in node.outputs if y in self._twins]
        self._computed.update(node.inputs + node.outputs)
        return before, after

    def _twin(self, value: Value) -> Value:
        if value.dtype != FLOAT32:
            return value
        if value not in self._twins and value.data is None:
            self._twins[value] = Value(replace(value.type, dtype=FLOAT16))
        elif value not in self._twins and value.data is not None:
            self._twins[value] = constant(value.data.astype(FLOAT16))
        return self._twins[value]


def out_of_range(node: Node) -> bool:
    """Whether a float32 constant of the node lies beyond float16's range, or wholly below it."""
    # A bias that vanishes does no harm, and folded batch norms leave many such.
    biased = isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.Linear)
    limits = np.finfo(FLOAT16)
    for index, value in enumerate(node.inputs):
        if value.dtype == FLOAT32 and value.data is not None:
            size = np.abs(value.data).max(initial=0, where=np.isfinite(value.data))
            if size > limits.max or (0 < size < limits.tiny and not (biased and index == 2)):
                return True
    return False


def _cast(source: Value, target: Value) -> Node:
    """It stands for no operator of the model."""
    return Node(ops.Cast(dtype=target.dtype), (source,), (target,))
