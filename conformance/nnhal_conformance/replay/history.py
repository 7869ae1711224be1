"""Finds the operator of a fault that shows only after earlier calls, and so in no case of its own.

The calls are made again in a new process, with the graph cut off after more or fewer operators.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import nnhal
from nnhal.driver import Context, Graph, Partition, WorkerLost, differences
from nnhal_conformance.cases.case import Case
from nnhal_conformance.replay.config import ReplayConfig
from nnhal_conformance.replay.fallback import FallbackPartition
from nnhal_conformance.replay.locating import Finding
from nnhal_conformance.replay.player import Player
from nnhal_conformance.replay.schema import Call
from nnhal_conformance.running.checker import Checker
from nnhal_conformance.running.results import Result
from nnhal_conformance.running.runner import Runner


def operators_of(graph: Graph) -> tuple[object, ...]:
    """Equal for one partition at any sizes."""
    return tuple((node.op.name, node.origins) for node in graph.nodes)


def _cut(graph: Graph, count: int) -> Graph:
    """Its outputs are what the other nodes would read, so that a driver fuses the same."""
    kept, rest = graph.nodes[:count], graph.nodes[count:]
    wanted = {*graph.outputs, *(x for node in rest for x in node.inputs), *kept[-1].outputs}
    return Graph(graph.inputs, kept, tuple(y for n in kept for y in n.outputs if y in wanted))


def _fault(config: ReplayConfig, last: Call, count: int, checker: Checker) -> str | None:
    """In the worker: what is wrong with the call `last`, with only the first `count` operators."""
    player = Player(config, checker)
    recording, subject = player.recording, operators_of(player.recording.graph(last))
    contexts: dict[int, Context] = {}
    partitions: dict[int, tuple[Graph, Partition | FallbackPartition]] = {}
    outputs = None
    for call in list(recording.calls.values())[: last.call]:
        try:
            if call.entry == "create_context":
                contexts[call.call] = player.device(call).context()
            elif call.graph and call.context in contexts:
                graph = recording.graph(call)
                graph = _cut(graph, count) if operators_of(graph) == subject else graph
                partitions[call.call] = graph, player.partition(call, graph, contexts[call.context])
            elif call.runs and call.partition in partitions:
                graph, partition = partitions[call.partition]
                inputs = tuple(x.copy() for x in recording.arrays(call.inputs, graph.inputs))
                outputs = partition.run(inputs)
            elif call.entry == "release_partition":
                partitions.pop(call.partition, None)
            elif call.entry == "release_context":
                contexts.pop(call.context, None)
        except nnhal.Error as error:
            if call.call == last.call:
                return f"{type(error).__name__}: {error}"
    if not (outputs and last.runs and last.partition in partitions):
        return None
    arrays = Case(graph, tuple(recording.arrays(last.inputs, graph.inputs))).evaluated()
    setup = recording.setup(last)
    relaxed = setup is not None and config.settings(setup).precision == "relaxed"
    for found in differences(graph, outputs, [arrays[y] for y in graph.outputs], relaxed):
        if not found.passed:
            return f"the error is {found.error:.3g}, and {found.allowed:g} is allowed"
    return None


def after_earlier_calls(
    runner: Runner, config: ReplayConfig, call: Call, case: Case, show: Callable[[str], None]
) -> Finding | None:
    """`case` is the call's own. It gives the first operator with which the fault shows."""
    nodes, faults = case.graph.nodes, dict[int, str | None]()

    def fails(count: int) -> bool:
        show(f"the calls up to {call.call}, with {count} of {len(nodes)} operators")
        runner.close()
        try:
            faults[count] = runner.call(partial(_fault, config, call, count))
        except WorkerLost as lost:
            faults[count] = lost.message
        except nnhal.InvalidArgumentError:
            # The reference rejects the data.
            return False
        return faults[count] is not None

    if not fails(len(nodes)):
        return None
    count = bisect_left(range(len(nodes)), True, 1, key=fails)
    node = nodes[count - 1]
    alone = replace(case, graph=Graph((), (node,), node.outputs), inputs=())
    result = Result("failed", f"only after the calls before it: {faults[count]}")
    return Finding([node], alone, result, stands_alone=False)
