"""What a model can still do when a device, such as a recorder, gives zeros for its results."""

from collections.abc import Mapping

from nnhal import ops
from nnhal.errors import UnsupportedError
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.model.network import Network


def without_results(network: Network, graph: Graph, zeroed: Mapping[Node, str]) -> Graph:
    """`graph` without the checks that zeros would fail. `zeroed` has those nodes' devices.

    Refuses control flow that depends on data, since zeros would choose another path, and sizes
    that are read from results. An operator that selects, such as NonZero, selects among zeros.
    """
    data: set[Value] = set(graph.inputs)
    zeros: set[Value] = set(graph.inputs[len(network.input_names) :])
    kept, refused = [], []
    for node in graph.nodes:
        spoilt = not zeros.isdisjoint(node.inputs)
        if node.op.subgraphs:
            inner = [part for part in Graph((), (node,), ()).walk() if part is not node]
            fixed = isinstance(node.op, ops.If) and node.inputs[0] not in data
            if not fixed or any(p.op.subgraphs or p.op.binds or p.op.has_effect for p in inner):
                refused.append(node)
            spoilt = True
        elif spoilt and isinstance(node.op, ops.ReadSizes):
            refused.append(node)
        if spoilt or node in zeroed:
            zeros.update(node.outputs)
        if spoilt or not data.isdisjoint(node.inputs):
            data.update(node.outputs)
        if not (spoilt and isinstance(node.op, ops.Check)):
            kept.append(node)
    if refused:
        listed = "".join(f"\n  {network.describe(n.origins)}: {n.op.name}" for n in refused)
        raise UnsupportedError(
            f"device '{next(iter(zeroed.values()))}' executes nothing, so it cannot follow "
            f"data-dependent control flow or sizes:{listed}\n"
            "Have it forward its calls to a real device."
        )
    return Graph(graph.inputs, tuple(kept), graph.outputs)
