"""Cuts a graph into segments, and gives each a device from their measured times."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

from nnhal.graph import dims
from nnhal.graph.nodes import Graph
from nnhal.graph.sizing import typical_sizes

_EVERY_NODE_UP_TO = 64
_SEGMENTS = 20


def cut(graph: Graph) -> list[range]:
    """Runs of nodes. A large graph is cut at even intervals, where the fewest bytes would cross."""
    count = len(graph.nodes)
    if count <= _EVERY_NODE_UP_TO:
        return [range(index, index + 1) for index in range(count)]
    last_reader = {x: index for index, node in enumerate(graph.nodes) for x in node.inputs}
    changes = [0] * (count + 1)
    for index, node in enumerate(graph.nodes):
        for value in node.outputs:
            size = dims.evaluate(value.type.size, typical_sizes(value.type.symbols))
            changes[index + 1] += size * value.dtype.itemsize
            changes[last_reader.get(value, index) + 1] -= size * value.dtype.itemsize
    crossing = list(accumulate(changes))
    marks = [round(count * (i + 0.5) / _SEGMENTS) for i in range(_SEGMENTS)]
    cuts = [min(range(a, b), key=crossing.__getitem__) for a, b in pairwise(marks)]
    return [range(a, b) for a, b in pairwise([0, *cuts, count])]


def cheapest(alone: Sequence[Sequence[float]], paired: Sequence[Sequence[float]]) -> list[int]:
    """A device's index for each segment.

    `alone[d][s]` is the time of segment `s` on device `d`, with its copies, and `paired[d][s]` that
    of segments `s` and `s + 1` as one. The difference is what staying on the device saves.
    """
    best = [(times[0], [device]) for device, times in enumerate(alone)]
    for segment in range(1, len(alone[0])):
        extended = []
        for device, times in enumerate(alone):
            staying = paired[device][segment - 1] - times[segment - 1]
            staying = (
                min(max(staying, 0), times[segment]) if math.isfinite(staying) else times[segment]
            )
            total, path = min(
                (total + (staying if path[-1] == device else times[segment]), path)
                for total, path in best
            )
            extended.append((total, [*path, device]))
        best = extended
    return min(best)[1]
