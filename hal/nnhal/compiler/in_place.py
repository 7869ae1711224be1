"""Finds the states that a run may write in place, since a failure would do them no harm."""

from collections import defaultdict

from nnhal import ops
from nnhal.graph.nodes import Node, Value
from nnhal.model.network import Network


def appended_states(network: Network) -> set[Value]:
    """The caches that are written only past a length in state, and read only up to a length."""
    graph = network.graph
    before = graph.inputs[len(network.input_names) :]
    after = dict(zip(before, graph.outputs[len(network.output_names) :], strict=True))
    makers = {value: node for node in graph.nodes for value in node.outputs}
    readers = defaultdict[Value, list[Node | None]](list)
    for node in graph.nodes:
        for value in node.inputs:
            readers[value].append(node)
    for value in graph.outputs:
        readers[value].append(None)

    def is_state(value: Value) -> bool:
        while value in makers and isinstance(makers[value].op, ops.Reshape | ops.Cast):
            value = makers[value].inputs[0]
        return value in after

    def is_appended(cache: Value) -> bool:
        write = readers[cache][0] if len(readers[cache]) == 1 else None
        if not (write and isinstance(write.op, ops.CacheWrite) and write.inputs[0] is cache):
            return False
        (written,) = write.outputs
        others = [node for node in readers[written] if node]
        return (
            written is after[cache]
            and is_state(write.inputs[2])
            and len(readers[written]) == len(others) + 1
            and all(
                isinstance(node.op, ops.CacheAttention)
                and written not in (node.inputs[0], *node.inputs[3:])
                for node in others
            )
        )

    return set(filter(is_appended, before))
