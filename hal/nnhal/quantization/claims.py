"""Asks a device in which forms it runs each node, and chooses the scheme that it takes most of."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Flag, auto

import numpy as np

from nnhal import ops
from nnhal.compiler.support import ask
from nnhal.driver.access import OpenDevice
from nnhal.graph.nodes import Graph, Node, Value, constant
from nnhal.graph.operator import HostOperator
from nnhal.graph.types import FLOAT32, DType, Quantization, TensorType
from nnhal.quantization.products import data_of, is_product
from nnhal.quantization.schemes import SCHEMES, Level, Scheme

# The values of their results are among those of their first inputs.
SELECTING = (ops.Reshape, ops.Transpose, ops.Slice, ops.Broadcast, ops.Pad, ops.MaxPool, ops.Gather)
# Between two products, these cost little accuracy in integers, and spare two conversions.
_LIGHT = (
    *SELECTING,
    *(ops.Clamp, ops.LeakyRelu, ops.Prelu, ops.Add, ops.Concat),
    *(ops.AveragePool, ops.ReduceMean, ops.Resize),
)


class Form(Flag):
    """What a node with quantized inputs may give."""

    OWN_RANGE = auto()
    SAME_RANGE = auto()
    FLOATS = auto()


@dataclass(frozen=True)
class Claims:
    """A node goes by its output. `needs_integers` has those that the device refuses in floats."""

    schemes: Mapping[Level, Scheme]
    forms: Mapping[Level, Mapping[Value, Form]]
    needs_integers: set[Value] = field(default_factory=set)

    def form(self, node: Node, level: Level) -> Form:
        return self.forms.get(level, {}).get(node.output, Form(0))


def is_light(node: Node) -> bool:
    return isinstance(node.op, _LIGHT) and not (isinstance(node.op, ops.Pad) and node.op.value)


def candidates(graph: Graph) -> Iterator[Node]:
    """The nodes that could compute in integers."""
    graphs = [graph, *(inner for node in graph.walk() for inner in node.op.subgraphs.values())]
    for_host = {node for each in graphs for node in each.from_shapes()}
    for node in graph.walk():
        op = node.op
        if isinstance(op, HostOperator | ops.Cast) or op.namespace or node.quantized:
            continue
        reals = [x for x in node.inputs if x.dtype == FLOAT32]
        finite = all(x.data is None or math.isfinite(x.data.sum(dtype=float)) for x in reals)
        if reals and finite and len(node.outputs) == 1 and node not in for_host:
            yield node


def default_claims(graph: Graph) -> Claims:
    any_form = Form.OWN_RANGE | Form.SAME_RANGE
    forms = {
        node.output: any_form | Form.FLOATS if is_product(node) else any_form
        for node in candidates(graph)
        if is_product(node) or (is_light(node) and node.output.dtype == FLOAT32)
    }
    return Claims({level: own[0] for level, own in SCHEMES.items()}, dict.fromkeys(SCHEMES, forms))


def claims_of(device: OpenDevice, graph: Graph) -> Claims:
    nodes = list(candidates(graph))
    products = [node for node in nodes if is_product(node)]
    schemes, forms = {}, {}
    for level, choices in SCHEMES.items():
        counts = {}
        for scheme in choices:
            counts[scheme] = sum(_takes(device, products or nodes, scheme, Form.OWN_RANGE))
            if counts[scheme] == len(products or nodes):
                break
        schemes[level] = scheme = max(counts, key=counts.__getitem__)
        forms[level] = dict.fromkeys((node.output for node in nodes), Form(0))
        for form in Form:
            for node, taken in zip(nodes, _takes(device, nodes, scheme, form), strict=True):
                forms[level][node.output] |= form if taken else Form(0)
    refused = (node for node, reason in zip(nodes, ask(device, nodes), strict=True) if reason)
    return Claims(schemes, forms, {node.output for node in refused})


def _takes(device: OpenDevice, nodes: Sequence[Node], scheme: Scheme, form: Form) -> list[bool]:
    return [not reason for reason in ask(device, [_example(n, scheme, form) for n in nodes])]


def _example(node: Node, scheme: Scheme, form: Form) -> Node:
    """The node in that form, with scales and constants that mean nothing."""

    def typed(value: Value, scale: float) -> Value:
        if value.dtype != FLOAT32:
            return value if value.data is not None else Value(value.type)
        scale, zero = (2.0**-4, 3) if form is Form.SAME_RANGE else (scale, round(scale * 100))
        quantization = Quantization((scale,), (0 if scheme.symmetric else zero,))
        if value.data is not None:
            return constant(np.zeros(value.data.shape, scheme.dtype), quantization)
        return Value(TensorType(scheme.dtype, value.shape, quantization))

    def parameter(shape: tuple[int, ...], dtype: DType, unit: float, zero: int) -> Value:
        scales = unit * np.linspace(1, 2, shape[0] if scheme.per_channel else 1)
        axis = 0 if scheme.per_channel else None
        quantization = Quantization((*scales,), (zero,) * len(scales), axis)
        return constant(np.broadcast_to(np.array(zero, dtype), shape), quantization)

    product = is_product(node)
    operands = node.inputs[:1] if product else node.inputs
    inputs = [typed(x, 2.0**-4 * (1 + position / 3)) for position, x in enumerate(operands)]
    if product:
        shape, signed = data_of(node.inputs[1]).shape, scheme.signed_weights
        inputs.append(
            parameter(shape, np.dtype("i1" if signed else "u1"), 2.0**-8, 120 * (not signed))
        )
        inputs.append(parameter(shape[:1], np.dtype("i4"), 2.0**-12, 0))
    output = Value(node.output.type) if form is Form.FLOATS else typed(node.output, 0.11)
    return replace(node, inputs=tuple(inputs), outputs=(output,))
