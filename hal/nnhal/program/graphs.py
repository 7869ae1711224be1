"""A partition's graph in its stored form, and back."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any

from nnhal.errors import UnsupportedError
from nnhal.graph import custom
from nnhal.graph.attributes import Attribute, Kind
from nnhal.graph.constraints import constraints_of
from nnhal.graph.dims import Symbol
from nnhal.graph.nodes import Graph, Node, Operator, Value
from nnhal.graph.operator import HostOperator
from nnhal.graph.types import Array, dtype_number, dtype_of_number
from nnhal.graph.validation import validate
from nnhal.ops import OPERATORS
from nnhal.program.tables import Constant, Reader, Span, Writer, code

INTS, FLOATS, STRING = (code(f"NNHAL_ATTRIBUTE_{kind}") for kind in ("INTS", "FLOATS", "STRING"))
_FOR_DRIVERS = {op.number: op for op in OPERATORS.values() if not issubclass(op, HostOperator)}


def write_graph(
    graph: Graph, symbols: Sequence[Symbol], sources: Mapping[str, str] | None = None
) -> tuple[Array, list[Value]]:
    """The bytes, and the constants that they refer to.

    With the `sources` of a model, it has all that the runtime needs to check sizes and name faults.
    """
    writer = Writer(sources or {})
    tensors: dict[Value, int] = {}
    attributes: dict[Operator, Span] = {}

    def refer(values: Sequence[Value]) -> list[int]:
        tensors.update({v: writer.tensor(v) for v in dict.fromkeys(values) if v not in tensors})
        return [tensors[value] for value in values]

    writer.symbol_refs(symbols)
    inputs = writer.ports(repeat(""), graph.inputs, refer(graph.inputs))
    for node in graph.nodes:
        op = node.op
        if op not in attributes:
            rows = [_attribute(writer, a, getattr(op, a.name)) for a in op.schema()]
            attributes[op] = writer.add("attributes", rows)
        row = (
            op.number,
            op.version if op.namespace else op.since,
            writer.text(op.namespace),
            writer.text(op.name.rpartition(".")[2]),
            writer.add("operands", refer(node.inputs)),
            writer.add("operands", refer(node.outputs)),
            attributes[op],
            writer.origins(node.origins if sources else ()),
            node.typed_by,
        )
        writer.add("operations", [row])
    outputs = writer.ports(repeat(""), graph.outputs, refer(graph.outputs))
    if sources is not None:
        writer.constraints(constraints_of(graph.nodes))
    return writer.finish(inputs, outputs, ""), list(writer.constants)


def write_options(writer: Writer, options: Mapping[str, Any]) -> Span:
    """Those of a driver in C."""
    rows = []
    for name, value in options.items():
        many = isinstance(value, list | tuple)
        floats = any(isinstance(item, float) for item in (value if many else [value]))
        kind: Kind = "str" if isinstance(value, str) else "float" if floats else "int"
        rows.append(_attribute(writer, Attribute(name, kind, many, (), None), value))
    return writer.add("attributes", rows)


def _attribute(writer: Writer, attribute: Attribute, value: Any) -> tuple[int, int, Span]:
    name, items = writer.text(attribute.name), attribute.items(value)
    if attribute.kind == "float":
        return name, FLOATS, writer.add("reals", items)
    if attribute.kind == "str":
        return name, STRING, (writer.text(value), 1)
    return (
        name,
        INTS,
        writer.dims([*map(dtype_number, items)] if attribute.kind == "dtype" else items),
    )


def read_graph(reader: Reader, constants: Sequence[Constant]) -> Graph:
    """Checked as a model's is."""
    values = []
    for index, row in enumerate(reader.tensors):
        values.append(value := Value(reader.type(index)))
        if row.constant:
            data, value.id, _ = constants[row.constant - 1]
            value.data = data.reshape(-1).view(value.dtype).reshape(value.type.static_shape)

    def pick(span: Any) -> tuple[Value, ...]:
        return tuple(values[index] for index in reader.rows("operands", span))

    inputs, outputs = (
        tuple(values[port.tensor] for port in reader.rows("ports", span))
        for span in (reader.header.inputs, reader.header.outputs)
    )
    nodes = tuple(
        Node(_operator(reader, row), pick(row.inputs), pick(row.outputs), reader.names(row.origins))
        for row in reader.operations
    )
    validate(graph := Graph(inputs, nodes, outputs), map(reader.symbol, range(len(reader.symbols))))
    return graph


def read_attributes(reader: Reader, operation: Any) -> dict[str, Sequence[Any]]:
    return {
        reader.string(row.name): reader.shape(row.items)
        if row.kind == INTS
        else reader.rows("reals", row.items)
        if row.kind == FLOATS
        else [reader.string(row.items.first)]
        for row in reader.rows("attributes", operation.attributes)
    }


def _operator(reader: Reader, row: Any) -> Operator:
    name = f"{reader.string(row.domain)}.{reader.string(row.name)}"
    definition = _FOR_DRIVERS.get(row.number) or custom.versions(name).get(row.version)
    if definition is None:
        raise UnsupportedError(f"it has the operator {name.lstrip('.')}, which is not installed")
    stored, attributes = read_attributes(reader, row), {}
    for attribute in definition.schema():
        items = stored[attribute.name]
        items = [*map(dtype_of_number, items)] if attribute.kind == "dtype" else items
        attributes[attribute.name] = items if attribute.many else items[0]
    return definition(**attributes)
