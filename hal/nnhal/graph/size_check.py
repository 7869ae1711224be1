"""Checks actual sizes against what shape inference could not decide for symbolic ones."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from nnhal.errors import InvalidModelError
from nnhal.graph import limits
from nnhal.graph.dims import Expr, Sizes
from nnhal.graph.nodes import Node
from nnhal.graph.types import TensorType


class _Kind(NamedTuple):
    node: Node
    inputs: list[int]
    outputs: list[int]
    symbols: frozenset[str]


class SizeCheck:
    """`certain` tells the nodes that fit any sizes for which their tensors can exist."""

    def __init__(
        self, nodes: Iterable[Node], certain: Callable[[Node], bool] = lambda node: False
    ) -> None:
        self._types: dict[TensorType, int] = {}
        # A network's layers repeat, and one of each kind is enough.
        kinds: dict[object, _Kind] = {}
        for node in nodes:
            if node.symbols and not node.op.subgraphs:
                inputs = [self._index(value.type) for value in node.inputs]
                outputs = [] if node.op.binds else [self._index(v.type) for v in node.outputs]
                if (key := (node.op, *inputs)) not in kinds:
                    names = frozenset(symbol.name for symbol in node.symbols)
                    kinds[key] = _Kind(node, inputs, outputs, names)
        self._kinds = list(kinds.values())
        self._doubtful = [kind for kind in self._kinds if not certain(kind.node)]
        self._passed: Sizes = {}
        # For each set of symbolic axes, the most bytes that a tensor has along its other axes.
        self._scales: dict[tuple[Expr, ...], int] = {}
        for tensor in self._types:
            if axes := tuple(dim for dim in tensor.shape if isinstance(dim, Expr)):
                fixed = (dim or 1 for dim in tensor.shape if isinstance(dim, int))
                scale = tensor.dtype.itemsize * math.prod(fixed)
                self._scales[axes] = max(scale, self._scales.get(axes, 0))

    def _index(self, tensor: TensorType) -> int:
        plain = TensorType(tensor.real.dtype, tensor.shape)
        return self._types.setdefault(plain, len(self._types))

    def problem(self, sizes: Sizes) -> tuple[Node, str] | None:
        """The first node that `sizes` do not fit, and why."""
        kinds, passed = self._kinds, self._passed
        if self._can_exist(sizes):
            same = {name for name, size in sizes.items() if passed.get(name) == size}
            kinds = [kind for kind in self._doubtful if not kind.symbols <= same]
        problem = self._infer(kinds, sizes) if kinds else None
        if problem is None:
            self._passed = dict(sizes)
        return problem

    def _can_exist(self, sizes: Sizes) -> bool:
        for axes, size in self._scales.items():
            for axis in axes:
                size *= axis.evaluate(sizes) or 1
                if not 0 < size <= limits.TENSOR_BYTES.most:
                    return False
        return True

    def _infer(self, kinds: Iterable[_Kind], sizes: Sizes) -> tuple[Node, str] | None:
        symbolic = list(self._types)
        sized: dict[int, TensorType] = {}

        def resolve(indices: list[int]) -> list[TensorType]:
            for index in indices:
                if index not in sized:
                    sized[index] = symbolic[index].sized(sizes)
            return [sized[index] for index in indices]

        for node, inputs, outputs, _ in kinds:
            try:
                inferred = node.op.sized(sizes).output_types(resolve(inputs))
                for found, expected in zip(inferred, resolve(outputs), strict=False):
                    if found.shape != expected.shape:
                        return node, f"it gives {found} where the model expects {expected}"
            except InvalidModelError as error:
                return node, str(error)
        return None
