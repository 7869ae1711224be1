"""Reads `GraphDef` and `FunctionDef` messages into one form."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from nnhal import InvalidModelError, UnsupportedError
from nnhal.adapter import DType


class Port(NamedTuple):
    """One output of a node."""

    node: str
    output: int = 0

    @classmethod
    def parse(cls, name: str) -> Port:
        node, colon, output = name.rpartition(":")
        return cls(node, int(output)) if colon and output.isdecimal() else cls(name)

    def __str__(self) -> str:
        return f"{self.node}:{self.output}"


@cache
def definition_of(operator: str) -> Any:
    """TensorFlow's `OpDef`, or None for an operator that it does not have."""
    try:
        return tf.Graph().op_def_for_type(operator)
    except (RuntimeError, tf.errors.NotFoundError):
        return None


def numpy_dtype(dtype: Any) -> DType:
    dtype = tf.as_dtype(dtype).base_dtype
    floats = (tf.bfloat16, tf.float16, tf.float32, tf.float64)
    if not (dtype.is_bool or dtype.is_integer or dtype in floats):
        raise UnsupportedError(f"tensors of type {dtype.name} are not supported")
    return np.dtype(str(dtype.name))


def declared_shape(message: Any) -> tuple[int | None, ...] | None:
    if message.unknown_rank:
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in message.dim)


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "s": lambda text: text.decode(errors="replace"),
    "i": int,
    "f": float,
    "b": bool,
    "type": int,
    "shape": declared_shape,
    "func": lambda function: function.name,
    "tensor": lambda tensor: tensor,
}


def decode(attribute: Any) -> Any:
    """An `AttrValue` as a Python value. Types stay numbers, and functions become their names."""
    kind = attribute.WhichOneof("value")
    if kind == "list":
        fields = attribute.list.ListFields()
        return [_DECODERS[field.name](item) for field, items in fields for item in items]
    return _DECODERS[kind](getattr(attribute, kind)) if kind in _DECODERS else None


class Node:
    def __init__(self, message: Any) -> None:
        self.message = message
        self.name: str = message.name
        self.operator: str = message.op
        self.definition = definition_of(message.op)
        self.inputs: list[Port] = []
        # Whether a function names one of its outputs in a way that needs the absent definition.
        self.has_unplaced_outputs = False
        self.after = [name[1:] for name in message.input if name.startswith("^")]

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """With defaults filled in, and without the runtime's hints, which start with `_`."""
        given = {name: decode(a) for name, a in self.message.attr.items() if name[:1] != "_"}
        return self.defaults | given

    @property
    def defaults(self) -> dict[str, Any]:
        return _defaults(self.operator)

    def types(self, argument: Any) -> list[int]:
        """The type of each tensor of one argument in the operator's definition."""
        if argument.type_list_attr:
            return list(self.attributes[argument.type_list_attr])
        count = self.attributes[argument.number_attr] if argument.number_attr else 1
        return [argument.type or self.attributes[argument.type_attr]] * int(count)

    @cached_property
    def output_types(self) -> list[int]:
        return [kind for argument in self.definition.output_arg for kind in self.types(argument)]

    def first_output(self, name: str) -> int:
        """Where the output argument `name` starts among all outputs."""
        self.has_unplaced_outputs = self.definition is None
        position = 0
        for argument in self.definition.output_arg if self.definition else ():
            if argument.name == name:
                break
            position += len(self.types(argument))
        return position


@cache
def _defaults(operator: str) -> dict[str, Any]:
    definition = definition_of(operator)
    attributes = definition.attr if definition else ()
    return {a.name: decode(a.default_value) for a in attributes if a.HasField("default_value")}


@dataclass(frozen=True)
class Body:
    """Nodes, the ports at which values enter and leave, and the nodes that run for an effect."""

    nodes: Mapping[str, Node]
    arguments: Sequence[Port]
    results: Sequence[Port]
    effects: Sequence[str] = ()

    @cached_property
    def schedule(self) -> list[Node]:
        return self.needed([*self.results, *map(Port, self.effects)], set(self.arguments))

    def needed(
        self, targets: Iterable[Port], given: Collection[Port], *, data_only: bool = False
    ) -> list[Node]:
        """The nodes that `targets` depend on, each after its inputs. A cycle is cut anywhere."""
        order: list[Node] = []
        seen: set[str] = set()
        pending: list[Port | Node] = [*reversed([*targets])]
        while pending:
            item = pending.pop()
            if isinstance(item, Node):
                order.append(item)
            elif item not in given and item.node not in seen:
                if item.node not in self.nodes:
                    raise InvalidModelError(f"the graph lacks its node '{item.node}'")
                seen.add(item.node)
                node = self.nodes[item.node]
                pending += [
                    node,
                    *reversed(node.inputs),
                    *map(Port, () if data_only else node.after),
                ]
        return order


def graph_nodes(graph: Any) -> dict[str, Node]:
    nodes = {message.name: Node(message) for message in graph.node}
    for node in nodes.values():
        node.inputs = [Port.parse(name) for name in node.message.input if name[:1] != "^"]
    return nodes


class Library:
    """A graph's functions, read when they are first called."""

    def __init__(self, graph: Any) -> None:
        self._messages = {function.signature.name: function for function in graph.library.function}
        self._bodies: dict[str, Body] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._messages

    def implements(self, name: str) -> Any:
        """What `tf.function` was given as `experimental_implements`, or None."""
        return self._messages[name].attr.get("_implements") if name in self._messages else None

    def __getitem__(self, name: str) -> Body:
        if name not in self._messages:
            raise InvalidModelError(f"the graph lacks its function '{name}'")
        if name not in self._bodies:
            self._bodies[name] = _function_body(self._messages[name])
        return self._bodies[name]


def _function_body(function: Any) -> Body:
    nodes = {message.name: Node(message) for message in function.node_def}

    def port(reference: str) -> Port:
        """Inside a function, a tensor is `argument` or `node:output_argument:index`."""
        name, *rest = reference.split(":")
        if not rest or name not in nodes:
            return Port(name)
        return Port(name, nodes[name].first_output(rest[0]) + int(rest[1] if rest[1:] else 0))

    for node in nodes.values():
        node.inputs = [port(name) for name in node.message.input if name[:1] != "^"]
    signature = function.signature
    return Body(
        nodes,
        [Port(argument.name) for argument in signature.input_arg],
        [port(function.ret[result.name]) for result in signature.output_arg],
        [function.control_ret[name] for name in signature.control_output],
    )
