"""Prepares a graph for quantizing: in float32, simplified, and in a device's terms."""

from collections.abc import Iterator
from dataclasses import replace

from nnhal import ops
from nnhal.driver.access import OpenDevice
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.operator import HostOperator
from nnhal.graph.types import FLOAT32, HALVES, is_float
from nnhal.model.passes.decomposition import decompose
from nnhal.model.passes.pipeline import simplify
from nnhal.quantization.claims import Claims, candidates, claims_of
from nnhal.quantization.editing import Expansion, expanded
from nnhal.quantization.products import PRODUCTS, is_product
from nnhal.quantization.schemes import Level

# A cache keeps its type, and blocks keep that of their scales.
_AS_STORED = (ops.CacheWrite, ops.CacheAttention, ops.BlockLinear, ops.BlockGather, ops.Cast)


def prepared(graph: Graph) -> Graph:
    return simplify(expanded(graph, _widening), {})


def _widening() -> Expansion:
    """Only quantized tensors of float32 exist. Casts remain where a narrow result is needed."""
    wide: dict[Value, Value] = {}

    def expansion(node: Node) -> Iterator[Node]:
        op = ops.Linear() if isinstance(node.op, ops.MixedLinear) else node.op
        floats = {x.dtype for x in node.inputs + node.outputs if is_float(x.dtype)} - {FLOAT32}
        if isinstance(op, (HostOperator, *_AS_STORED)) or op.namespace or node.quantized:
            yield node
            return
        if not (isinstance(op, PRODUCTS) or floats.intersection(HALVES)):
            yield node
            return
        for x in node.inputs:
            if x.dtype in floats and x not in wide:
                wide[x] = Value(replace(x.type, dtype=FLOAT32))
                yield Node(ops.Cast(dtype=FLOAT32), (x,), (wide[x],), node.origins)
        narrow = [y for y in node.outputs if y.dtype in floats]
        wide.update({y: Value(replace(y.type, dtype=FLOAT32)) for y in narrow})
        inputs, outputs = ((*(wide.get(x, x) for x in own),) for own in (node.inputs, node.outputs))
        yield Node(op, inputs, outputs, node.origins)
        yield from (Node(ops.Cast(dtype=y.dtype), (wide[y],), (y,), node.origins) for y in narrow)

    return expansion


def decomposed_for(device: OpenDevice, graph: Graph, level: Level) -> Graph:
    """Composites that the device refuses in any form give way to parts that it takes."""

    def refused(within: Graph, claims: Claims) -> list[Node]:
        nodes = (node for node in candidates(within) if node.output in claims.needs_integers)
        return [node for node in nodes if not claims.form(node, level)]

    parts = {}
    for node in refused(graph, claims_of(device, graph)):
        if isinstance(node.op, ops.Composite) and not is_product(node):
            own = decomposed_for(device, decompose(node), level)
            gives_result = bool(own.nodes) and own.nodes[-1].outputs == own.outputs
            if gives_result and not refused(own, claims_of(device, own)):
                parts[node] = (*own.nodes[:-1], replace(own.nodes[-1], outputs=node.outputs))
    return expanded(graph, lambda: lambda node: parts.get(node, (node,))) if parts else graph
