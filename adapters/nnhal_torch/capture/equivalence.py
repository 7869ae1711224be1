"""Whether two traces of a module make the same calls."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch

from nnhal_torch.capture.trace import Trace
from nnhal_torch.internals import aten, pytree, schema_of
from nnhal_torch.storages import identity
from nnhal_torch.tensors import snapshot
from nnhal_torch.translation.schemas import spelled_out

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
# Tracing leaves these out where it can tell that they change nothing.
_IDLE_IF_SAME_SHAPE = {
    aten.alias,
    aten.slice,
    aten.contiguous,
    aten.expand,
    aten.reshape,
    aten.view,
}


def agree(first: Trace, second: Trace, points: Sequence[Sequence[Sequence[int]]]) -> bool:
    """Sizes in the calls are compared at `points`, each of which has a shape for each input."""
    numbers: dict[Hashable, int] = {}
    return _effects(first, points, numbers) == _effects(second, points, numbers)


def _effects(
    trace: Trace, points: Sequence[Sequence[Sequence[int]]], numbers: dict[Hashable, int]
) -> list[int]:
    """Numbers for the graph's writes and results. Equal computations get equal numbers."""
    substitutions = [trace.substitution(shapes) for shapes in points]
    seen: dict[torch.fx.Node, int] = {}
    effects: list[int] = []

    def key(item: Any) -> Hashable:
        if isinstance(item, torch.fx.Node):
            example = item.meta.get("val")
            return key(example) if isinstance(example, (int, *_SYMBOLIC)) else ("node", seen[item])
        if isinstance(item, _SYMBOLIC):
            return tuple(str(item.node.expr.xreplace(values)) for values in substitutions)
        return (repr(item),) * len(points)

    def keys(items: Any) -> Hashable:
        leaves, structure = pytree.tree_flatten(items)
        return str(structure), tuple(map(key, leaves))

    def shape(node: torch.fx.Node) -> Hashable:
        return tuple(map(key, node.meta["val"].shape))

    inputs = 0
    for node, spec in trace.placeholders:
        weight = trace.weights.get(spec.target)
        inputs += weight is None
        origin: Hashable = inputs if weight is None else identity(weight)
        if weight is not None and "lifted_tensor" in spec.target:
            origin = weight.dtype, weight.shape, snapshot(weight).tobytes()
        seen[node] = numbers.setdefault(origin, len(numbers))
    for node in trace.program.graph.nodes:
        if node.op == "placeholder":
            continue
        packet = getattr(node.target, "overloadpacket", None)
        if packet in _IDLE_IF_SAME_SHAPE and shape(node) == shape(node.args[0]):
            seen[node] = seen[node.args[0]]
            continue
        target = node.target
        if node.op == "get_attr":
            target = trace.program.graph_module.get_submodule(target).code
        arguments = keys((node.args, node.kwargs))
        if packet is aten.slice:
            # Tracing spells a slice's limits in one way for numbers, and in another for symbols.
            (x, dim, start, _, step), _ = spelled_out(target, node.args, node.kwargs)
            arguments = keys((x, dim, start or 0, step)), shape(node)
        call = target, arguments, len(effects)
        seen[node] = numbers.setdefault(call, len(numbers))
        if node.op == "output" or (packet and schema_of(node.target).is_mutable):
            effects.append(seen[node])
    return effects
