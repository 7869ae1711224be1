"""Random graphs, whose nodes come from the operators' own cases."""

from contextlib import suppress
from functools import cache

import numpy as np

import nnhal
from nnhal import ops
from nnhal.driver import Array, Node, element_type, is_float
from nnhal.ops import Draw, Operand
from nnhal_conformance.cases.case import Case
from nnhal_conformance.cases.net import Net
from nnhal_conformance.verification.bounds import assess, is_exact

# What drivers fuse, or compute in place, comes up most often.
_FAVOURED: tuple[type[ops.Operator], ...] = (
    *[ops.Add, ops.Conv, ops.Clamp] * 4,
    *[ops.Mul, ops.Linear, ops.Reshape, ops.Transpose] * 2,
    *(ops.Sub, ops.MatMul, ops.Concat, ops.Slice, ops.Pad, ops.MaxPool, ops.AveragePool),
    *(ops.Sigmoid, ops.Silu, ops.Gelu, ops.HardSwish, ops.LeakyRelu, ops.Tanh, ops.Div),
    *(ops.Softmax, ops.LayerNorm, ops.BatchNorm, ops.ReduceMean, ops.ReduceSum, ops.Broadcast),
)
_MOST_ELEMENTS = 12_000


def driver_operators() -> list[type[ops.Operator]]:
    """The definitions that can reach a driver."""
    return [op for op in ops.OPERATORS.values() if not issubclass(op, ops.HostOperator)]


@cache
def _pools(name: str, _: int) -> tuple[list[type[ops.Operator]], ...]:
    groups = (_FAVOURED, driver_operators())
    return tuple([op for op in group if name in op.case_types()] for group in groups)


class Chain(Net):
    """A net of operators' own cases, whose results stay small and can be judged."""

    def __init__(self, draw: Draw) -> None:
        super().__init__(draw)
        self._inexact: set[Operand] = set()

    def extend(self, sample: ops.Sample, nan: bool = False) -> list[Operand]:
        """The sample's results, or none if it does not suit. With `nan`, some may be NaN."""
        rounded = not self._inexact.isdisjoint(sample.operands)
        if self.draw.given not in sample.operands or (rounded and not sample.op.continuous):
            return []
        node = self.node(sample)
        results = self.results(node)
        if element_type(node) != self.draw.type or not all(_tame(y, nan) for y in results):
            return []
        made = self.add(node, results)
        if rounded or _rounds(self, node):
            self._inexact.update(made)
        return made


def random_graph(draw: Draw) -> Case:
    net = Chain(draw)
    favoured, every = _pools(draw.type, len(ops.OPERATORS))
    start = draw.image("tame", 33) if draw.chance(0.6) else draw.tensor(draw.shape(1))
    start.constant = False
    draw.earlier = [start]
    also = []
    count = 70 if draw.chance(0.015) else draw.pick(2, 3, 4, 5, 6, 8, 12, 20)
    for _ in range(4 * count):
        # Mostly a chain, with branches from anywhere in it.
        back = draw.integer(1, len(draw.earlier)) if draw.chance(0.25) else 1
        draw.given = draw.earlier[-back]
        definition = draw.pick(*(every if draw.chance(0.25) else favoured))
        with suppress(nnhal.InvalidModelError, nnhal.InvalidArgumentError):
            if not (made := net.extend(definition.cases(draw))):
                continue
            draw.earlier += [x for x in made if x.data.dtype == start.data.dtype]
            also += made * draw.chance(0.12)
        if len(net.nodes) == count:
            break
    if len(net.nodes) < 2:
        raise nnhal.InvalidModelError("no graph came of it")
    return net.case(*also)


def _tame(result: Array, nan: bool) -> bool:
    result = result[result == result] if nan else result
    small = not is_float(result.dtype) or bool((np.abs(result) < 200).all())
    return small and 0 < result.size <= _MOST_ELEMENTS


def _rounds(net: Net, node: Node) -> bool:
    if node.output.quantization:
        return True
    return is_float(node.output.dtype) and not is_exact(assess(node, net.arrays(node))[1])
