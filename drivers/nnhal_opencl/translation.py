"""From an nnhal graph to a plan."""

import numpy as np

import nnhal
from nnhal import ops
from nnhal.driver import Graph
from nnhal_opencl.capabilities import Capabilities
from nnhal_opencl.fusion import Fused, fuse
from nnhal_opencl.lowerings import FUSED_LOWERINGS, LOWERINGS, custom
from nnhal_opencl.plan import Plan, Refusal


def translate(device: Capabilities, graph: Graph) -> Plan:
    plan = Plan(device)
    for entry in fuse(graph):
        try:
            _lower(plan, entry)
        except Refusal as refusal:
            raise nnhal.UnsupportedError(str(refusal), operation=entry.index) from None
    return plan


def refusals(device: Capabilities, graph: Graph) -> list[str | None]:
    answers: list[str | None] = []
    for index, node in enumerate(graph.nodes):
        try:
            _lower(Plan(device), Fused(index, node, node.output))
        except Refusal as refusal:
            answers.append(str(refusal))
        else:
            answers.append(None)
    return answers


def _lower(plan: Plan, entry: Fused) -> None:
    plan.node, node, op = entry.index, entry.node, entry.node.op
    if node.quantized and not isinstance(op, ops.Quantize | ops.Dequantize):
        raise Refusal("quantized tensors are only converted, not computed with")
    doubles = any(value.dtype == np.float64 for value in node.inputs + node.outputs)
    if doubles and not (plan.device.doubles or op.moves_data):
        raise Refusal("the device has no float64")
    if type(op) in FUSED_LOWERINGS:
        FUSED_LOWERINGS[type(op)](plan, op, entry)
    elif type(op) in LOWERINGS:
        LOWERINGS[type(op)](plan, op, node)
    elif op.namespace:
        custom.lower(plan, node)
    else:
        raise Refusal(f"there is no kernel for {op.name}")
