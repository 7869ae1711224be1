"""Splits neighbouring groups of nodes, so that the executor can run a part of each at one time."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from nnhal.compiler.workload import node_operations
from nnhal.driver.access import OpenDevice
from nnhal.graph.nodes import Node, Value

Group: TypeAlias = tuple[OpenDevice | None, list[Node]]
# Below this much on either side, two more partitions cost more than overlapping gains.
_LEAST_OPERATIONS = 20_000_000
_MOST_CUTS = 8


def split_for_overlap(groups: Iterable[Group]) -> Iterator[Group]:
    """Makes two groups into up to four, of which the middle two are independent."""
    previous: Group | None = None
    for group in groups:
        if (
            previous
            and _are_apart(previous[0], group[0])
            and (cut := _best_cut(previous[1], group[1]))
        ):
            for device, nodes, later in ((*previous, True), (*group, False)):
                parts = [
                    [n for n in nodes if (n in cut) is inside] for inside in (not later, later)
                ]
                yield from ((device, part) for part in parts if part)
            previous = None
            continue
        if previous:
            yield previous
        previous = group
    if previous:
        yield previous


def _are_apart(a: OpenDevice | None, b: OpenDevice | None) -> bool:
    """Two drivers for the host's processor would only take its cores from each other."""
    return bool(a and b and a is not b and {a.info.kind, b.info.kind} != {"cpu"})


def _best_cut(first: list[Node], second: list[Node]) -> set[Node]:
    """The nodes of both that can overlap with the most gain, or none."""
    work = {node: node_operations(node) for node in first + second}
    if min(sum(work[node] for node in group) for group in (first, second)) < _LEAST_OPERATIONS:
        return set()
    made = {value for node in first for value in node.outputs}
    crossing = [*dict.fromkeys(v for node in second for v in node.inputs if v in made)]
    best, gain = set[Node](), _LEAST_OPERATIONS - 1
    for count in range(min(len(crossing), _MOST_CUTS) + 1):
        beside = _not_needed_for(first, set(crossing[:count]))
        along = _not_reading(second, {value for node in beside for value in node.outputs})
        if (least := min(sum(work[n] for n in part) for part in (beside, along))) > gain:
            best, gain = {*beside, *along}, least
    return best


def _not_needed_for(nodes: list[Node], needed: set[Value]) -> list[Node]:
    others = []
    for node in reversed(nodes):
        if needed.isdisjoint(node.outputs):
            others.append(node)
        else:
            needed.update(node.inputs)
    return others


def _not_reading(nodes: list[Node], pending: set[Value]) -> list[Node]:
    others = []
    for node in nodes:
        if pending.isdisjoint(node.inputs):
            others.append(node)
        else:
            pending.update(node.outputs)
    return others
