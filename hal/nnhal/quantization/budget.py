"""Measures the error that each layer adds, and raises the worst until a budget is met."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnhal.compiler.workload import node_operations, operations
from nnhal.errors import UnsupportedError
from nnhal.graph.nodes import Node
from nnhal.graph.types import Array
from nnhal.progress import progress
from nnhal.quantization.measurement import (
    Error,
    Results,
    energies,
    error_of,
    on_cpu,
    relative,
    results_of,
)
from nnhal.quantization.probes import listening
from nnhal.quantization.quantizer import Quantizer
from nnhal.quantization.regions import Levels
from nnhal.quantization.schemes import Level

# What a multiply-add costs, roughly, in time and bytes.
_COSTS = dict(zip(Level, (0.5, 1, 1, 1.7, 4), strict=True))
# The multiply-adds that a measurement of the layers takes, unless one sample needs more.
_WORK = 2e10
_MOST_TRIALS = 8
_CLOSE_ENOUGH = 0.9


@dataclass(frozen=True)
class LayerErrors:
    """Relative errors with one layer quantized: of its `own` result, and of the `outputs`."""

    own: Mapping[Node, float]
    outputs: Mapping[Node, float]


def layer_errors(
    quantizer: Quantizer, levels: Levels, expected: Results | None = None
) -> LayerErrors:
    """Those of the outputs take a run for each layer, and are measured only against `expected`."""
    layers = list(quantizer.ladders)
    sums, chosen = np.zeros((len(layers), 2)), list[int]()

    def compare(index: int, results: Sequence[Array]) -> Array:
        if not chosen:
            sums[index] += energies(results[1], results[0])
        return results[index in chosen]

    count = int(_WORK / (operations(quantizer.source.graph) + 1e7))
    outputs = {}
    with (
        listening(compare) as listener,
        progress("measuring layers") as show,
        on_cpu(quantizer.with_twins(levels, listener)) as compiled,
    ):
        results_of(compiled, quantizer.samples[: max(count // 2, 1)])
        for index, node in enumerate(layers if expected else ()):
            assert expected
            show(f"{index + 1} of {len(layers)}")
            chosen[:] = [index]
            found = results_of(compiled, quantizer.samples[: max(count // len(layers), 1)])
            outputs[node] = error_of(found, expected).measured
    return LayerErrors(
        {node: relative(*own) for node, own in zip(layers, sums, strict=True)}, outputs
    )


def _steps(
    quantizer: Quantizer, first: LayerErrors
) -> tuple[list[tuple[Node, Level]], list[float]]:
    """Each move of a layer up its ladder, the best value first, with the squared error it saves."""
    ladders = quantizer.ladders
    second = layer_errors(quantizer, {node: ladder[1] for node, ladder in ladders.items()}).own
    steps = []
    for position, (node, ladder) in enumerate(ladders.items()):
        whole = min(first.outputs[node], 1e3) ** 2
        left = min(second[node] / first.own[node], 1) ** 2 if 0 < first.own[node] < math.inf else 0
        savings = [whole * (1 - left), whole * left] if len(ladder) > 2 else [whole]
        size = node_operations(node) + 8 * sum(
            x.data.size for x in node.inputs if x.data is not None
        )
        values = [
            saving / ((_COSTS[high] - _COSTS[low]) * size + 1)
            for saving, low, high in zip(savings, ladder, ladder[1:], strict=False)
        ]
        # A poor first move that opens a good second one is worth their mean.
        values = values if values[0] >= values[-1] else [sum(values) / 2] * 2
        steps += [
            (-v, position, each, s) for v, each, s in zip(values, ladder[1:], savings, strict=True)
        ]
    steps.sort()
    nodes = list(ladders)
    return [(nodes[position], level) for _, position, level, _ in steps], [s[3] for s in steps]


def within_budget(
    quantizer: Quantizer, expected: Results, budget: float
) -> tuple[Levels, Mapping[Node, float]]:
    """The levels, and each layer's error at the outputs, if the search needed that."""
    lowest = {node: ladder[0] for node, ladder in quantizer.ladders.items()}

    def measure(levels: Levels) -> Error:
        with on_cpu(quantizer.network(levels)) as compiled:
            return error_of(results_of(compiled, quantizer.samples), expected)

    if (error := measure(lowest)).bound <= budget or not lowest:
        return lowest, {}
    first = layer_errors(quantizer, lowest, expected)
    steps, savings = _steps(quantizer, first)
    # After so many steps, up to a factor that each trial corrects.
    predicted = np.sqrt(np.cumsum(savings[::-1])[::-1]) + 1e-12
    too_few, enough, count, trials = 0, len(steps), 0, 0
    with progress("meeting max_error") as show:
        while enough - too_few > 1:
            fitting = predicted * (error.bound / predicted[count]) <= 0.97 * budget
            count = int(fitting.argmax()) if fitting.any() else len(steps)
            if trials >= _MOST_TRIALS / 2:
                count = (too_few + enough) // 2
            count = min(max(count, too_few + 1), enough - 1)
            error, trials = measure(lowest | dict(steps[:count])), trials + 1
            show(f"{error.measured:.2g} with {len(dict(steps[:count]))} layers raised")
            if error.bound > budget:
                too_few = count
            elif (enough := count) and (
                error.bound > _CLOSE_ENOUGH * budget or trials >= _MOST_TRIALS
            ):
                break
    if enough == len(steps) and error.measured > budget:
        raise UnsupportedError(
            f"max_error={budget:g} cannot be met: with all layers but one in floats, the error is "
            f"{error.measured:.2g}. Raise max_error, or keep the float model."
        )
    return lowest | dict(steps[: min(enough, len(steps) - 1)]), first.outputs
