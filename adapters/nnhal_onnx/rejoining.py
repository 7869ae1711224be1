"""Finds where the outcomes of a divergence agree in rank again.

Only the nodes up to there go into the branches of a condition. Were it the whole rest of the model,
each divergence would double what follows it, however little the two have to do with each other.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import onnx

from nnhal import InvalidModelError, UnsupportedError, Value
from nnhal_onnx.builder import Branch, Builder, Divergence
from nnhal_onnx.divergence import MOST_OUTCOMES
from nnhal_onnx.ordering import reads
from nnhal_onnx.scope import Scope

# Binds a node's outputs in a scope: to what a branch gives, or else to what its lowering does.
Lower = Callable[[onnx.NodeProto, Scope, Branch | None], None]


@dataclass(frozen=True)
class Region:
    """The nodes that a divergence reaches, with those that they need, in an order that can run."""

    nodes: Sequence[onnx.NodeProto]
    # The names that later nodes need. None if no tensor can stand for all outcomes of one.
    results: Sequence[str] | None
    outcomes: int


def find_region(
    b: Builder,
    lower: Lower,
    nodes: Sequence[onnx.NodeProto],
    start: onnx.NodeProto,
    scope: Scope,
    outputs: Sequence[str],
) -> Region:
    """Lowers `start` and its users under all outcomes side by side, until those agree.

    It gives up if they differ in one of `outputs`, if none is valid, or if there are too many.
    """
    producers = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    readers = defaultdict[str, set[int]](set)
    for index, node in enumerate(nodes):
        for name in reads(node):
            readers[name].add(index)
    taken: set[int] = set()
    outcomes, live = [scope.child()], list[str]()
    wanted = next(index for index, node in enumerate(nodes) if node is start)

    def region(results: Sequence[str] | None) -> Region:
        return Region([nodes[index] for index in sorted(taken)], results, len(outcomes))

    while True:
        for index in _with_ancestors(nodes, producers, taken, wanted):
            split = chain.from_iterable(_outcomes(lower, nodes[index], s) for s in outcomes)
            outcomes = list(islice(split, MOST_OUTCOMES + 1))
            taken.add(index)
            if not 0 < len(outcomes) <= MOST_OUTCOMES:
                return region(None)
            live += filter(None, nodes[index].output)
        live = [name for name in live if name in outputs or readers[name] - taken]
        differing = [name for name in live if not _agree(b, [s[name] for s in outcomes])]
        users = set[int]().union(*(readers[name] for name in differing)) - taken
        if not users:
            return region(None if differing else live)
        wanted = min(users)


def _with_ancestors(
    nodes: Sequence[onnx.NodeProto], producers: dict[str, int], taken: set[int], index: int
) -> list[int]:
    found, pending = set[int](), [index]
    while pending:
        if (index := pending.pop()) not in found and index not in taken:
            found.add(index)
            pending += (producers[name] for name in reads(nodes[index]) if name in producers)
    return sorted(found)


def _outcomes(
    lower: Lower, node: onnx.NodeProto, scope: Scope, branch: Branch | None = None
) -> Iterator[Scope]:
    """A scope with the node's outputs for each way in which it can be lowered."""
    try:
        lower(node, scope, branch)
    except Divergence as fork:
        for side in (fork.then, fork.otherwise):
            yield from _outcomes(lower, node, scope.child(), side)
    except (InvalidModelError, UnsupportedError):
        return
    else:
        yield scope


def _agree(b: Builder, values: Sequence[Any]) -> bool:
    """Whether one tensor can stand for all, and lose nothing that later nodes may need to know."""
    if not all(isinstance(value, Value) for value in values):
        return False
    if len(values) == 1:
        return True
    if len({(value.dtype, value.rank) for value in values}) > 1:
        return False
    # A size that is 1 under some outcomes is what they were told apart by.
    axes = ({*sizes} for sizes in zip(*(value.shape for value in values), strict=True))
    fixed = (size for sizes in axes if len(sizes) > 1 for size in sizes if isinstance(size, int))
    return all(size == 1 for size in fixed) and all(b.known(value) is None for value in values)
