"""Keeps float32 between the float16 and bfloat16 operators that are computed in it.

Their results are then rounded only where 16 bits must be stored, so a sum of squares does not
overflow on its way to a root. A `Cast` to 16 bits that the model itself has always rounds.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from nnhal import ops
from nnhal.graph.nodes import Graph, Node, Value, constant
from nnhal.graph.types import FLOAT32, HALVES, Array, DType, float_info


@dataclass(eq=False, slots=True)
class Rounded(Value):
    """A 16-bit result that was computed in float32.

    A constant keeps that as `wide`, and is `in_range` if rounding only cost it precision.
    """

    wide: Array | None = field(default=None, repr=False)
    in_range: bool = True


def rounded_constant(wide: Array, dtype: DType) -> Value:
    with np.errstate(all="ignore"):
        plain = constant(wide.astype(dtype))
    assert plain.data is not None
    if np.array_equal(plain.data, wide, equal_nan=True):
        return plain
    step = float(float_info(dtype).eps)
    in_range = np.allclose(plain.data.astype(FLOAT32), wide, rtol=step, atol=0, equal_nan=True)
    return Rounded(plain.type, plain.data, wide=wide, in_range=in_range)


def with_rounded_outputs(graph: Graph) -> Graph:
    """Marks the casts at the end of a 16-bit node's float32 form."""
    marks = {y: Rounded(y.type) for y in graph.outputs if y.dtype in HALVES and y.data is None}
    nodes = (replace(n, outputs=tuple(marks.get(y, y) for y in n.outputs)) for n in graph.nodes)
    return Graph(graph.inputs, tuple(nodes), tuple(marks.get(y, y) for y in graph.outputs))


def _only_copies(op: ops.Operator) -> bool:
    return op.moves_data or (isinstance(op, ops.Resize) and op.mode == "nearest")


class Widener:
    """For the nodes of one graph, in their order."""

    def __init__(self, graph: Graph) -> None:
        self._sources: dict[Value, Value] = {}
        # The 16-bit values that reach arithmetic, or a cast.
        self._computed_on: set[Value] = set()
        for node in reversed(graph.nodes):
            if not _only_copies(node.op) or not self._computed_on.isdisjoint(node.outputs):
                self._computed_on.update(x for x in node.inputs if x.dtype in HALVES)

    @property
    def used(self) -> bool:
        return bool(self._sources)

    def relays(self, node: Node, inputs: tuple[Value, ...]) -> bool:
        """Whether a node that copies 16 bits would round a result on its way to more arithmetic."""
        rounds = any(isinstance(x, Rounded) for x in inputs)
        return rounds and _only_copies(node.op) and not self._computed_on.isdisjoint(node.outputs)

    def unrounded_cast(self, node: Node, inputs: tuple[Value, ...]) -> Node | None:
        """For a placed cast of a `Rounded` value, the same cast from before that rounding."""
        if not isinstance(node.op, ops.Cast):
            return None
        if isinstance(node.output, Rounded) and inputs[0].dtype == FLOAT32:
            self._sources[node.output] = inputs[0]
        source = self._sources.get(inputs[0])
        return replace(node, inputs=(source,)) if source else None
