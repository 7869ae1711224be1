"""Finds a SavedModel's variables and mutable tables, by following its restore operation."""

from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from nnhal import InvalidModelError
from nnhal.adapter import Array
from nnhal_tensorflow.graph.operands import Table, Variable
from nnhal_tensorflow.graph.protos import Body, Library, Node, Port, numpy_dtype
from nnhal_tensorflow.sources.stored import require_fetched
from nnhal_tensorflow.sources.tables import is_table

_HANDLES = ("VarHandleOp", "VariableV2", "Variable")
_RESTORING = ("Assign", "AssignVariableOp", "LookupTableImport", "LookupTableImportV2")


class _Entry(NamedTuple):
    """A tensor of the checkpoint, and the part of it that a partitioned variable holds."""

    key: str
    part: str


def variables(
    folder: Path, nodes: Mapping[str, Node], library: Library, restore: str
) -> dict[Port, Variable | Table]:
    entries: dict[str, list[_Entry]] = {}
    try:
        _follow(
            Body(nodes, [], [], [Port.parse(restore).node] if restore else []), [], library, entries
        )
    except (AttributeError, LookupError, RecursionError, TypeError) as error:
        raise InvalidModelError(
            f"{folder}: the restore operation is malformed: {error!r}"
        ) from None
    reader = cache(partial(tf.train.load_checkpoint, str(folder / "variables" / "variables")))

    def load(entry: _Entry) -> Array:
        try:
            numpy_dtype(reader().get_variable_to_dtype_map()[entry.key])
            return np.asarray(reader().get_tensor(entry.key)[tuple(_slices(entry.part))])
        except (tf.errors.OpError, LookupError, RuntimeError, ValueError) as error:
            for file in folder.glob("variables/variables.*"):
                with file.open("rb") as opened:
                    require_fetched(opened.read(64), file)
            raise InvalidModelError(
                f"the variables of {folder} are missing, truncated or damaged: {error}"
            ) from None

    def holder(name: str, first: _Entry, values: _Entry | None = None) -> Variable | Table:
        if values is None:
            return Variable(name, cache(partial(load, first)))
        return Table(cache(lambda: (load(first), load(values))))

    found = {name: holder(name, *parts) for name, parts in entries.items()}
    handles = ((node, _identity(node)) for node in nodes.values() if _is_handle(node))
    return {Port(node.name): found[name] for node, name in handles if name in found}


def _is_handle(node: Node) -> bool:
    return node.operator in _HANDLES or is_table(node)


def _identity(handle: Node) -> str:
    """Nodes with one `shared_name` are one variable."""
    return str(handle.attributes.get("shared_name") or handle.name)


def _slices(part: str) -> list[slice]:
    """`part` is empty, or the whole shape and then `start,length` or `-` for each axis."""
    spans = [span.partition(",") for span in part.rpartition(" ")[2].split(":") if span]
    return [slice(int(a), int(a) + int(n)) if n else slice(None) for a, _, n in spans]


def _follow(
    body: Body, arguments: list[Any], library: Library, entries: dict[str, list[_Entry]]
) -> None:
    """Notes which entries each variable or table is assigned. Only names travel along the edges."""
    held: dict[Port, Any] = dict(zip(body.arguments, arguments, strict=False))
    for node in body.schedule:
        inputs: list[Any] = [held.get(port) for port in node.inputs]
        outputs: list[Any] = []
        if _is_handle(node):
            outputs = [_identity(node)]
        elif node.operator == "Const":
            value = node.attributes["value"]
            strings = value.dtype == tf.string.as_datatype_enum
            outputs = [tf.make_ndarray(value).ravel()] if strings else []
        elif node.operator == "RestoreV2":
            outputs = [_Entry(k.decode(), p.decode()) for k, p in zip(*inputs[1:], strict=False)]
        elif node.operator in ("Identity", "IdentityN"):
            outputs = inputs
        elif node.operator in _RESTORING and all(isinstance(x, _Entry) for x in inputs[1:]):
            entries[str(inputs[0])] = inputs[1:]
        elif "PartitionedCall" in node.operator:
            _follow(library[node.attributes["f"]], inputs, library, entries)
        held.update((Port(node.name, i), output) for i, output in enumerate(outputs))
