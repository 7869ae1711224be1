"""SavedModels of TensorFlow 1 and 2, read from their graph and checkpoint.

`tf.saved_model.load` is not used: it rebuilds Python objects, which fails for many older files.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from nnhal import InvalidArgumentError, InvalidModelError, Model, UnsupportedError
from nnhal.adapter import Request, Slot
from nnhal_tensorflow.formats import SAVED_MODEL_FILES
from nnhal_tensorflow.graph.protos import Library, Node, Port, declared_shape, graph_nodes
from nnhal_tensorflow.sources import checkpoint, stored
from nnhal_tensorflow.sources.tables import stored_tables
from nnhal_tensorflow.translation.assembly import Program

_DEFAULT_SIGNATURE = "serving_default"
_SETUP_SIGNATURE = "__saved_model_init_op"


def chosen(request: Request) -> tuple[Path, Any, Any]:
    """The file of the graphs, the graph that serves, and the signature that is asked for."""
    file = request.source
    if file.is_dir():
        file = next(file / name for name in SAVED_MODEL_FILES if (file / name).exists())
    meta = _meta_graph(file)
    names = sorted(name for name in meta.signature_def if not name.startswith("__saved_model_"))
    return file, meta, meta.signature_def[pick_signature(names, request.signature)]


def convert(request: Request) -> Model:
    request.forbid("a SavedModel", "inputs", "outputs")
    file, meta, signature = chosen(request)
    nodes, library = graph_nodes(meta.graph_def), Library(meta.graph_def)
    fed, outputs = _ports(signature.inputs), _ports(signature.outputs)
    fed, outputs = _in_source_order(nodes, library, fed, outputs)
    declared = {}
    for name, port in fed.items():
        info = signature.inputs[name]
        declared[name] = port, stored.spec_of(declared_shape(info.tensor_shape), info.dtype, name)
    inputs, constants = stored.feed(declared, request)
    variables = checkpoint.variables(file.parent, nodes, library, meta.saver_def.restore_op_name)
    setup = meta.signature_def.get(_SETUP_SIGNATURE)
    starts = [Port.parse(info.name).node for info in setup.outputs.values()] if setup else []
    tables = stored_tables(nodes, library, starts)
    program = Program(nodes, library, inputs, outputs, {**tables, **variables, **constants})
    return program.build({name: Slot(index) for index, name in enumerate(outputs)})


def pick_signature(names: Sequence[str], wanted: str | None) -> str:
    if not names:
        raise UnsupportedError(
            "the SavedModel has no signatures; load it with tf.saved_model.load, "
            "and convert one of its functions"
        )
    name = wanted if wanted is not None else names[0] if len(names) == 1 else _DEFAULT_SIGNATURE
    if name not in names:
        raise InvalidArgumentError(
            f"the SavedModel has no signature '{name}'; set `signature` to one of {list(names)}"
        )
    return name


def _meta_graph(file: Path) -> Any:
    graphs = stored.parse(file, SavedModel(), "a SavedModel").meta_graphs
    if not graphs:
        raise InvalidModelError(f"{file} is truncated, damaged, or not a SavedModel")
    return max(graphs, key=lambda g: ("serve" in g.meta_info_def.tags, -len(g.meta_info_def.tags)))


def _ports(tensors: Mapping[str, Any]) -> dict[str, Port]:
    """A signature has no order, so this is by name, with `x2` before `x10`."""

    def natural(name: str) -> list[str]:
        return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]

    for name, info in tensors.items():
        if not info.name:
            raise UnsupportedError(
                f"'{name}' is sparse or ragged; only dense tensors are supported"
            )
    return {name: Port.parse(tensors[name].name) for name in sorted(tensors, key=natural)}


def _in_source_order(
    nodes: Mapping[str, Node], library: Library, inputs: dict[str, Port], outputs: dict[str, Port]
) -> tuple[dict[str, Port], dict[str, Port]]:
    """TensorFlow 2 wraps the saved function in one that sorts by name. This undoes that."""
    callers = {port.node for port in outputs.values()}
    outer = nodes.get(callers.pop()) if len(callers) == 1 else None
    name = outer.attributes.get("f") if outer else None
    if outer is None or not isinstance(name, str) or "signature_wrapper" not in name:
        return inputs, outputs
    wrapper = library[name]
    calls = [node for node in wrapper.schedule if "PartitionedCall" in node.operator]
    if len(calls) != 1:
        return inputs, outputs
    inside = dict(zip(outer.inputs, wrapper.arguments, strict=False))
    taken = {port: position for position, port in enumerate(calls[0].inputs)}
    given = [wrapper.nodes.get(port.node) for port in wrapper.results]
    places = {i: node.inputs[0].output for i, node in enumerate(given) if node and node.inputs}

    def ordered(ports: dict[str, Port], positions: list[int]) -> dict[str, Port]:
        # The members of a dict arrive sorted as text, which tells nothing.
        names = [name for _, name in sorted(zip(positions, ports, strict=True))]
        return ports if names == sorted(names) else {name: ports[name] for name in names}

    return (
        ordered(inputs, [taken.get(inside.get(port, port), 0) for port in inputs.values()]),
        ordered(outputs, [places.get(port.output, 0) for port in outputs.values()]),
    )
