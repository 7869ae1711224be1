"""How far one tensor is from another, against what a whole model is allowed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnhal.graph.nodes import Graph
from nnhal.graph.types import HALVES, Array, TensorType, is_float

EXACT, RELAXED = 1e-4, 5e-2
# A result that rounds the other way spreads through a quantized network: two honest runtimes
# differ by a dozen steps in places, but by less than one on average.
_MOST_STEPS, _MEAN_STEPS = 16, 1


@dataclass(frozen=True)
class Difference:
    """For floats, `error` is the largest one over the largest expected magnitude."""

    error: float
    allowed: float

    @property
    def passed(self) -> bool:
        return self.error <= self.allowed


def float_tolerance(graph: Graph, relaxed: bool) -> float:
    results = [value for node in graph.walk() for value in node.outputs]
    coarse = any(value.quantization or value.dtype in HALVES for value in results)
    return RELAXED if coarse or relaxed else EXACT


def differences(
    graph: Graph, found: Sequence[Array], expected: Sequence[Array], relaxed: bool = False
) -> list[Difference]:
    """For each output of `graph`, the `error`, what is `allowed`, and whether it has `passed`."""
    tolerance = float_tolerance(graph, relaxed)
    triples = zip(found, expected, graph.outputs, strict=True)
    return [compare(a, b, value.type, tolerance) for a, b, value in triples]


def compare(found: Array, expected: Array, tensor: TensorType, tolerance: float) -> Difference:
    if found.shape != expected.shape:
        return Difference(math.inf, 0)
    if tensor.quantization and found.size:
        steps = np.abs(found.astype(np.int64) - expected) / 256 ** (found.itemsize - 1)
        mean = Difference(float(steps.mean()), _MEAN_STEPS)
        return Difference(float(steps.max()), _MOST_STEPS) if mean.passed else mean
    if not is_float(found.dtype):
        return Difference(int(np.count_nonzero(found != expected)), 0)
    finite = np.isfinite(expected)
    if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return Difference(math.inf, tolerance)
    wanted = expected[finite].astype(np.float64)
    error = np.nan_to_num(np.abs(found[finite] - wanted), nan=np.inf, posinf=np.inf).max(initial=0)
    with np.errstate(divide="ignore"):
        return Difference(float(error and error / np.abs(wanted).max()), tolerance)
