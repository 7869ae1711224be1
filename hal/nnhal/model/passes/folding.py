"""Computes at compile time what depends on constants alone."""

from collections.abc import Sequence
from dataclasses import replace

from nnhal import ops
from nnhal.errors import InvalidArgumentError
from nnhal.graph import dims
from nnhal.graph.evaluation import evaluate
from nnhal.graph.nodes import Node, Value, constant
from nnhal.graph.types import FLOAT32, HALVES, Array
from nnhal.model.passes.rewriter import Rewriter, rule
from nnhal.model.passes.widening import Rounded, rounded_constant

# A result that is larger than both this and its inputs is cheaper to compute than to store.
MOST_NEW_ELEMENTS = 1 << 22


def _in_float32(node: Node, inputs: Sequence[Array]) -> list[Value]:
    """16-bit constants are computed as a device that widens them would."""
    arrays = [
        x.wide if isinstance(x, Rounded) and x.wide is not None else data
        for x, data in zip(node.inputs, inputs, strict=True)
    ]
    arrays = [data.astype(FLOAT32) if data.dtype in HALVES else data for data in arrays]
    outputs = tuple(
        Value(replace(y.type, dtype=FLOAT32)) if y.dtype in HALVES else y for y in node.outputs
    )
    return [
        rounded_constant(result, y.dtype) if y.dtype in HALVES else constant(result, y.quantization)
        for result, y in zip(
            evaluate(replace(node, outputs=outputs), arrays), node.outputs, strict=True
        )
    ]


def _folded(node: Node) -> Sequence[Value] | None:
    inputs = [value.data for value in node.inputs if value.data is not None]
    if len(inputs) < len(node.inputs) or node.symbols or node.op.binds or node.op.subgraphs:
        return None
    size = sum(dims.static(value.type.size for value in node.outputs))
    if size > max(MOST_NEW_ELEMENTS, sum(array.size for array in inputs)):
        return None
    computes = not (node.op.moves_data or isinstance(node.op, ops.Cast))
    widens = any(isinstance(x, Rounded) or (computes and x.dtype in HALVES) for x in node.inputs)
    try:
        if widens and not node.op.reads_bits:
            return _in_float32(node, inputs)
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
