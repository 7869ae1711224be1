"""Tells the nodes that suit all sizes alike, so that new sizes need no inference on them.

Each rule says that all which the operator's inference compares is the same expression.
"""

from collections.abc import Callable
from itertools import zip_longest
from typing import Any

from nnhal import ops
from nnhal.errors import InvalidModelError
from nnhal.graph.dims import Shape, product
from nnhal.graph.nodes import Node


def _broadcast(*shapes: Shape) -> bool:
    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    return all(len(set(column) - {1}) <= 1 for column in columns)


def _fills(shape: Shape, target: Shape) -> bool:
    return all(a in (b, 1) for a, b in zip(reversed(shape), reversed(target), strict=False))


def _concat(op: ops.Concat, *parts: Shape) -> bool:
    return len({(*part[: op.axis], *part[op.axis + 1 :]) for part in parts}) == 1


def _attention(op: ops.Attention, query: Shape, key: Shape, value: Shape, mask: Shape = ()) -> bool:
    heads, groups = query[1], key[1]
    return (
        (heads == groups or (isinstance(heads, int) and isinstance(groups, int)))
        and (query[0], query[3], key[:3]) == (key[0], key[3], value[:3])
        and _fills(mask, (*query[:3], key[2]))
    )


def _always(op: ops.Operator, *shapes: Shape) -> bool:
    return True


_RULES: dict[type[ops.Operator], Callable[..., Any]] = {
    ops.Attention: _attention,
    ops.Broadcast: lambda op, x: _fills(x, op.shape),
    ops.Concat: _concat,
    ops.Gather: _always,
    ops.Iota: _always,
    ops.Linear: lambda op, x, weights, bias=None: (
        x[-1] == weights[1] and bias in (None, weights[:1])
    ),
    ops.MatMul: lambda op, x, y: x[-1] == y[-2] and _broadcast(x[:-2], y[:-2]),
    ops.Reshape: lambda op, x: product(x) == product(op.shape),
    ops.Sizes: _always,
    ops.Softmax: _always,
    ops.Transpose: _always,
}


def suits_all_sizes(node: Node) -> bool:
    """Whether it does, among those that make none of its tensors negative or too large."""
    op, shapes = node.op, [value.shape for value in node.inputs]
    try:
        if isinstance(op, ops.Elementwise) and not op.namespace:
            certain = _broadcast(*shapes)
        else:
            certain = type(op) in _RULES and _RULES[type(op)](op, *shapes)
        if not certain:
            return False
        inferred = op.output_types([value.type for value in node.inputs])
    except InvalidModelError:
        return False
    return [tensor.shape for tensor in inferred] == [value.shape for value in node.outputs]
