"""A TorchScript graph as plain data."""

from __future__ import annotations

import re
from collections import namedtuple
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from nnhal import UnsupportedError
from nnhal_torch.capture.packed_weights import unpacked
from nnhal_torch.capture.torchscript.scalars import traced_constant
from nnhal_torch.internals import without_modes


@dataclass(frozen=True, slots=True)
class Node:
    """Values go by number. `kind` is such as `aten::add`, and `overload` such as `Tensor`."""

    kind: str
    overload: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    blocks: tuple[Block, ...]
    # What the kind needs beside its inputs: a constant, an attribute's name, a tuple's class.
    detail: Any
    # The path of the submodule that the node was inlined from.
    source: str


@dataclass(frozen=True, slots=True)
class Block:
    inputs: tuple[int, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.walk()

    def reads(self) -> set[int]:
        """The values that it or a block inside it uses."""
        inner = (x for node in self.nodes for block in node.blocks for x in block.reads())
        return {*self.outputs, *(x for node in self.nodes for x in node.inputs), *inner}

    @property
    def raises(self) -> bool:
        return any(node.kind == "prim::RaiseException" for node in self.nodes)


def read(function: Any) -> Block:
    """The body of a method or a function, with all that it calls inlined."""
    with without_modes():
        # Values point into the graph without keeping it alive.
        graph = function.inlined_graph
        return _block(graph)


def _numbers(values: Any) -> tuple[int, ...]:
    return tuple(value.unique() for value in values)


def _block(block: Any) -> Block:
    nodes = tuple(map(_node, block.nodes()))
    return Block(_numbers(block.inputs()), nodes, _numbers(block.outputs()))


def _node(node: Any) -> Node:
    if re.search("mkldnn|prepack", node.kind(), re.IGNORECASE):
        raise UnsupportedError(
            f"the TorchScript graph has {node.kind()}, as after optimize_for_inference or "
            "optimize_for_mobile. Convert the script from before that step."
        )
    overload = re.match(r"\w+::\w+\.(\w+)\(", node.schema())
    return Node(
        node.kind(),
        overload[1] if overload else "default",
        _numbers(node.inputs()),
        _numbers(node.outputs()),
        tuple(map(_block, node.blocks())),
        _detail(node),
        ".".join(re.findall(r"\b(?!SELF\(|UNKNOWN_INSTANCE\()(\w+)\(", node.getModuleHierarchy())),
    )


def _detail(node: Any) -> Any:
    match node.kind():
        case "prim::Constant":
            return traced_constant(unpacked(node.output().toIValue()))
        case "prim::GetAttr" | "prim::SetAttr" | "prim::CallMethod":
            return node.s("name")
        case "prim::TupleConstruct":
            return _tuple_class(node.output().type())
        case "prim::ConstantChunk":
            return node.i("chunks"), node.i("dim")
        case "prim::CreateObject":
            return node.output().type().qualified_name()
        case "prim::isinstance":
            return re.findall(r"\[types=\[(.*)\]\]\(", str(node))[0]
    return None


def _tuple_class(kind: torch.TupleType) -> Any:
    """What makes such a tuple from a list. PyTorch tells a named tuple's fields only as text."""
    text = kind.str()
    if not text.startswith("NamedTuple"):
        return tuple
    outermost = text.removeprefix("NamedTuple(")
    while "(" in outermost:
        outermost = re.sub(r"\([^()]*\)", "", outermost)
    fields = re.findall(r"(\w+) :", outermost)
    named: Any = namedtuple(kind.annotation_str.rpartition(".")[2], fields)  # type: ignore[misc]
    return lambda items: named(*items)
