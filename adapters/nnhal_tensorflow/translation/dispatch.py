"""Lowers one node: finds its lowering, checks its attributes, and types its results."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import tensorflow as tf

from nnhal import Error, InvalidModelError, UnsupportedError, Value
from nnhal.adapter import NO_MAPPING, Complex, complex_numbers
from nnhal_tensorflow import lowerings  # noqa: F401
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.graph.operands import (
    ArrayHandle,
    Decimals,
    Edge,
    Function,
    Refusal,
    Refused,
    Table,
    TensorList,
    Variable,
    refused_among,
)
from nnhal_tensorflow.graph.protos import Library, Node, numpy_dtype
from nnhal_tensorflow.lowerings.complex_arithmetic import on_complex
from nnhal_tensorflow.lowerings.registry import LOWERINGS, Lowering
from nnhal_tensorflow.translation import custom

_OPEN_LOOP = "its loop is cut open, or is not as tf.while_loop builds one"
# Why some operators have no lowering, by a part of their names.
_REASONS = {
    "PyFunc": "it calls Python code, which nnhal never runs",
    "Random": "this random operator is not supported; draw from another, or pass an input",
    "Table": "a table can only be read, and must be made outside the function",
    "NextIteration": _OPEN_LOOP,
    "LoopCond": _OPEN_LOOP,
    "Enter": _OPEN_LOOP,
    "Exit": _OPEN_LOOP,
    "DecodeWav": "a model cannot take a file; give it the samples and the sample rate",
    "Placeholder": "this input is needed, but is not among the model's inputs",
    "VarHandleOp": "the file holds no value for this variable; freeze the graph first",
    "VariableV2": "the file holds no value for this variable; freeze the graph first",
}
_KINDS = {
    Variable: "a variable",
    Table: "a table",
    ArrayHandle: "a list",
    TensorList: "a list",
    Decimals: "text",
}


def lower(
    b: GraphBuilder,
    node: Node,
    source: str,
    operands: Sequence[Edge],
    function: Callable[[str], Function],
    library: Library,
) -> list[Edge] | Refused:
    """The node's results. A node whose operands are refused is still checked for what it lacks."""
    refused, implements = refused_among(operands), custom.implementation(node, library)
    try:
        if mapped := custom.mapped(node, implements):
            with b.source(source):
                return refused or mapped(b, operands)
        if node.operator in library:
            return _named(function(node.operator)(operands), implements, source, refused)
        lowering = _lowering_of(node)
        if Refused in lowering.takes or not refused:
            with b.source(source):
                return _named(
                    _apply(b, node, lowering, operands, function), implements, source, refused
                )
    except UnsupportedError as error:
        own = Refused((Refusal(node.operator, source, str(error)),), _text_of(node))
        refused = refused_among([*operands, own]) if operands else own
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        if isinstance(error, Error):
            raise
        raise InvalidModelError(f"{node.operator} ({source}) is malformed: {error!r}") from error
    assert refused
    stateful = node.definition and node.definition.is_stateful and "Random" not in node.operator
    if stateful and (operands or "PyFunc" in node.operator):
        b.lose_effect(refused)
    return refused


def _named(
    results: list[Edge], implements: Any, source: str, earlier: Refused | None
) -> list[Edge]:
    """A function whose body is refused may stand for an operator whose package is missing."""
    if implements is None or earlier:
        return results
    own = Refused((Refusal(custom.implemented_name(implements), source, NO_MAPPING),))
    return [(refused_among([own, x]) or x) if isinstance(x, Refused) else x for x in results]


def _text_of(node: Node) -> str:
    strings = node.attributes["value"].string_val if node.operator == "Const" else ()
    return str(strings[0].decode(errors="replace")) if strings else ""


def _lowering_of(node: Node) -> Lowering:
    lowering = LOWERINGS.get(node.operator)
    if lowering is None or node.definition is None:
        reasons = (reason for part, reason in _REASONS.items() if part in node.operator)
        raise UnsupportedError(next(reasons, f"operator not implemented, and {NO_MAPPING}"))
    # Types and counts are plain from the operands, or are applied to the results.
    implied = {a.name for a in node.definition.attr if a.type in ("type", "list(type)")}
    implied |= {x.number_attr for x in (*node.definition.input_arg, *node.definition.output_arg)}
    for name, value in node.attributes.items():
        known = name in lowering.attributes or name in lowering.ignored or name in implied
        if not known and (name not in node.defaults or node.defaults[name] != value):
            raise UnsupportedError(f"the attribute {name}={value!r:.40} is not supported")
    return lowering


def _apply(
    b: GraphBuilder,
    node: Node,
    lowering: Lowering,
    operands: Sequence[Edge],
    function: Callable[[str], Function],
) -> list[Edge]:
    attributes = {name: v for name, v in node.attributes.items() if name in lowering.attributes}
    for attribute in node.definition.attr:
        if attribute.type == "func":
            attributes[attribute.name] = function(attributes[attribute.name])
        elif attribute.type == "list(func)":
            attributes[attribute.name] = list(map(function, attributes[attribute.name]))
    inputs: list[Any] = []
    rest = iter(operands)
    for argument in node.definition.input_arg:
        types = node.types(argument)
        edges = [
            _admitted(b, edge, argument.is_ref or kind == tf.resource.as_datatype_enum, lowering)
            for edge, kind in zip(islice(rest, len(types)), types, strict=True)
        ]
        inputs.append(edges if argument.number_attr or argument.type_list_attr else edges[0])
    lower = lowering.function
    if Complex not in lowering.takes and any(isinstance(edge, Complex) for edge in operands):
        lower = on_complex(node.operator, lower)
    result = lower(b, *inputs, **attributes)
    results = result if isinstance(result, list | tuple) else [result]
    return [_typed(b, *pair) for pair in zip(results, node.output_types, strict=False)]


def _typed(b: GraphBuilder, edge: Edge, kind: Any) -> Edge:
    if not isinstance(edge, Value | Complex):
        return edge
    if (dtype := tf.as_dtype(kind)).is_complex:
        parts = numpy_dtype(dtype.real_dtype)
        return complex_numbers.as_complex(b, edge).map(lambda part: b.to(part, parts))
    if isinstance(edge, Complex):
        edge = complex_numbers.magnitude(b, edge) if dtype.is_bool else edge.real
    return b.to(edge, numpy_dtype(kind))


def _admitted(b: GraphBuilder, edge: Edge, by_reference: bool, lowering: Lowering) -> Edge:
    if isinstance(edge, Variable) and not by_reference:
        # TensorFlow 1 reads a variable wherever it stands in for a tensor.
        return b.read(edge)
    if not isinstance(edge, (Value, Complex, *lowering.takes)):
        raise UnsupportedError(f"it does not support {_KINDS[type(edge)]} as its input")
    return edge
