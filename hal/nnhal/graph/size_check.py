"""Checks actual sizes against what shape inference could not decide for symbolic ones."""

from collections.abc import Iterable

from nnhal.errors import InvalidModelError
from nnhal.graph.dims import Sizes
from nnhal.graph.nodes import Node
from nnhal.graph.types import TensorType


class SizeCheck:
    def __init__(self, nodes: Iterable[Node]) -> None:
        self._types: dict[TensorType, int] = {}
        # A network's layers repeat, and one of each kind is enough.
        self._kinds: dict[object, tuple[Node, list[int], list[int]]] = {}
        for node in nodes:
            if node.symbols and not node.op.subgraphs:
                inputs = [self._index(value.type) for value in node.inputs]
                outputs = [] if node.op.binds else [self._index(v.type) for v in node.outputs]
                self._kinds.setdefault((node.op, *inputs), (node, inputs, outputs))

    def _index(self, tensor: TensorType) -> int:
        plain = TensorType(tensor.real.dtype, tensor.shape)
        return self._types.setdefault(plain, len(self._types))

    def problem(self, sizes: Sizes) -> tuple[Node, str] | None:
        """The first node that `sizes` do not fit, and why."""
        symbolic = list(self._types)
        sized: dict[int, TensorType] = {}

        def resolve(indices: list[int]) -> list[TensorType]:
            for index in indices:
                if index not in sized:
                    sized[index] = symbolic[index].sized(sizes)
            return [sized[index] for index in indices]

        for node, inputs, outputs in self._kinds.values():
            try:
                inferred = node.op.sized(sizes).output_types(resolve(inputs))
                for found, expected in zip(inferred, resolve(outputs), strict=False):
                    if found.shape != expected.shape:
                        return node, f"it gives {found} where the model expects {expected}"
            except InvalidModelError as error:
                return node, str(error)
        return None
