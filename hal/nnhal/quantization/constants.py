"""Finds the weights behind the operators that only prepare them, such as a transposition."""

from nnhal import ops
from nnhal.errors import InvalidArgumentError
from nnhal.graph.evaluation import evaluate
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.types import Array, is_float
from nnhal.quantization.editing import captured


class Constants:
    """The values of a graph and its subgraphs that follow from constants that are not quantized."""

    def __init__(self, graph: Graph) -> None:
        self._producers: dict[Value, Node] = {}
        self._outside: dict[Value, Value] = {}
        self._contents: dict[Value, Array] = {}
        self._order: dict[Node, int] = {}
        for node in graph.walk():
            for subgraph in node.op.subgraphs.values():
                for inner, outer in captured(node, subgraph):
                    self._outside[inner] = self._outside.get(outer, outer)
            op = node.op
            opaque = node.symbols or op.binds or op.subgraphs or op.namespace
            packed = node.quantized or isinstance(op, ops.BlockGather)
            if not (opaque or packed) and all(map(self.has, node.inputs)):
                self._producers.update(dict.fromkeys(node.outputs, node))
                self._order[node] = len(self._order)

    def has(self, value: Value) -> bool:
        value = self._outside.get(value, value)
        return not value.quantization and (value.data is not None or value in self._producers)

    def content(self, value: Value) -> Array | None:
        """A view where one will do. Floats may keep the narrower type that they are stored in."""
        if not self.has(value):
            return None
        needed, pending = set(), [value]
        while pending:
            node = self._producers.get(self._outside.get(x := pending.pop(), x))
            if node and node not in needed and node.output not in self._contents:
                needed.add(node)
                pending += node.inputs
        try:
            for node in sorted(needed, key=self._order.__getitem__):
                results = _computed(node, [self._known(x) for x in node.inputs])
                self._contents.update(zip(node.outputs, results, strict=True))
        except InvalidArgumentError:
            # The node may lie on a path that no run takes.
            return None
        return self._known(value)

    def _known(self, value: Value) -> Array:
        value = self._outside.get(value, value)
        return self._contents[value] if value.data is None else value.data


def _computed(node: Node, inputs: list[Array]) -> list[Array]:
    op = node.op
    if isinstance(op, ops.Transpose | ops.Reshape | ops.Slice | ops.Broadcast):
        return [op.reference(inputs[0])]
    floats = isinstance(op, ops.Cast) and is_float(inputs[0].dtype) and is_float(op.dtype)
    if floats and node.output.dtype.itemsize > inputs[0].itemsize:
        return inputs
    pairs = zip(inputs, node.inputs, strict=True)
    return evaluate(node, [data.astype(value.dtype, copy=False) for data, value in pairs])
