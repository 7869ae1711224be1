"""Joins drawn operators into a graph, and gives quantized results a type that suits them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import nnhal
from nnhal import ops
from nnhal.driver import Array, Graph, Node, TensorType, Value, evaluate
from nnhal.ops import Draw, Operand, Sample
from nnhal_conformance.cases.case import Case, constant
from nnhal_conformance.verification.bounds import FLOAT32, assess, is_exact

_MOST_ELEMENTS = 2**22
# What the reference may go through, for each element that a steered case's tensors may have.
WORK_PER_ELEMENT = 16


class Net:
    """A graph in the making. Each result is an operand that holds the reference's data."""

    def __init__(self, draw: Draw) -> None:
        self.draw = draw
        self.nodes: list[Node] = []
        self._values: dict[Operand, Value] = {}
        self._operands: dict[Value, Operand] = {}

    def __call__(self, op: ops.Operator, *operands: Operand | None, **options: Any) -> Operand:
        """Adds an operator, and gives its first result."""
        node = self.node(Sample(op, *operands, **options))
        return self.add(node, self.results(node))[0]

    def node(self, sample: Sample) -> Node:
        """The sample as a node, which is not yet in the graph."""
        inputs = tuple(map(self._value, sample.operands))
        types = [value.type for value in inputs]
        sample.op.check_arity(len(types))
        op = sample.op.canonical(*types)
        first, *rest = outputs = op.output_types(types)
        if any(math.prod(tensor.static_shape) > _MOST_ELEMENTS for tensor in outputs):
            raise nnhal.InvalidModelError("the result is too large for a case")
        node = Node(op, inputs, tuple(map(Value, outputs)))
        if steering := self.draw.steering:
            self.draw.bounded(first.static_shape)
            if ops.reference_cost(node, {}) > WORK_PER_ELEMENT * steering.most:
                raise nnhal.InvalidModelError("the reference would take too long for a case")
        result = sample.result or self.draw.type
        stays_real = sample.result is None and result.startswith("q") and self._stays_real()
        if first.dtype != np.float32 or not result.startswith("q") or stays_real:
            return node
        dtype = np.dtype(result[1:])
        if sample.quantization is None:
            quantized = self._quantized(node, sample.operands, dtype)
        else:
            quantized = TensorType(dtype, first.shape, sample.quantization)
        return Node(op, inputs, tuple(map(Value, (quantized, *rest))))

    def _stays_real(self) -> bool:
        return self.draw.theme != "linked" and self.draw.rarely(0.03)

    def _quantized(self, node: Node, operands: Sequence[Operand], dtype: Any) -> TensorType:
        draw, op, shape = self.draw, node.op, node.output.shape
        (real, *_), tolerance = assess(node, [operand.data for operand in operands])
        given = [x.quantization for x in operands if x.quantization and x.data.dtype == dtype]
        if given and given[0].axis is None and is_exact(tolerance):
            # Models keep the quantization around an operator that only copies or selects.
            free = len(given) > 1 or isinstance(op, ops.Elementwise)
            if not (draw.chance(0.5) if free else draw.rarely(0.2)):
                return TensorType(dtype, shape, given[0])
        # A step is never so fine that float32 arithmetic could miss by half of one.
        bound = np.asarray(FLOAT32.bound(real, tolerance))
        least = 2 * float(bound[np.isfinite(bound)].max(initial=0))
        if given and given[0].axis is None and given[0].scales[0] >= least and draw.chance(0.15):
            return TensorType(dtype, shape, given[0])
        if given and isinstance(op, ops.Elementwise):
            coarser = 2 * min(quantization.scales[0] for quantization in given)
            if math.frexp(coarser)[0] == 0.5 and coarser >= least and draw.chance(0.5):
                # Half of the results of a sum then lie exactly between two steps.
                return _centred(dtype, shape, coarser)
            # A step is not much finer than the input's, which integer kernels have no room for.
            least = max(least, given[0].scales[0] / 64)
        return TensorType(dtype, shape, draw.quantization(real, dtype, least=least))

    def _value(self, operand: Operand) -> Value:
        if operand not in self._values:
            operand.data = np.asarray(operand.data, order="C")
            fixed = operand.constant
            self._values[operand] = (
                constant(operand.type, operand.data) if fixed else Value(operand.type)
            )
            self._operands[self._values[operand]] = operand
        return self._values[operand]

    def __contains__(self, operand: Operand) -> bool:
        return operand in self._values

    def arrays(self, node: Node) -> list[Array]:
        return [self._operands[value].data for value in node.inputs]

    def results(self, node: Node) -> list[Array]:
        return evaluate(node, self.arrays(node))

    def add(self, node: Node, results: Sequence[Array] = ()) -> list[Operand]:
        self.nodes.append(node)
        pairs = zip(results, node.outputs, strict=False)
        made = {Operand(array, value.quantization): value for array, value in pairs}
        self._values.update(made)
        self._operands.update((value, operand) for operand, value in made.items())
        return list(made)

    def case(self, *also: Operand) -> Case:
        """The outputs are all results that no node reads, and `also`."""
        made = [value for node in self.nodes for value in node.outputs]
        read = dict.fromkeys(value for node in self.nodes for value in node.inputs)
        extra = {self._values[operand] for operand in also}
        outputs = [value for value in made if value not in read or value in extra]
        inputs = [value for value in read if value.data is None and value not in made]
        for node in self.nodes:
            # A model may need only some of an operator's results.
            if len(node.outputs) > 1 and self.draw.chance(0.3):
                unused = self.draw.pick(*node.outputs)
                outputs = [value for value in outputs if value is not unused] or outputs
        inputs, outputs = self.draw.shuffled(inputs), self.draw.shuffled(outputs)
        data = tuple(self._operands[value].data for value in inputs)
        usual = bool(inputs) and all(x.rank <= 5 and 0 not in x.shape for x in (*read, *made))
        graph = Graph(tuple(inputs), tuple(self.nodes), tuple(outputs))
        return Case(graph, data, usual=usual and self.draw.usual)


def _centred(dtype: Any, shape: Any, scale: float) -> TensorType:
    limits = np.iinfo(dtype)
    zero = (limits.min + limits.max + 1) // 2
    return TensorType(dtype, shape, nnhal.Quantization((scale,), (zero,)))
