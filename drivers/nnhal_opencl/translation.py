"""From an nnhal graph to a plan."""

import numpy as np

from nnhal import UnsupportedError
from nnhal.driver import Graph
from nnhal_opencl.capabilities import Capabilities
from nnhal_opencl.fusion import Fused, fuse
from nnhal_opencl.lowerings import custom, lowers, lowers_fused
from nnhal_opencl.plan import Plan


def translate(device: Capabilities, graph: Graph) -> Plan:
    plan = Plan(device)
    for entry in fuse(graph):
        try:
            _lower(plan, entry)
        except UnsupportedError as refusal:
            refusal.operation = entry.index
            raise
    return plan


def refusals(device: Capabilities, graph: Graph) -> list[str | None]:
    answers: list[str | None] = []
    for node in graph.nodes:
        try:
            translate(device, Graph((), (node,), node.outputs))
        except (UnsupportedError, MemoryError) as refusal:
            answers.append(str(refusal))
        else:
            answers.append(None)
    return answers


def _lower(plan: Plan, entry: Fused) -> None:
    plan.node, node, op = entry.index, entry.node, entry.node.op
    doubles = any(value.dtype == np.float64 for value in node.inputs + node.outputs)
    if doubles and not (plan.device.doubles or op.moves_data):
        raise UnsupportedError("the device has no float64")
    table = lowers_fused if type(op) in lowers_fused else lowers
    if op.namespace and not node.quantized:
        custom.lower(plan, node)
    elif reason := table.refusal(node):
        raise UnsupportedError(reason)
    else:
        table[type(op)](plan, op, entry if table is lowers_fused else node)
