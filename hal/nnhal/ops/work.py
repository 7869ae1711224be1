"""Rough measures of what it takes to compute a node, for given sizes."""

import math

from nnhal.graph import dims
from nnhal.graph.dims import Shape, Sizes
from nnhal.graph.nodes import Node

# In the time that NumPy takes for one element: multiply-adds, and rounds of a Python loop.
_PRODUCTS_PER_ELEMENT = 256
ELEMENTS_PER_ROUND = 1024


def count(shape: Shape, sizes: Sizes) -> int:
    return math.prod([max(size, 1) for size in dims.static(shape, sizes)])


def _results(node: Node, sizes: Sizes) -> int:
    return sum(count(value.shape, sizes) for value in node.outputs)


def arithmetic(node: Node, sizes: Sizes) -> int:
    """Multiply-adds, or else elementwise results."""
    return _results(node, sizes) * node.op._depth(node, sizes)


def reference_cost(node: Node, sizes: Sizes) -> int:
    """The elements that the operator's NumPy reference goes through, hidden ones included."""
    products = arithmetic(node, sizes) // _PRODUCTS_PER_ELEMENT
    return _results(node, sizes) + products + node.op._overhead(node, sizes)
