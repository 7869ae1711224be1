"""Computes at compile time what depends on constants alone."""

from collections.abc import Sequence

from nnhal import ops
from nnhal.errors import InvalidArgumentError
from nnhal.graph import dims
from nnhal.graph.evaluation import evaluate
from nnhal.graph.nodes import Node, Value, constant
from nnhal.model.passes.rewriter import Rewriter, rule

# A result that is larger than both this and its inputs is cheaper to compute than to store.
MOST_NEW_ELEMENTS = 1 << 22


def _folded(node: Node) -> Sequence[Value] | None:
    inputs = [value.data for value in node.inputs if value.data is not None]
    if len(inputs) < len(node.inputs) or node.symbols or node.op.binds or node.op.subgraphs:
        return None
    size = sum(dims.static(value.type.size for value in node.outputs))
    if size > max(MOST_NEW_ELEMENTS, sum(array.size for array in inputs)):
        return None
    try:
        results = evaluate(node, inputs)
    except InvalidArgumentError:
        # The node may lie on a path that no run takes. A run that does will raise this again.
        return None
    return [constant(r, v.quantization) for r, v in zip(results, node.outputs, strict=True)]


@rule(ops.Operator, quantized=True)
def fold(b: Rewriter, node: Node, op: ops.Operator) -> Sequence[Value] | None:
    return _folded(node)


@rule(ops.Operator, quantized=True)
def fold_but_keep_quantized(b: Rewriter, node: Node, op: ops.Operator) -> Sequence[Value] | None:
    """Quantized weights stay so until it is known whether an integer operator takes them."""
    return None if isinstance(op, ops.Dequantize) else _folded(node)
