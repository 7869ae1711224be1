"""Orders placed nodes into few and large groups, each for one place."""

import heapq
from collections import defaultdict
from collections.abc import Iterator

from nnhal.compiler.placement import Placement
from nnhal.driver.access import OpenDevice
from nnhal.graph.nodes import Graph, Node


def partition(graph: Graph, placement: Placement) -> Iterator[tuple[OpenDevice | None, list[Node]]]:
    """Groups in an order in which they can run, so none can form a cycle with another.

    A group takes every node of its device that is ready or becomes so, and a host operator is one
    by itself. The host goes first whenever it can, which lets the devices' groups grow.
    """
    from_shapes = set(graph.from_shapes())
    # Each begins with its rank in that order.
    places = [
        (
            0 if node in from_shapes else 2 if placement.is_for_host(node) else 4,
            placement.places[node],
        )
        for node in graph.nodes
    ]
    places = [(rank + bool(device), device) for rank, device in places]
    makers: dict[object, int] = {}
    users: list[list[int]] = [[] for _ in graph.nodes]
    waiting = []
    for index, node in enumerate(graph.nodes):
        needs = {makers[need] for need in (*node.inputs, *node.symbols) if need in makers}
        for maker in needs:
            users[maker].append(index)
        waiting.append(len(needs))
        makers.update(dict.fromkeys((*node.outputs, *node.op.binds), index))
    ready: dict[tuple[int, OpenDevice | None], list[int]] = defaultdict(list)
    for index, place in enumerate(places):
        if not waiting[index]:
            ready[place].append(index)
    while options := [place for place, queue in ready.items() if queue]:
        _, device = place = min(options, key=lambda place: (place[0], ready[place][0]))
        group: list[Node] = []
        while ready[place] and (device or not group):
            index = heapq.heappop(ready[place])
            group.append(graph.nodes[index])
            for user in users[index]:
                waiting[user] -= 1
                if not waiting[user]:
                    heapq.heappush(ready[places[user]], user)
        yield device, group
