"""What a driver must know before it hands quantized operators to a library's 8-bit kernels."""

from collections.abc import Callable

import numpy as np

from nnhal import ops
from nnhal.graph.nodes import Graph, Node, Value, constant
from nnhal.graph.types import FLOAT32, Array, Quantization, TensorType

# Without VNNI, x86 adds two products of a uint8 and an int8 in 16 bits.
_SAFE_WEIGHT = 64
_LAYERS = (ops.Conv, ops.Linear, ops.MatMul)


def is_8_bit(value: Value) -> bool:
    """Whether it is quantized to 8 bits, with one scale."""
    quantization = value.quantization
    return quantization is not None and quantization.axis is None and value.dtype.itemsize == 1


def integer_refusal(node: Node) -> str | None:
    """Why a quantized node is not one for 8-bit kernels."""
    operands, parameters = node.inputs, node.inputs[1:]
    if isinstance(node.op, _LAYERS) and parameters[0].data is not None:
        operands, weights = node.inputs[:1], parameters[0]
        outputs = 0 if not isinstance(node.op, ops.MatMul) else 1 if weights.rank == 2 else None
        if not weights.quantization or weights.dtype.itemsize > 1:
            return "the weights are not quantized to 8 bits"
        if weights.quantization.axis not in (None, outputs):
            return "the weights have scales along another axis than that of the outputs"
        if parameters[-1].data is None:
            return "the bias is not a constant"
    elif isinstance(node.op, ops.Conv | ops.Linear):
        return "the weights are not a constant"
    reals = (x for x in operands + node.outputs if x.type.real.dtype == FLOAT32)
    return None if all(map(is_8_bit, reals)) else "only 8 bits with one scale run as integers"


def can_saturate(node: Node, weights: Array) -> bool:
    """Whether kernels that saturate could do so on the layer's int8 `weights`."""
    op = node.op
    depthwise = (
        isinstance(op, ops.Conv) and 1 < op.groups == len(weights) and weights.shape[-1] == 1
    )
    return not depthwise and max(-int(weights.min()), int(weights.max())) > _SAFE_WEIGHT


def saturates(run: Callable[[Graph, Array], Array]) -> bool:
    """Whether a library's uint8 by int8 products do. `run` gives it a graph and its input."""
    depth, scale = 64, 1 << 14
    x = Value(TensorType(np.dtype(np.uint8), (1, 4, 4, depth), Quantization((1,), (0,))))
    y = Value(TensorType(x.dtype, x.shape, Quantization((scale,), (0,))))
    weights = constant(np.full((depth, 1, 1, depth), 127, np.int8), Quantization((1,), (0,)))
    op = ops.Conv().canonical(x.type, weights.type)
    graph = Graph((x,), (Node(op, (x, weights), (y,)),), (y,))
    found = run(graph, np.full(x.type.static_shape, 255, x.dtype))
    return bool((np.abs(found - 255 * 127 * depth / scale) > 1).any())
