"""From a model to a graph that a driver can take."""

from nnhal.errors import InvalidArgumentError
from nnhal.graph.nodes import Graph
from nnhal.graph.operator import HostOperator
from nnhal.model.model import Model, network_of


def graph_of(model: Model) -> Graph:
    """The model's graph as it was built, for direct access to a device."""
    graph = network_of(model).graph
    computed = {value for node in graph.nodes for value in node.outputs}
    if graph.symbols or any(isinstance(node.op, HostOperator) for node in graph.nodes):
        raise InvalidArgumentError("a driver takes neither symbolic sizes nor host operators")
    if len(computed.intersection(graph.outputs)) != len(graph.outputs):
        raise InvalidArgumentError("for a driver, each output must be a distinct operator result")
    return graph
