"""Frozen graphs: a `GraphDef` with its weights inside."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import tensorflow as tf

from nnhal import InvalidArgumentError, InvalidModelError, Model
from nnhal.adapter import Request
from nnhal_tensorflow.formats import label
from nnhal_tensorflow.graph.protos import Body, Library, Node, Port, graph_nodes
from nnhal_tensorflow.sources import stored
from nnhal_tensorflow.sources.tables import stored_tables
from nnhal_tensorflow.translation.assembly import Program

_PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_NEVER_OUTPUTS = (*_PLACEHOLDERS, "Const", "Assign", "PlaceholderWithDefault")
# Up to this version of the format, a placeholder's empty shape meant an unknown one.
_LAST_VERSION_WITHOUT_SCALARS = 21


def convert(request: Request) -> Model:
    request.forbid("a frozen graph", "signature")
    graph = request.source
    if isinstance(graph, Path | bytes):
        graph = stored.parse(graph, tf.compat.v1.GraphDef(), "a TensorFlow graph")
        if not graph.node or not all(node.name and node.op for node in graph.node):
            raise InvalidModelError(
                f"{label(request.source)} is damaged, or not a TensorFlow graph"
            )
    nodes = graph_nodes(graph)
    outputs = _ports(nodes, request.outputs or _ends(nodes), "outputs")
    # A placeholder with a default is an input only where the caller speaks of it.
    spoken_of = [name for name in request.kwargs if Port.parse(name).node in nodes]
    cuts = _ports(nodes, [*(request.inputs or ()), *spoken_of], "inputs")
    if request.inputs is None:
        cuts = _with_decoded_audio(nodes, outputs, cuts)
    needed = Body(nodes, [], []).needed(outputs.values(), {*cuts.values()}, data_only=True)
    open_ = {node.name for node in needed if node.operator in _PLACEHOLDERS}
    if request.inputs is None:
        named = {port: name for name, port in cuts.items()}
        ports = [Port(name) for name in nodes if name in open_ or Port(name) in named]
        cuts = {named.get(port, str(port)): port for port in [*ports, *named]}
    elif open_:
        raise InvalidArgumentError(
            f"the outputs also depend on {sorted(open_)}; add them to `inputs`, or cut elsewhere"
        )
    declared = {name: (port, _spec(graph, nodes, port)) for name, port in cuts.items()}
    inputs, constants = stored.feed(declared, request)
    way_out = "Cut them off the graph with `inputs` and `outputs`, and compute them outside it."
    library = Library(graph)
    tables = stored_tables(nodes, library)
    return Program(nodes, library, inputs, outputs, {**tables, **constants}, (), way_out).build()


def _with_decoded_audio(
    nodes: Mapping[str, Node], outputs: Mapping[str, Port], cuts: Mapping[str, Port]
) -> dict[str, Port]:
    """In place of a `.wav` file, a model takes what `DecodeWav` gives: samples, and their rate."""
    needed = Body(nodes, [], []).needed(outputs.values(), {*cuts.values()}, data_only=True)
    read = {port for node in needed for port in node.inputs} | {*outputs.values()}
    decoded = sorted(port for port in read if nodes[port.node].operator == "DecodeWav")
    names = {port: str(port) for port in decoded} | {port: name for name, port in cuts.items()}
    return {name: port for port, name in names.items()}


def _ends(nodes: Mapping[str, Node]) -> list[str]:
    """The first output of each node that nothing reads."""
    used = {port.node for node in nodes.values() for port in node.inputs}
    used.update(name for node in nodes.values() for name in node.after)
    ends = [
        str(Port(name))
        for name, node in nodes.items()
        if name not in used
        and node.operator not in _NEVER_OUTPUTS
        and (node.definition is None or node.definition.output_arg)
        and not _is_spare(nodes, node)
    ]
    if not ends:
        raise InvalidModelError("the graph has no outputs: it may be truncated")
    return ends


def _is_spare(nodes: Mapping[str, Node], node: Node) -> bool:
    """Whether the node only repeats a weight, or marks a branch of a condition."""
    source = nodes.get(node.inputs[0].node) if node.operator == "Identity" and node.inputs else None
    return source is not None and source.operator in ("Const", "Switch")


def _ports(nodes: Mapping[str, Node], names: Sequence[str], role: str) -> dict[str, Port]:
    ports = {name: Port.parse(str(name)) for name in names}
    for name, port in ports.items():
        node = nodes.get(port.node)
        if node is None or (node.definition and port.output >= len(_output_types(node))):
            alike = " or ".join(f"'{n}:0'" for n in get_close_matches(port.node, nodes, n=3))
            hint = f"; did you mean {alike}?" if alike else ""
            raise InvalidArgumentError(f"`{role}`: the graph has no tensor '{name}'{hint}")
    if role == "inputs" and len({*ports.values()}) < len(ports):
        raise InvalidArgumentError(f"`inputs` names a tensor twice: {[*ports]}")
    return ports


def _output_types(node: Node) -> list[int]:
    try:
        return node.output_types
    except (KeyError, TypeError, ValueError) as error:
        raise InvalidModelError(f"{node.operator} ({node.name}) is malformed: {error!r}") from None


def _spec(graph: Any, nodes: Mapping[str, Node], port: Port) -> Any:
    node = nodes[port.node]
    if node.definition is None:
        return tf.TensorSpec(None, tf.float32)
    if node.operator.startswith("Placeholder"):
        shape = node.attributes.get("shape")
        if shape == () and _has_no_scalars(graph, nodes):
            shape = None if node.operator in _PLACEHOLDERS else shape
    else:
        shape = _inferred_shape(graph, nodes, port)
    return stored.spec_of(shape, _output_types(node)[port.output], str(port))


def _has_no_scalars(graph: Any, nodes: Mapping[str, Node]) -> bool:
    """Freezing may drop the version, but only a newer graph has a shape that is partly known."""
    shapes = (
        node.attributes.get("shape") for node in nodes.values() if node.operator == "Placeholder"
    )
    partly_known = any(None in shape for shape in shapes if isinstance(shape, tuple))
    return graph.versions.producer <= _LAST_VERSION_WITHOUT_SCALARS and not partly_known


def _inferred_shape(graph: Any, nodes: Mapping[str, Node], port: Port) -> Any:
    """What TensorFlow's own inference says of a tensor. Importing a graph runs none of it."""
    before = tf.compat.v1.GraphDef(
        node=[node.message for node in Body(nodes, [], [port]).schedule],
        library=graph.library,
        versions=graph.versions,
    )
    try:
        with tf.Graph().as_default():
            return tf.import_graph_def(before, return_elements=[str(port)])[0].shape
    except (ValueError, tf.errors.OpError):
        return None
