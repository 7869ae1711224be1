"""Keeps float32 inside a source operator that takes several of nnhal's to spell.

Runtimes widen float16 as they load it and round each operator's results once. Spelled out in
float16, a product could overflow before it is scaled, and a small factor could vanish.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from nnhal import ops
from nnhal.graph.nodes import Node, Value
from nnhal.graph.types import FLOAT32, HALVES
from nnhal.model.builder import Builder

# As with those that move data, it makes no difference whether rounding comes before or after.
_EXACT = (ops.Abs, ops.Neg, ops.Clamp, ops.Maximum, ops.Minimum, ops.HostOperator)


def rounding_once(
    b: Builder, lower: Callable[[Sequence[Any]], Sequence[Any]], inputs: Sequence[Any]
) -> Sequence[Any]:
    """`lower(inputs)`, with no 16-bit floats between the operators that it adds.

    Where there would be some, `lower` is called again, with float32 in place of such inputs.
    """
    if not any(map(_is_half, inputs)):
        return lower(inputs)
    with b.recording() as nodes:
        results = lower(inputs)
    if not _rounds_early(nodes, {x for x in inputs if _is_half(x)}):
        return results
    wide = lower([b.cast(x, dtype=FLOAT32) if _is_half(x) else x for x in inputs])
    return [
        b.cast(y, dtype=narrow.dtype) if _is_half(narrow) and not _is_half(y) else y
        for y, narrow in zip(wide, results, strict=True)
    ]


def _is_half(item: object) -> bool:
    return isinstance(item, Value) and item.dtype in HALVES


def _computes(node: Node) -> bool:
    if node.op.subgraphs:
        return any(_computes(inner) for g in node.op.subgraphs.values() for inner in g.nodes)
    return not (node.op.moves_data or isinstance(node.op, _EXACT))


def _rounds_early(nodes: Iterable[Node], given: set[Value]) -> bool:
    """Whether a node computes with a rounded result, or with a number that was cut to 16 bits."""
    rounded: set[Value] = set()
    for node in nodes:
        halves = [x for x in node.inputs if _is_half(x)]
        computes, inexact = _computes(node), not rounded.isdisjoint(halves)
        numbers = any(x.data is not None and not x.rank and x not in given for x in halves)
        if computes and halves and (inexact or numbers or node.op.subgraphs):
            return True
        if computes or inexact:
            rounded.update(node.outputs)
    return False
