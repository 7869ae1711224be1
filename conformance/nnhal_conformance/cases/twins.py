"""Graphs of nodes that read the same tensors, and each differ from the first in one thing.

No node reads another, so each is judged as closely as if it were alone. They tempt a driver to
share a table, a packed operand or a result, and to take a shortcut for a constant.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

import nnhal
from nnhal import ops
from nnhal.driver import Array, Graph, Node, TensorType, Value, evaluate, is_float, validate
from nnhal.ops import Draw, Operand, Sample
from nnhal_conformance.cases.case import Case, constant
from nnhal_conformance.cases.graphs import driver_operators
from nnhal_conformance.cases.neighbours import other_operators, varied
from nnhal_conformance.cases.net import Net

_MOST_TWINS = 16
# What strength reduction looks for.
_FLOATS = (0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 3, 4, 0.25, 1.5, 1 / 3, 6, 10, 256)
_NOT_FINITE = (math.inf, -math.inf, math.nan)
_INTEGERS = (0, 1, -1, 2, -2, 3, -3, 4, -4, 7, 8, 10, 16, 31, 32, 64, 255, 256, 2**16, 2**32)


def scalars(definition: type[ops.Operator], draw: Draw) -> Case:
    """A binary operator on one tensor of all magnitudes and each constant, on one side."""
    net, (x,) = Net(draw), draw.notable(1)
    x.data = np.concatenate([x.data[:64], x.data[64 :: max(x.data.size // 150, 1)]])
    if draw.stored is None and x.data.dtype.kind in "iu":
        x.data = np.concatenate([x.data, np.arange(-20, 0).astype(x.data.dtype)])
    left, shape = draw.turn % 2, ((), (1,), x.shape)[draw.turn // 2 % 3]
    if is_float(draw.dtype):
        numbers = np.array(_FLOATS + _NOT_FINITE * (draw.stored is None), draw.dtype)
    else:
        ends = () if draw.dtype == bool else (x.data.min(), x.data.max())
        numbers = np.unique(np.array([*np.array(_INTEGERS).astype(draw.dtype), *ends], draw.dtype))
    op, nonzero = definition(), Operand(np.where(x.data == 0, np.ones_like(x.data), x.data))
    for number in numbers:
        fixed = draw.of(np.full(shape, number), constant=True)
        for tensor in (x, nonzero) if left else (x,):
            # No integer is divided by 0.
            with suppress(nnhal.InvalidArgumentError):
                node = net.node(Sample(op, *((fixed, tensor) if left else (tensor, fixed))))
                net.add(node, net.results(node))
                break
    return net.case()


def with_twins(case: Case, dice: random.Random) -> Case:
    """A case of one node, with its twins before and after it."""
    (node,) = case.graph.nodes
    arrays: dict[Value, Array] = {x: x.data for x in node.inputs if x.data is not None}
    arrays.update(zip(case.graph.inputs, case.inputs, strict=True))
    nodes: list[Node] = []
    for op, inputs, result in _variations(node, arrays, dice):
        with suppress(nnhal.InvalidModelError, nnhal.InvalidArgumentError):
            twin = _node(op, inputs, result)
            given = tuple(dict.fromkeys(x for x in inputs if x.data is None))
            validate(Graph(given, (twin,), twin.outputs))
            data = [arrays[x] for x in inputs]
            # What a cache holds beyond its length is not for a twin to bring into view.
            if not (_has_nan(evaluate(twin, data)) and _has_nan(data)):
                nodes.append(twin)
    nodes = dice.sample(nodes, min(len(nodes), _MOST_TWINS))
    # Where the first of its kind is kept, each twin must come after the original to meet it.
    nodes.insert(0 if dice.random() < 0.75 else len(nodes), node)
    read = tuple(dict.fromkeys(x for n in nodes for x in n.inputs if x.data is None))
    graph = Graph(read, tuple(nodes), tuple(y for n in nodes for y in n.outputs))
    return replace(case, graph=graph, inputs=tuple(arrays[x] for x in read))


def without_constants(case: Case) -> Case:
    """A case of one node, all of whose operands can change between runs."""
    (node,) = case.graph.nodes
    freed = {x: (Value(x.type), np.array(x.data)) for x in node.inputs if x.data is not None}
    node = replace(node, inputs=tuple(freed[x][0] if x in freed else x for x in node.inputs))
    graph = Graph(
        (*case.graph.inputs, *(x for x, _ in freed.values())), (node,), case.graph.outputs
    )
    return replace(case, graph=graph, inputs=(*case.inputs, *(data for _, data in freed.values())))


def _has_nan(arrays: Sequence[Array]) -> bool:
    return any(is_float(x.dtype) and np.isnan(x).any() for x in arrays)


def _node(op: ops.Operator, inputs: Sequence[Value], result: TensorType) -> Node:
    types = [x.type for x in inputs]
    op.check_arity(len(types))
    op = op.canonical(*types)
    first, *rest = op.output_types(types)
    first = result.with_shape(first.shape) if result.quantization else first
    return Node(op, tuple(inputs), tuple(map(Value, (first, *rest))))


def _variations(
    node: Node, arrays: dict[Value, Array], dice: random.Random
) -> Iterator[tuple[ops.Operator, Sequence[Value], TensorType]]:
    """Operators, operands and types of result. New operands enter `arrays`."""
    op, inputs, result = node.op, node.inputs, node.output.type
    for name in op.attributes:
        yield from ((other, inputs, result) for other in other_operators(op, name))
    kin = [
        other
        for other in driver_operators()
        if other is not type(op)
        and other.__bases__ == type(op).__bases__
        and [a.name for a in other.schema()] == list(op.attributes)
        and len(other.operands()) == len(op.operands())
    ]
    for definition in dice.sample(kin, min(len(kin), 2)):
        yield definition(**op.attributes), inputs, result
    for place, x in enumerate(inputs[:6]):
        data = arrays[x]
        changes = [(x.type, np.array(varied(data), order="C"))]
        changes += [(other, data) for other in _requantized(x.type)]
        for tensor, content in changes:
            new = Value(tensor) if x.data is None else constant(tensor, content)
            arrays[new] = content
            yield op, (*inputs[:place], new, *inputs[place + 1 :]), result
    yield from ((op, inputs, other) for other in _requantized(result))
    if len(inputs) > 1:
        yield op, inputs[:-1], result
    if len(inputs) == 2 and isinstance(op, ops.Elementwise | ops.Concat):
        yield op, inputs[::-1], result


def _requantized(tensor: TensorType) -> Iterator[TensorType]:
    # A bias follows from the other operands' scales.
    if (old := tensor.quantization) and tensor.dtype.itemsize < 4:
        scales = tuple(2 * scale for scale in old.scales)
        zeros = tuple(zero ^ 21 for zero in old.zero_points)
        for new in (replace(old, scales=scales), replace(old, zero_points=zeros)):
            yield replace(tensor, quantization=new)
