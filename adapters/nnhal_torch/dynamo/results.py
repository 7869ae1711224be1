"""Ties a graph's results, as PyTorch would, to memory that they share and to autograd."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from nnhal import UnsupportedError
from nnhal_torch.internals import pytree
from nnhal_torch.storages import storage_of
from nnhal_torch.tensors import from_pairs, is_complex


class Results:
    """Makes `graph` return only what nnhal must compute, and derives its old results from that.

    A view of an argument or of another result is taken by PyTorch, since the Python code after the
    graph may write through it.
    """

    def __init__(self, graph: torch.fx.GraphModule) -> None:
        output = graph.graph.output_node()
        self._interpreter = torch.fx.Interpreter(graph)
        self._arguments = graph.graph.find_nodes(op="placeholder")
        self._wanted = output.args[0]
        self._computed: list[Node] = []
        self._views: list[Node] = []
        holders = Counter(map(_storage, [*self._arguments, *output.all_input_nodes]))
        self._shared = {storage for storage, count in holders.items() if storage and count > 1}
        for node in output.all_input_nodes:
            self._plan(node)
        output.args = (tuple(self._computed),)

    def _plan(self, node: Node) -> None:
        if node in self._arguments or node in self._computed or node in self._views:
            return
        bases = [x for x in node.all_input_nodes if _storage(x) == _storage(node)]
        if _storage(node) in self._shared and bases:
            for needed in bases[:1] if _in_place(node) else node.all_input_nodes:
                self._plan(needed)
            self._views.append(node)
        else:
            self._computed.append(node)

    def restore(self, arguments: Sequence[Any], computed: Sequence[torch.Tensor]) -> Any:
        found = dict(zip(self._arguments, arguments, strict=True))
        for node, value in zip(self._computed, computed, strict=True):
            example = node.meta.get("example_value")
            value = from_pairs(value) if is_complex(example) else value
            if not isinstance(example, torch.Tensor):
                value = value.item()
            elif example.requires_grad:
                value = without_gradient(value)
            found[node] = value
        for node in self._views:
            call = getattr(self._interpreter, node.op)
            if _in_place(node):
                found[node] = next(found[x] for x in node.all_input_nodes if x in found)
            else:
                found[node] = call(
                    node.target, *torch.fx.map_arg((node.args, node.kwargs), found.get)
                )
        return torch.fx.map_arg(self._wanted, found.get)


def _storage(node: Node) -> int | None:
    first = next(iter(pytree.tree_leaves(node.meta.get("example_value"))), None)
    return storage_of(first) if isinstance(first, torch.Tensor) else None


def _in_place(node: Node) -> bool:
    example = node.meta["example_value"]
    return any(x.meta.get("example_value") is example for x in node.all_input_nodes)


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, anchor: torch.Tensor, held: list[torch.Tensor]) -> torch.Tensor:
        return held[0]

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> None:
        raise UnsupportedError(
            'torch.compile(backend="nnhal") is for inference and computes no gradients; '
            "train with another backend"
        )


def without_gradient(value: torch.Tensor) -> torch.Tensor:
    """`value`, such that `backward` through it fails instead of leaving gradients out."""
    with torch.enable_grad():
        return _NoGradient.apply(torch.empty(0, requires_grad=True), [value])
