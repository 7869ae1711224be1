"""Other ways to compute a node, for a device that refuses it."""

from collections.abc import Callable, Iterator, Sequence

from nnhal import ops
from nnhal.errors import InvalidArgumentError, InvalidModelError, UnsupportedError
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.types import FLOAT32, FLOAT64, HALVES
from nnhal.model.decomposition import apply_decomposition
from nnhal.model.opaque import OpaqueOperator, needs_host
from nnhal.model.passes import identities, layout
from nnhal.model.passes.folding import fold
from nnhal.model.passes.rewriter import Rebuilder, Rewriter, rule
from nnhal.model.passes.widening import with_rounded_outputs

_Lowering = Callable[[Rebuilder, Node], Sequence[Value]]


def _in_reals(b: Rebuilder, node: Node) -> Sequence[Value]:
    results = b.apply(node.op, *(b.dequantize(x) if x.quantization else x for x in node.inputs))
    return [
        b.quantize(result, y.dtype, y.quantization) if y.quantization else result
        for result, y in zip(results, node.outputs, strict=True)
    ]


def _requantized(b: Rebuilder, node: Node) -> Sequence[Value]:
    return b.apply(node.op, b.dequantize(node.inputs[0]), quantized=node.output.type)


def _in_float32(b: Rebuilder, node: Node) -> Sequence[Value]:
    op, wide = node.op, [b.cast(x, dtype=FLOAT32) if x.dtype in HALVES else x for x in node.inputs]
    if isinstance(op, ops.Linear) and node.inputs[1].data is not None:
        op, wide[1] = ops.MixedLinear(), node.inputs[1]
    results = b.apply(op, *wide)
    return [b.cast(r, dtype=y.dtype) for r, y in zip(results, node.outputs, strict=True)]


def _decomposed(b: Rebuilder, node: Node) -> Sequence[Value]:
    assert isinstance(node.op, ops.Composite)
    return apply_decomposition(b, node.op, node.inputs)


@rule(OpaqueOperator)
def without_package(b: Rewriter, node: Node, op: OpaqueOperator) -> Sequence[Value] | None:
    """Such a node has no reference to fold it with, or to fall back on."""
    return _decomposed(b, node) if needs_host(op) else None


def _lowerings(node: Node) -> Iterator[_Lowering]:
    if isinstance(node.op, ops.Quantize | ops.Dequantize):
        if node.inputs[0].quantization and node.output.quantization:
            yield _requantized
    elif node.quantized:
        yield _in_reals
    else:
        if any(x.dtype in HALVES for x in node.inputs) and not isinstance(node.op, ops.Cast):
            yield _in_float32
        if isinstance(node.op, ops.Composite):
            yield _decomposed


def _lowered(node: Node, lowering: _Lowering) -> Graph:
    b = Rebuilder(node.origins)
    outputs = tuple(lowering(b, node))
    inputs = tuple(dict.fromkeys(x for x in node.inputs if x.data is None))
    rules = (without_package, fold, *identities.BASIC, layout.merge)
    graph = Rewriter(rules, {}).run(Graph(inputs, b.take(), outputs).pruned())
    return with_rounded_outputs(graph) if lowering is _in_float32 else graph


def widened(node: Node) -> Graph | None:
    """A built-in 16-bit node in float32, between casts."""
    plain = not (node.op.namespace or node.op.binds or node.op.subgraphs)
    return _lowered(node, _in_float32) if plain and _in_float32 in _lowerings(node) else None


def _in_float64(b: Rebuilder, node: Node) -> Sequence[Value]:
    (result,) = b.apply(node.op, *(b.cast(x, dtype=FLOAT64) for x in node.inputs))
    return [b.cast(result, dtype=FLOAT32)]


def correctly_rounded(node: Node) -> Graph | None:
    """A float32 function in float64, so that a whole result does not fall just short."""
    op = node.op
    inexact = isinstance(op, ops.Elementwise) and (op.accuracy.function or isinstance(op, ops.Pow))
    plain = all(value.dtype == FLOAT32 for value in node.inputs + node.outputs)
    return _lowered(node, _in_float64) if inexact and plain and not op.namespace else None


def alternatives(node: Node) -> Iterator[Graph]:
    """Graphs that compute the node's outputs from its inputs, the most faithful first.

    A quantized node works on reals, a 16-bit one in float32, and a composite is decomposed.
    """
    for lowering in _lowerings(node):
        try:
            yield _lowered(node, lowering)
        except (InvalidModelError, UnsupportedError) as error:
            # A custom operator need not take float32, nor decompose for all of its attributes.
            declined = isinstance(error, UnsupportedError) or lowering is not _decomposed
            if not (node.op.namespace and declined):
                raise


def decompose(node: Node) -> Graph:
    """A composite or quantized node, one level down, with constants folded.

    The graph's inputs are the node's own that are not constants. It may hold host operators.
    """
    lowerings = [lowering for lowering in _lowerings(node) if lowering is not _in_float32]
    if not lowerings:
        raise InvalidArgumentError(f"{node.op.name} has no decomposition")
    return _lowered(node, lowerings[0])
