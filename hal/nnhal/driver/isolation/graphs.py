"""A graph on its way to a worker. Its constants travel apart, each once for a context."""

import pickle
from collections.abc import Collection, Sequence

import cloudpickle
import numpy as np

from nnhal.graph.nodes import Graph, Node, Value
from nnhal.model.container import raw_bytes


def pack(graph: Graph, known: Collection[int] = ()) -> tuple[list[bytes | memoryview], list[int]]:
    """The parts of a message, and the ids of the constants in them: those that are not `known`."""
    values: dict[Value, int] = {}

    def refer(used: Sequence[Value]) -> list[int]:
        return [values.setdefault(value, len(values)) for value in used]

    nodes = [(n.op, refer(n.inputs), refer(n.outputs), n.origins) for n in graph.nodes]
    borders = refer(graph.inputs), refer(graph.outputs)
    fresh = {v.id: raw_bytes(v.data) for v in values if v.data is not None and v.id not in known}
    listed = [(value.type, None if value.data is None else value.id) for value in values]
    # A custom operator's class may be in the main script, which a worker does not run.
    outline = cloudpickle.dumps((listed, list(fresh), nodes, borders))
    return [outline, *fresh.values()], list(fresh)


def unpack(parts: Sequence[memoryview], constants: dict[int, Value]) -> Graph:
    """`constants` has the known ones under the host's ids, and gains the others."""
    listed, fresh, nodes, (inputs, outputs) = pickle.loads(parts[0])
    contents = dict(zip(fresh, parts[1:], strict=True))
    values = []
    for tensor, number in listed:
        if number in contents and number not in constants:
            data = np.frombuffer(contents[number], tensor.dtype).reshape(tensor.static_shape)
            constants[number] = Value(tensor, data)
        values.append(Value(tensor) if number is None else constants[number])

    def pick(indices: list[int]) -> tuple[Value, ...]:
        return tuple(values[index] for index in indices)

    made = tuple(Node(op, pick(ins), pick(outs), origins) for op, ins, outs, origins in nodes)
    return Graph(pick(inputs), made, pick(outputs))
