"""Turns TensorFlow 1's loops, which are cycles in the graph, into `While` nodes.

The nodes of one loop are a frame. A loop variable goes `Enter` → `Merge` → `Switch`, and from there
out through `Exit`, or through the body and `NextIteration` back to the `Merge`. The condition lies
between the merges and `LoopCond`. What the loop only reads comes in through a constant `Enter`.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace

import tensorflow as tf

from nnhal_tensorflow.graph.protos import Body, Node, Port


class WhileNode(Node):
    """Its two functions are not in the library."""

    def __init__(self, name: str, enters: Sequence[Node], cond: Body, body: Body) -> None:
        self.functions = {f"{name}/cond": cond, f"{name}/body": body}
        message = tf.compat.v1.NodeDef(name=name, op="While")
        message.attr["cond"].func.name, message.attr["body"].func.name = self.functions
        resource = tf.resource.as_datatype_enum
        message.attr["T"].list.type.extend(
            resource if x.operator == "RefEnter" else x.message.attr["T"].type for x in enters
        )
        super().__init__(message)
        self.inputs = [enter.inputs[0] for enter in enters]
        self.after = [name for enter in enters for name in enter.after]


@dataclass
class _Frame:
    """The first three lists have an entry for each loop variable."""

    enters: list[Node] = field(default_factory=list)
    merges: list[Port] = field(default_factory=list)
    turns: list[Node] = field(default_factory=list)
    constants: list[Node] = field(default_factory=list)
    switches: dict[str, Port] = field(default_factory=dict)
    tests: set[Port] = field(default_factory=set)


def _is(node: Node | None, operator: str, inputs: int = 1) -> bool:
    return bool(
        node and node.operator.removeprefix("Ref") == operator and len(node.inputs) == inputs
    )


def _frames(nodes: Mapping[str, Node]) -> dict[str, _Frame]:
    frames: dict[str, _Frame] = {}
    owners: dict[Port, _Frame] = {}

    def frame_of(enter: Node) -> _Frame:
        return frames.setdefault(str(enter.attributes.get("frame_name")), _Frame())

    def sources(node: Node, operator: str) -> list[Node]:
        return [nodes[port.node] for port in node.inputs if _is(nodes.get(port.node), operator)]

    for node in nodes.values():
        if _is(node, "Enter") and node.attributes["is_constant"]:
            frame_of(node).constants.append(node)
        elif _is(node, "Merge", 2):
            for enter, turn in zip(
                sources(node, "Enter"), sources(node, "NextIteration"), strict=False
            ):
                frame = owners[Port(node.name)] = frame_of(enter)
                frame.enters.append(enter)
                frame.merges.append(Port(node.name))
                frame.turns.append(turn)
    for node in nodes.values():
        if _is(node, "Switch", 2) and node.inputs[0] in owners:
            for test in sources(node, "LoopCond"):
                owners[node.inputs[0]].switches[node.name] = node.inputs[0]
                owners[node.inputs[0]].tests.add(test.inputs[0])
    return {name: frame for name, frame in frames.items() if len(frame.tests) == 1}


def _rewired(node: Node, inputs: Iterable[Port], after: Iterable[str]) -> Node:
    node = copy(node)
    node.inputs, node.after = [*inputs], [*after]
    return node


def without_cycles(body: Body) -> Body:
    """Only the variables that `body` needs are kept. A loop of another form gets refused."""
    needed = {node.name: node for node in body.schedule}
    if not any(_is(node, "NextIteration") for node in needed.values()):
        return body
    frames = _frames(needed)
    inside = {name: merge for frame in frames.values() for name, merge in frame.switches.items()}
    needed = {
        name: _rewired(
            node,
            (inside.get(port.node, port) if port.output == 1 else port for port in node.inputs),
            (inside[other].node if other in inside else other for other in node.after),
        )
        for name, node in needed.items()
    }
    nodes = {**body.nodes, **needed}
    outside: dict[Port, Port] = {}
    for name, frame in frames.items():
        while name in nodes:
            name += "_"
        constants = [Port(enter.name) for enter in frame.constants]
        arguments, turns = [*frame.merges, *constants], [needed[x.name] for x in frame.turns]
        nodes[name] = WhileNode(
            name,
            [needed[enter.name] for enter in (*frame.enters, *frame.constants)],
            Body(nodes, arguments, [*frame.tests]),
            Body(
                nodes,
                arguments,
                [*(turn.inputs[0] for turn in turns), *constants],
                [other for turn in turns for other in turn.after],
            ),
        )
        for switch, merge in frame.switches.items():
            outside[Port(switch)] = Port(name, frame.merges.index(merge))
    for name, node in needed.items():
        if _is(node, "NextIteration"):
            nodes[name] = _rewired(node, (), ())
        elif _is(node, "Exit") and node.inputs[0] in outside:
            identity = tf.compat.v1.NodeDef(name=name, op="Identity", attr=node.message.attr)
            nodes[name] = _rewired(Node(identity), [outside[node.inputs[0]]], ())
    return replace(body, nodes=nodes)
