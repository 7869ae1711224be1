"""Orders placed nodes into few and large groups, each for one place."""

import heapq
from collections import defaultdict
from collections.abc import Mapping

from nnhal.compiler.placement import Host, Place
from nnhal.graph.nodes import Graph, Node


def partition(graph: Graph, places: Mapping[Node, Place]) -> list[tuple[Place, list[Node]]]:
    """Groups in an order in which they can run, so none can form a cycle with another.

    A group takes every node of its place that is ready or becomes so. The host goes first
    whenever it can, which lets the devices' groups grow.
    """
    makers: dict[object, int] = {}
    users: list[list[int]] = [[] for _ in graph.nodes]
    waiting = []
    for index, node in enumerate(graph.nodes):
        needs = {makers[need] for need in (*node.inputs, *node.symbols) if need in makers}
        for maker in needs:
            users[maker].append(index)
        waiting.append(len(needs))
        makers.update(dict.fromkeys((*node.outputs, *node.op.binds), index))
    ready: dict[Place, list[int]] = defaultdict(list)
    for index, node in enumerate(graph.nodes):
        if not waiting[index]:
            ready[places[node]].append(index)
    groups = []
    while options := [place for place, queue in ready.items() if queue]:
        place = min(options, key=lambda p: (p is not Host.SHAPES, p is not Host.DATA, ready[p][0]))
        group = []
        while ready[place]:
            index = heapq.heappop(ready[place])
            group.append(graph.nodes[index])
            for user in users[index]:
                waiting[user] -= 1
                if not waiting[user]:
                    heapq.heappush(ready[places[graph.nodes[user]]], user)
        groups.append((place, group))
    return groups
