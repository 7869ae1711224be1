"""Asks a provider what it runs, by opening sessions."""

from collections.abc import Hashable, Sequence

import numpy as np

import nnhal
from nnhal import UnsupportedError, ops
from nnhal.driver import Graph, Node, Settings, TensorType, Value, memory_errors
from nnhal_onnxruntime.context import Context
from nnhal_onnxruntime.emitter import Emitter
from nnhal_onnxruntime.lowerings import lowers

# The CPU provider's answers, which depend only on operators, their modes and element types.
_cpu_answers: dict[Hashable, str | None] = {}


def refusals(context: Context, graph: Graph) -> list[str | None]:
    answers: dict[Node, str | None] = {}
    for node in graph.nodes:
        emit = Emitter(context.name, context.saturates)
        try:
            lowers.translate(emit, [node], node.outputs)
        except UnsupportedError as refusal:
            answers[node] = str(refusal)
            continue
        if context.on_cpu:
            types = [value.dtype for value in node.inputs + node.outputs]
            modes = (attribute.s for emitted in emit.nodes for attribute in emitted.attribute)
            key = (*types, *(emitted.op_type for emitted in emit.nodes), *filter(None, modes))
            if key not in _cpu_answers:
                _cpu_answers[key] = _objection(context, [node])
            answers[node] = _cpu_answers[key]
    answers |= _bisect(context, [node for node in graph.nodes if node not in answers])
    return [answers.get(node) for node in graph.nodes]


def _bisect(context: Context, nodes: Sequence[Node]) -> dict[Node, str | None]:
    """Providers that compile judge whole graphs, and take long, so they see the largest first."""
    objection = _objection(context, nodes) if nodes else None
    if objection is None or len(nodes) == 1:
        return dict.fromkeys(nodes, objection)
    half = len(nodes) // 2
    return _bisect(context, nodes[:half]) | _bisect(context, nodes[half:])


def _objection(context: Context, nodes: Sequence[Node]) -> str | None:
    read = {value for node in nodes for value in node.inputs}
    unread = [value for node in nodes for value in node.outputs if value not in read]
    translation = context.translate(nodes, unread)
    try:
        if translation.outputs:
            with memory_errors():
                context.open(translation.model, translation.weights, optimize=not context.on_cpu)
    except (nnhal.Error, MemoryError):
        raise
    except Exception as error:
        detail = str(error).rpartition(" : ")[2].strip()
        return f"the {context.name} provider refuses it for {nodes[0].inputs[0].dtype}: {detail}"
    return None


def starts(name: str) -> bool:
    """Whether the provider finds its libraries and its hardware."""
    x, y = (Value(TensorType(np.dtype(np.float32), (1,))) for _ in range(2))
    context = Context(name, Settings())
    try:
        context.open(context.translate([Node(ops.Add(), (x, x), (y,))], [y]).model, whole=False)
    except Exception:
        return False
    return True
