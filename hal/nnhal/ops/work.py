"""Rough measures of what it takes to compute a node, for given sizes."""

import math

from nnhal.graph import dims
from nnhal.graph.dims import Shape, Sizes
from nnhal.graph.nodes import Node
from nnhal.ops.matrices import Attention, Linear, MatMul
from nnhal.ops.recurrent import Recurrent
from nnhal.ops.windows import Convolution, ConvTranspose, Pool, Windowed

# In the time that NumPy takes for one element: multiply-adds, and rounds of a Python loop.
_PRODUCTS_PER_ELEMENT = 256
_ELEMENTS_PER_ROUND = 1024


def _count(shape: Shape, sizes: Sizes) -> int:
    return math.prod([max(size, 1) for size in dims.static(shape, sizes)])


def _results(node: Node, sizes: Sizes) -> int:
    return sum(_count(value.shape, sizes) for value in node.outputs)


def arithmetic(node: Node, sizes: Sizes) -> int:
    """Multiply-adds, or else elementwise results."""
    op, results = node.op, _results(node, sizes)
    if isinstance(op, Convolution | Linear | Recurrent):
        return results * _count(node.inputs[1].shape[1:], sizes)
    if isinstance(op, MatMul):
        return results * _count(node.inputs[0].shape[-1:], sizes)
    if isinstance(op, Attention):
        return results * 2 * _count(node.inputs[1].shape[2:3], sizes)
    return results


def reference_cost(node: Node, sizes: Sizes) -> int:
    """The elements that the operator's NumPy reference goes through, hidden ones included."""
    op, results = node.op, _results(node, sizes)
    cost = results + arithmetic(node, sizes) // _PRODUCTS_PER_ELEMENT
    if isinstance(op, Attention):
        queries, keys = (value.shape for value in node.inputs[:2])
        return cost + _count((*queries[:-1], keys[2]), sizes)
    if not isinstance(op, Windowed):
        return cost
    batch, *spatial, channels = node.inputs[0].shape
    taps = _count(op.window if isinstance(op, Pool) else node.inputs[1].shape[1:-1], sizes)
    if isinstance(op, ConvTranspose):
        # Its padding crops a larger result.
        batch, *spatial, channels = node.output.shape
    axes = zip(*(dims.static(s, sizes) for s in (spatial, op.before, op.after)), strict=True)
    padded = tuple(size + abs(before) + abs(after) for size, before, after in axes)
    return cost + _count((batch, *padded, channels), sizes) + taps * (results + _ELEMENTS_PER_ROUND)
