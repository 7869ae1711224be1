"""Operators and functions that an operator package maps to its own."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from nnhal import UnsupportedError, Value
from nnhal.adapter import CustomLowering, custom_lowering
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.graph.operands import Edge, Variable
from nnhal_tensorflow.graph.protos import Library, Node, decode, numpy_dtype
from nnhal_tensorflow.lowerings.registry import LOWERINGS

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
Mapped = Callable[[GraphBuilder, Sequence[Edge]], list[Edge]]


def implementation(node: Node, library: Library) -> Any:
    """The `_implements` of the function that the node calls, if it calls one that has it."""
    if node.operator in _CALLS and "f" in node.message.attr:
        return library.implements(node.message.attr["f"].func.name)
    return library.implements(node.operator)


def implemented_name(implements: Any) -> str:
    """`implements` is a name, or a name with attributes."""
    return str(implements.func.name or implements.s.decode(errors="replace"))


def mapped(node: Node, implements: Any) -> Mapped | None:
    """What stands in for a call of a function that `implements` something, or for an operator."""
    if implements is None:
        lowering = (
            None if node.operator in LOWERINGS else custom_lowering("tensorflow", node.operator)
        )
        return partial(_operator, lowering, node) if lowering else None
    lowering = custom_lowering("tensorflow", implemented_name(implements))
    attributes = {key: x for key, x in implements.func.attr.items() if key != "tfl_fusable_op"}
    return partial(_apply, lowering, attributes, ()) if lowering else None


def _operator(
    lowering: CustomLowering, node: Node, b: GraphBuilder, operands: Sequence[Edge]
) -> list[Edge]:
    given = {name: x for name, x in node.message.attr.items() if not name.startswith("_")}
    counts = {"N"}
    if node.definition is not None:
        given = {
            a.name: a.default_value for a in node.definition.attr if a.HasField("default_value")
        } | given
        counts = {x.number_attr for x in (*node.definition.input_arg, *node.definition.output_arg)}
    results = _apply(lowering, given, counts, b, operands)
    if len(results) > 1 and node.has_unplaced_outputs:
        raise UnsupportedError(
            "the order of its outputs is not known; load its library with tf.load_op_library first"
        )
    return results


def _apply(
    lowering: CustomLowering,
    messages: Mapping[str, Any],
    counts: Collection[str],
    b: GraphBuilder,
    operands: Sequence[Edge],
) -> list[Edge]:
    edges = [b.read(edge) if isinstance(edge, Variable) else edge for edge in operands]
    inputs = [edge for edge in edges if isinstance(edge, Value)]
    if len(inputs) < len(edges):
        raise UnsupportedError("a custom operator takes only real tensors")
    attributes = {name: _plain(message) for name, message in messages.items()}
    types = [name for name, x in messages.items() if x.HasField("type") or x.list.type]
    return [*lowering(b, inputs, attributes, {*types, *counts})]


def _plain(message: Any) -> Any:
    if message.HasField("type"):
        return numpy_dtype(message.type)
    return list(map(numpy_dtype, message.list.type)) if message.list.type else decode(message)
