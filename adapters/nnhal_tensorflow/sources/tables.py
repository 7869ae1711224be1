"""Finds the contents of lookup tables."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from itertools import product
from typing import Any

import tensorflow as tf

from nnhal import UnsupportedError
from nnhal.adapter import Array
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.graph.operands import Table
from nnhal_tensorflow.graph.protos import Body, Library, Node, Port
from nnhal_tensorflow.translation.interpreter import Frame

_INITIALIZERS = ("InitializeTable", "InitializeTableV2", "LookupTableImport", "LookupTableImportV2")


def is_table(node: Node) -> bool:
    """A model that was loaded and saved again gets each of its tables from a function."""
    if node.operator == "StatefulPartitionedCall" and not node.inputs:
        return node.attributes.get("Tout") == [tf.resource.as_datatype_enum]
    return "HashTable" in node.operator


def stored_tables(
    nodes: Mapping[str, Node], library: Library, setup: Iterable[str] = ()
) -> dict[Port, Table]:
    """The tables of a graph, as its initializers and the nodes `setup` fill them."""
    tables = {Port(name): Table(fillable=True) for name, node in nodes.items() if is_table(node)}
    if tables:
        initializers = [name for name, node in nodes.items() if node.operator in _INITIALIZERS]
        body = Body(nodes, [*tables], [], [*initializers, *setup])
        Frame(GraphBuilder(), library, body, tables).results()
    return {port: Table(table.load) for port, table in tables.items()}


def live_table(handle: Any) -> Table:
    return Table(cache(partial(_export, handle)))


def _export(handle: Any) -> tuple[Array, Array]:
    # An export with the wrong types would crash TensorFlow, but a search checks them.
    values = tf.int64, tf.int32, tf.float32, tf.float64, tf.bool
    for key, value in product((tf.int64, tf.int32), values):
        with suppress(tf.errors.OpError):
            try:
                tf.raw_ops.LookupTableFindV2(
                    table_handle=handle, keys=tf.zeros([0], key), default_value=tf.zeros([], value)
                )
            except tf.errors.InvalidArgumentError as error:
                # Only a table of vectors finds fault with nothing but the default's shape.
                if "for default value" not in error.message:
                    continue
            found = tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=key, Tvalues=value)
            return found.keys.numpy(), found.values.numpy()
    raise UnsupportedError("only tables from integers to numbers are supported")
