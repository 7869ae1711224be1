"""Runs shape inference at given sizes: to find a sample that fits, and for custom operators."""

from collections.abc import Iterable

from nnhal.errors import InvalidModelError
from nnhal.graph.dims import Sizes
from nnhal.graph.nodes import Node


class SizeCheck:
    def __init__(self, nodes: Iterable[Node]) -> None:
        # A network's layers repeat, and one of each kind is enough.
        kinds: dict[object, Node] = {}
        for node in nodes:
            if node.symbols and not node.op.subgraphs:
                kinds.setdefault((node.op, *((x.dtype, x.shape) for x in node.inputs)), node)
        self._nodes = list(kinds.values())

    def problem(self, sizes: Sizes) -> tuple[Node, str] | None:
        """The first node that `sizes` do not fit, and why."""
        for node in self._nodes:
            try:
                inputs = [value.type.real.sized(sizes) for value in node.inputs]
                inferred = node.op.sized(sizes).output_types(inputs)
                for found, value in zip(inferred, () if node.op.binds else node.outputs):  # noqa: B905
                    if found.shape != (expected := value.type.real.sized(sizes)).shape:
                        return node, f"it gives {found} where the model expects {expected}"
            except InvalidModelError as error:
                return node, str(error)
        return None
